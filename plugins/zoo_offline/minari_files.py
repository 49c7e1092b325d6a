"""Reads and writes datasets in Minari's layout: FOLDER/data/metadata.json and main_data.hdf5."""

import json
import re
import shutil
from dataclasses import replace
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec
from pydantic import BaseModel, Field

import zoo
from zoo_offline.names import HUMAN
from zoo_offline.raw_rewards import has_plain_rewards

FORMAT = 1
METADATA, EPISODES, LOG_PROBABILITY = "metadata.json", "main_data.hdf5", "log_probability"
ACTION_MASK, RAW_REWARD, RAW_RETURN = "action_mask", "raw_reward", "raw_return"
SCALAR = spaces.Box(-np.inf, np.inf, ())
# Gymnasium's wrappers that only watch, check or draw.
PASSIVE_WRAPPERS = {
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
}


class Origin(BaseModel):
    """The "zoo" entry of the metadata."""

    format: int = FORMAT
    behavior: str
    id: int = Field(ge=0)
    env: str
    env_settings: dict[str, Any] = {}
    seed: int | None = None
    env_checksums: dict[str, str] = {}
    is_team: bool = False
    cut: list[int] | None = None
    """The numbers of the episodes that the logger stopped, if known."""


def minari(module: str = "") -> Any:
    """Import Minari or one of its modules, or say how to install it."""
    try:
        import_module("h5py")
        return import_module(f"minari.{module}".strip("."))
    except ImportError as error:
        raise zoo.ZooError(
            f"Datasets need Minari ({error}). Install it from zoo's folder with: "
            "pip install '.[offline]'"
        ) from error


def _storage() -> Any:
    return minari("dataset.minari_storage").MinariStorage


def read(source: Path) -> list[zoo.Dataset]:
    """Read every dataset in or under a folder, or under an id in Minari's local store."""
    if source.is_file() and (source.parent / METADATA).is_file():
        source = source.parent
    if not source.exists() and re.fullmatch(r"[-\w/]+", source.as_posix()) and not source.anchor:
        source = minari("storage.datasets_root_dir").get_dataset_path(source.as_posix())
    found = {
        file.parent.resolve(): None
        for file in sorted([*source.rglob(METADATA), *source.rglob(EPISODES)])
        if not any(part.startswith(".") for part in file.relative_to(source).parts)
        and (file.parent.resolve().name == "data" or any(file.parent.glob("*.hdf5")))
    }
    return sorted(map(_read_one, found), key=lambda data: (data.behavior, data.id))


def _read_one(folder: Path) -> zoo.Dataset:
    storage = _storage()
    from zoo_offline.hdf5_limits import require_plain  # by now h5py is known to be installed

    try:
        if not (folder / METADATA).is_file():  # a pipe or a device may never end
            raise ValueError(f"it has no file {METADATA}")
        metadata = json.loads((folder / METADATA).read_text(encoding="utf-8"))
        if not {"observation_space", "action_space"} <= set(metadata):
            # Minari would find them out by importing whatever its env_spec names.
            raise zoo.ZooError(f"The dataset {folder} does not record its spaces. Save it anew.")
        if (form := metadata["data_format"]) != "hdf5":
            # Arrow and Parquet tell their true size only once they are unpacked.
            raise zoo.ZooError(
                f"The dataset {folder} is in the format {form!r}, and zoo reads HDF5 alone. "
                "Write its episodes anew with `minari.create_dataset_from_buffers`."
            )
        origin, opened = _origin(metadata, folder), storage.read(folder)
        columns = {"observations": opened.observation_space, "actions": opened.action_space}
        require_plain(folder / EPISODES, columns if metadata.get("jpeg_encoding", True) else {})
        episodes = list(opened.get_episodes(range(metadata["total_episodes"])))
        if not episodes:
            raise zoo.ZooError(f"The dataset {folder} is empty. Collect it again.")
        lengths = [len(episode["rewards"]) for episode in episodes]

        def column(name: str, space: Space[Any], extra_rows: int = 0) -> Any:
            return _concatenate(
                space, [e.pop(name) for e in episodes], [n + extra_rows for n in lengths]
            )

        actions, action_space = column("actions", opened.action_space), opened.action_space
        if "zoo" in metadata and isinstance(action_space, spaces.Discrete):
            # Minari calls every Discrete int64, but zoo logs actions in the env's own type.
            dtype = actions.dtype.type if actions.dtype.kind in "iu" else np.int64
            action_space = spaces.Discrete(action_space.n, start=action_space.start, dtype=dtype)
        observations = column("observations", opened.observation_space, 1)
        data = zoo.Dataset(
            opened.observation_space,
            action_space,
            observations=observations,
            action_masks=_masks(episodes, observations, action_space),
            actions=actions,
            rewards=column("rewards", SCALAR).astype(float),
            terminations=column("terminations", SCALAR).astype(bool),
            lengths=np.array(lengths),
            log_probabilities=_from_infos(episodes, LOG_PROBABILITY, lengths),
            sources=(str(folder),),
            **origin.model_dump(exclude={"format", "cut"}),
        )
        if "zoo" in metadata:
            raw_rewards = _from_infos(episodes, RAW_REWARD, lengths)
            return replace(data, raw_rewards=raw_rewards, cut=_cut(data, origin))
        return replace(data, raw_rewards=_foreign_raw_rewards(data, episodes, metadata))
    except zoo.ZooError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise zoo.ZooError(
            f"The dataset {folder} is damaged ({cause}). Get a fresh copy."
        ) from error


