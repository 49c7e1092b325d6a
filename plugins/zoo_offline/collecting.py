"""The `collect` function, which logs a policy's or a person's episodes as datasets."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, product
from os import PathLike
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from pydantic import Field

import zoo
from zoo.commands import Imports, several, takes_imports, user_path, validate
from zoo_offline import minari_files
from zoo_offline.names import HUMAN, require_distinct, slug

StrPath = str | PathLike[str]


class Options(zoo.Settings):
    episodes: zoo.Count = Field(ge=1)
    datasets: zoo.Count = Field(ge=1)
    seed: int = Field(ge=0)


def derived_seed(seed: int, *names: object) -> int:
    """Return a seed that depends only on `seed` and `names`, and not on the rest of a command."""
    entropy = [seed, *(crc32(str(name).encode()) for name in names)]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


@takes_imports
def collect(
    env: Any,
    weights: StrPath | zoo.Policy | Sequence[StrPath | zoo.Policy] = (),
    *,
    episodes: int | str,
    out: StrPath,
    heads: str | Sequence[str] = (),
    human: bool = False,
    datasets: int | str = 1,
    seed: int | None = None,
    opponent: StrPath | zoo.Policy | None = None,
    max_steps: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> dict[str, Any]:
    """Write `datasets` datasets for each of `weights` under each of `heads`, and list them.

    With no `seed` it draws a new one, so that two calls never log the same episodes.
    """
    seed = secrets.randbelow(2**31) if seed is None else seed
    options = validate(Options, {"episodes": episodes, "datasets": datasets, "seed": seed})
    folder = user_path(out)
    behaviors = list(product(several(weights) or [None], several(heads) or [None]))
    if not (several(weights) or human):
        raise zoo.ZooError("Say who plays: --weights W, or --human.")
    rollout_options: dict[str, Any] = {"human": human, "opponent": opponent, "settings": settings}
    rollout_options |= {"trust_pickle": trust_pickle, **importer_options}
    names = [HUMAN if human else _behavior(*behavior) for behavior in behaviors]
    require_distinct(names, "behaviour policy", "Drop one, or rename its file or folder.")

    def dataset_path(name: str, number: int) -> Path:
        return folder / f"{slug(name)}-v{number}"

    # A person's games cannot be played again, so they take the next ids that are free.
    free = (number for number in count() if not (human and dataset_path(HUMAN, number).exists()))
    ids = [next(free) for _ in range(options.datasets)]
    if taken := [p for p in (dataset_path(*each) for each in product(names, ids)) if p.exists()]:
        raise zoo.ZooError(f"{taken[0]} exists, and no dataset is overwritten. Change --out.")
    minari_files.minari()
    # Play one step first, so that a mistake shows before anything is written.
    if human:
        trial = zoo.rollouts(
            env,
            "random",
            episodes=1,
            max_steps=1,
            opponent=opponent,
            settings=settings,
            trust_pickle=trust_pickle,
        )
        minari_files.require_storable(trial.observation_space)
    else:
        for policy, head in behaviors:
            trial = zoo.rollouts(env, policy, head=head, episodes=1, max_steps=1, **rollout_options)
            minari_files.require_storable(trial.observation_space)
    try:  # check that the folder can be created before a person plays for nothing
        if not folder.is_dir():
            folder.mkdir(parents=True)
            folder.rmdir()
    except OSError as error:
        raise zoo.ZooError(f"Cannot create {folder}: {error.strerror}. Change --out.") from error

    written = []
    for (name, (policy, head)), number in product(zip(names, behaviors, strict=True), ids):
        data = zoo.rollouts(
            env,
            policy,
            head=head,
            episodes=options.episodes,
            max_steps=max_steps,
            seed=derived_seed(options.seed, name, number),
            **rollout_options,
        )
        data = replace(data, behavior=name, id=number, seed=options.seed)
        minari_files.write(data, dataset_path(name, number))
        assert data.raw_rewards is not None
        written.append(
            {
                "behavior": name,
                "dataset_id": number,
                "path": str(dataset_path(name, number)),
                "episodes": len(data.lengths),
                "steps": len(data),
                "return": float(data.raw_rewards.sum() / len(data.lengths)),
                "probabilities": data.log_probabilities is not None,
            }
        )
        if len(data.lengths) < options.episodes:  # the person quit
            break
    return {"out": str(folder), "seed": options.seed, "datasets": written}


def _behavior(weights: Any, head: str | None) -> str:
    """Return a behaviour policy's name: that of its run, file or policy, and then its head's."""
    if isinstance(weights, zoo.Policy):
        name = weights.kind or type(weights).__name__
    else:
        path = user_path(weights).resolve()
        path = path.parent if path.name == "best.safetensors" else path
        name = path.stem if path.is_file() else path.name
        name = f"{path.parent.name}-last" if path.name == "last.safetensors" else name
    if not head:
        return name
    kind, colon, value = "".join(head.split()).casefold().partition(":")
    with suppress(ValueError):  # the head itself reports a bad value
        value = f"{float(value):.12g}"
    return f"{name}_{kind}{colon}{value}"