def _from_infos(episodes: list[Any], key: str, lengths: list[int]) -> Any:
    """Return a number for each step, or None if an episode lacks them. Row 0 is the reset's."""
    columns: Any = [(episode["infos"] or {}).get(key) for episode in episodes]
    if any(column is None for column in columns):
        return None
    return _concatenate(SCALAR, [column[1:] for column in columns], lengths)


def _foreign_raw_rewards(data: zoo.Dataset, episodes: list[Any], metadata: dict[str, Any]) -> Any:
    """Return the raw rewards of a dataset that another tool wrote, or None if they are unknown."""
    if (scores := _from_infos(episodes, RAW_RETURN, data.lengths.tolist())) is not None:
        return np.where(data.times == 0, scores, np.diff(scores, prepend=0)).astype(float)
    entry_point = json.loads(metadata.get("env_spec") or "{}").get("entry_point")
    return data.rewards if has_plain_rewards(data, entry_point) else None


def _cut(data: zoo.Dataset, origin: Origin) -> Any:
    """Return a mask of the episodes that zoo stopped."""
    if origin.cut is not None:
        return np.isin(np.arange(len(data.lengths)), origin.cut)
    # Releases that kept no record cut episodes only at one length for all, and where a person quit.
    cut = data.lengths == data.lengths.max()
    cut[-1] |= data.behavior == HUMAN
    return cut & ~data.terminated


def _masks(episodes: list[Any], observations: Any, actions: Space[Any]) -> Any:
    """Return the action masks in the infos or the observations, with one row for each of those."""
    columns: Any = [(episode["infos"] or {}).get(ACTION_MASK) for episode in episodes]
    if all(isinstance(column, np.ndarray) for column in columns):
        masks = np.concatenate(columns)
    elif isinstance(observations, dict) and ACTION_MASK in observations:
        masks = observations[ACTION_MASK]
    else:
        return None
    size = sum(getattr(zoo.rl.distribution_for(actions), "sizes", ()))
    if not isinstance(masks, np.ndarray) or masks[0].size != size:
        return None
    masks = masks.reshape(len(masks), -1).astype(bool)
    return masks | ~masks.any(1, keepdims=True)  # an episode's last state may have no legal action


def _origin(metadata: dict[str, Any], folder: Path) -> Origin:
    if "zoo" in metadata:
        if metadata["zoo"]["format"] > FORMAT:
            raise zoo.ZooError(f"The dataset {folder} is from a newer zoo. Upgrade zoo to open it.")
        return Origin(**metadata["zoo"])
    named = re.fullmatch(r"(.*?)(?:-v(\d+))?", metadata.get("dataset_id", folder.parent.name))
    name, version = named.groups("0") if named else ("unknown", "0")
    spec = json.loads(metadata.get("env_spec") or "{}")
    env, settings = (spec["id"], _settings(spec)) if "id" in spec else ("unknown", {})
    return Origin(behavior=name, id=int(version), env=env, env_settings=settings)


def _settings(spec: dict[str, Any]) -> dict[str, Any]:
    """Return the env settings under which the id in an `EnvSpec` is the env that it describes."""
    registered = gymnasium.registry.get(spec["id"])
    # Compare in JSON form, so that a registered tuple is not replaced by the list that it became.
    defaults = (
        json.loads(json.dumps(registered.kwargs, default=repr, skipkeys=True)) if registered else {}
    )
    settings = {
        key: value
        for key, value in (spec.get("kwargs") or {}).items()
        if key != "render_mode" and (key, value) not in defaults.items()
    }
    limit = spec.get("max_episode_steps")
    if registered is None or limit != registered.max_episode_steps:
        settings.setdefault("time_limit", limit or 0)
    applied_by_id = (
        [each.entry_point for each in registered.additional_wrappers] if registered else []
    )
    wrappers = []
    for wrapper in spec.get("additional_wrappers") or ():
        if (entry_point := wrapper["entry_point"]) in applied_by_id:
            applied_by_id.remove(entry_point)
        elif not _is_passive(entry_point):
            wrappers.append(_wrapper(entry_point, wrapper.get("kwargs")))
    return settings | {"wrappers": wrappers} if wrappers else settings


def _wrapper(entry_point: str, arguments: dict[str, Any] | None) -> dict[str, Any] | str:
    """Return a recorded wrapper as an item of env.wrappers."""
    name = entry_point.rpartition(":")[2] if entry_point.startswith("gymnasium.") else entry_point
    if arguments is None:
        return {"name": name, "unknown_arguments": True}
    return {"name": name, **arguments} if arguments else name


def _is_passive(wrapper: str) -> bool:
    package, name = wrapper.partition(".")[0], wrapper.rpartition(":")[2]
    return package in ("minari", "zoo") or (package == "gymnasium" and name in PASSIVE_WRAPPERS)


def _concatenate(space: Space[Any], episodes: list[Any], rows: list[int]) -> Any:
    if isinstance(space, spaces.Dict):
        return {k: _concatenate(part, [e[k] for e in episodes], rows) for k, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(
            _concatenate(s, [e[i] for e in episodes], rows) for i, s in enumerate(space.spaces)
        )
    for number, (episode, expected) in enumerate(zip(episodes, rows, strict=True)):
        if len(episode) != expected:
            raise ValueError(
                f"episode {number} has a column of {len(episode)} rows, and not {expected}"
            )
    return np.concatenate(episodes)


def require_storable(space: Space[Any]) -> None:
    """Refuse a Dict with a key that HDF5 cannot use as the name of a column."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise zoo.ZooError(
                    f"A Minari dataset cannot hold the key {key!r} of this env's Dict space. "
                    "Rename it to text without a slash, or keep the episodes in memory with "
                    "zoo.rollouts."
                )
            require_storable(part)
    elif isinstance(space, spaces.Tuple):
        for part in space.spaces:
            require_storable(part)


def write(data: zoo.Dataset, folder: Path) -> None:
    """Write `data` to `folder` atomically. The folder's name is the dataset's Minari id."""
    partial = folder.absolute().with_name(f".partial-{folder.name}")  # Minari needs it absolute
    buffer = minari("data_collector")
    origin = Origin(
        behavior=data.behavior,
        id=data.id,
        env=data.env,
        env_settings={**data.env_settings},
        seed=data.seed,
        env_checksums={**data.env_checksums},
        is_team=data.is_team,
        cut=None if data.cut is None else np.flatnonzero(data.cut).tolist(),
    )
    starts = data.lengths.cumsum() - data.lengths

    def episode(number: int) -> Any:
        steps = slice(starts[number], starts[number] + data.lengths[number])
        ended, log_probabilities = data.terminations[steps], data.log_probabilities
        infos = {}
        if log_probabilities is not None:  # infos have a row for the reset too
            infos[LOG_PROBABILITY] = np.r_[0.0, log_probabilities[steps]]
        if data.raw_rewards is not None:
            infos[RAW_REWARD] = np.r_[0.0, data.raw_rewards[steps]]
        rows = slice(steps.start + number, steps.stop + number + 1)
        if data.action_masks is not None:
            infos[ACTION_MASK] = data.action_masks[rows].astype(np.int8)
        return buffer.EpisodeBuffer(
            observations=data.observed(rows),
            actions=data.taken(steps),
            rewards=data.rewards[steps],
            terminations=ended,
            truncations=(np.arange(len(ended)) == len(ended) - 1) & ~ended,
            infos=infos,
        )

    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        storage = _storage().new(
            partial / "data",
            data.observation_space,
            data.action_space,
            _spec(data),
            jpeg_encoding=False,
        )
        names = {"dataset_id": folder.name, "algorithm_name": data.behavior}
        versions = {"minari_version": minari().__version__, "zoo": origin.model_dump(mode="json")}
        storage.update_metadata(names | versions)
        # HDF5 crashes when a write fails, as on a full disk, so it writes to memory.
        file, storage._file_path = storage._file_path, BytesIO()
        storage.update_episodes(map(episode, range(len(data.lengths))))
        file.write_bytes(storage._file_path.getbuffer())
        storage.update_metadata({"dataset_size": storage.get_size()})
        partial.rename(folder)
    except OSError as error:
        raise zoo.ZooError(
            f"Cannot write {folder}: {error}. Make room, or change --out."
        ) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _spec(data: zoo.Dataset) -> EnvSpec | None:
    """Return the spec for Minari's `recover_environment`: zoo's env, unless Gymnasium's will do."""
    module, _, env_id = data.env.rpartition(":")
    spec = gymnasium.registry.get(env_id)
    if spec and isinstance(spec.entry_point, str) and not data.env_settings:
        return spec
    if not spec and (module or not re.fullmatch(r"([\w-]+/)?[\w.-]+", env_id)):
        return None
    # With a module in front, zoo does not take the id for an alias such as ALE/Pong-v5.
    name = f"{module or 'gymnasium'}:{env_id}" if spec else env_id
    return EnvSpec(env_id, "zoo:make", kwargs={"env": name, **data.env_settings})
