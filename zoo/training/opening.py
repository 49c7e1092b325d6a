"""Creates a new run from the user's arguments, or restores one from its checkpoint."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium import Space

from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import StorageError, ZooError
from zoo.nn.memory import no_larger_than
from zoo.plugins.env_names import gymnasium_id, same_env
from zoo.plugins.registry import registry
from zoo.policies.loading import check_fit
from zoo.policies.opponents import describe
from zoo.policies.provenance import eval_env_checksum
from zoo.policies.weights import Weights
from zoo.protocols.capabilities import WAITING_ROWS
from zoo.protocols.dataset import DataLike
from zoo.protocols.provenance import EVAL_ENV
from zoo.settings.model import validate
from zoo.settings.sections import Sections, dotted, merge, sections
from zoo.spaces import marked_like, tables_as_grids
from zoo.state import State
from zoo.storage import archive, run_folder
from zoo.storage.archive import FORMAT
from zoo.storage.files import StrPath, user_path
from zoo.storage.seals import KEY_VARIABLE, key_file
from zoo.storage.spaces import space_from_data
from zoo.training.agents import AgentLike, Mismatch, agent_class, agent_entry
from zoo.training.checkpoints import read_checkpoint, steps_in
from zoo.training.config import Config, RunSettings, from_toml, read_config
from zoo.training.data import data_for, data_to_resume, recorded_env
from zoo.training.env_changes import has_calls
from zoo.training.env_workers import Onlookers
from zoo.training.eval_env import Envs
from zoo.training.machine import resolve_hardware, tuned_for
from zoo.training.planning import plan
from zoo.training.presets import PresetLike
from zoo.training.rerun import StartingWeights, recorded_data
from zoo.training.round_trip import require_round_trip
from zoo.training.run import Run
from zoo.training.stored_presets import ConfigFile

log = logging.getLogger("zoo")


def new_run(
    stack: ExitStack,
    agent: AgentLike,
    env: EnvLike | None,
    settings: Sections,
    preset: PresetLike,
    config_file: StrPath | None,
    weights: StrPath | None,
    data: DataLike | None,
    onlookers: Onlookers,
) -> Run:
    """Plan and build a run, which stays open until `stack` closes. Nothing is written."""
    entry, requested = agent_entry(agent), None if env is None else EnvConfig.of(env)
    file = ConfigFile.read(user_path(config_file) if config_file else None)
    about, from_file, is_rerun = file.about, file.settings, file.is_from(entry, requested)
    read = partial(data_for, entry, env=requested, overridden=from_file["env"] | settings["env"])
    if not data and about.get("data") and agent_class(entry).needs_data:
        dataset = recorded_data(about, config_file, read)
    else:
        dataset = read(data)
    if requested is None and not agent_class(entry).offline:
        raise ZooError(f"Name the env that {entry.name} is to train on. See `zoo list envs`.")

    origin = None if weights is None else StartingWeights.of(weights, requested)
    if is_rerun:
        origin = origin or StartingWeights.recorded(about, config_file, requested)
    preset = preset or file.preset(entry, requested)
    start = Weights.read(origin.file) if origin else None
    if requested:
        typed = [*settings["env"], *(() if about else from_file["env"])]
        requested = recorded_env(requested, dataset, start).with_typed(typed)
        is_continued = start and requested.is_same_env(start.env) and start.env_format < FORMAT
        if is_continued or (is_rerun and about.get("format", FORMAT) < FORMAT):
            requested = replace(requested, format=2)  # the masks of format 1 are settled below
    implied = sections({"env": requested.settings if requested else {}})  # as by ALE/Pong-v5
    user_settings = merge([from_file, implied, settings])
    try:
        config, envs = plan(entry, requested, preset, user_settings, start, dataset)
        has_masks = envs is not None and envs.training.has_masks
        if file.is_format_1 and has_masks and "action_masks" not in config.env:
            user_settings["env"]["action_masks"] = file.takes_masks(config.about.env)
            config, envs = plan(entry, requested, preset, user_settings, start, dataset)
    except ZooError as error:
        if not about.get("agent") or is_rerun:
            raise
        source = f"{config_file} is from a run of {about['agent']} on {about.get('env')}"
        raise ZooError(f"{source}, so keep only the tables that apply. {error}") from error

    space, description = None, envs.training if envs else None
    if start:
        policy = start.build()
        if description:
            check_fit(policy, description)
        elif dataset is not None:
            dataset.require_spaces(policy.observation_space, policy.action_space, "these weights")
        role = description.wrapping.role if description else None
        space = partial(_as_in_weights, start, role)
    stack.enter_context(tuned_for(config.run))
    run = Run(config, entry, envs, dataset, space=space, onlookers=onlookers)
    stack.enter_context(closing(run))
    if start and origin:
        origin.record(run.config.about)
        run.start_from(start)
    require_round_trip(run)
    if any(env.metadata.get(WAITING_ROWS) and not env.joins_turns for env in run.monitors):
        raise Mismatch(
            f"{entry.name} cannot train on {config.about.env}: its players wait for their turns, "
            "which the collectors of zoo.rl allow for. These use them: a2c, ppo, dqn, sac."
        )
    return run


def _note_new_eval_env(config: Config, envs: Envs) -> None:
    """Record the env that picks the weights from now on, so that a report scores on that."""
    checksums = config.about.checksums
    if EVAL_ENV in checksums and (new := eval_env_checksum(envs.evaluation)) != checksums[EVAL_ENV]:
        log.warning("The evaluation env has changed, so earlier evaluations are not comparable.")
        checksums[EVAL_ENV] = new


def _as_in_weights(start: Weights, chosen: str | None, role: str, space: Space[Any]) -> Space[Any]:
    return marked_like(space_from_data(start.of_role(role or chosen).observation_space), space)


def _as_in_checkpoint(state: State, role: str, space: Space[Any]) -> Space[Any]:
    stored = state.get("other_roles", {}).get(role, state)["observation_space"]
    return marked_like(space_from_data(stored), space) if stored else tables_as_grids(space)


def stored_run(
    stack: ExitStack,
    folder: Path,
    changes: Mapping[str, Any],
    env: EnvLike | None,
    eval_env: EnvLike | None,
    data: DataLike | None,
    trust_snapshots: bool,
    onlookers: Onlookers,
) -> tuple[Run, int]:
    """Return the run in `folder` with these run.* `changes`, and the saved size of its log."""
    state = read_checkpoint(path := folder / run_folder.CHECKPOINT)
    with archive.blaming(path):
        config, steps_done = Config.model_validate(state["config"]), steps_in(state)
        if steps_done < 0:
            raise ValueError(f"it is at step {steps_done}")
        opponent = Weights.model_validate(state["opponent"]) if state["opponent"] else None
        log_size, evaluation_due = max(int(state["log_size"]), 0), state["evaluation_due"]
    _refuse_edits(folder / run_folder.CONFIG, config)
    if state.get("has_reached_goal") and "steps" in changes:
        changes = {**changes, "stop_at": None}
    elif state.get("has_reached_goal"):
        log.warning("This run has reached run.stop_at. With --steps, it trains on to that total.")
    settings = resolve_hardware(validate(RunSettings, {**dict(config.run), **changes}, "run."))
    if settings.steps < steps_done and settings.steps != config.run.steps:
        raise ZooError(f"--steps is the new total, and {folder} is already at {steps_done:,}.")
    if settings.steps <= steps_done and not evaluation_due:
        log.warning("This run has used its budget. A larger --steps trains it further.")
    config.run = settings

    requested = None if env is None else EnvConfig.of(env)  # it may name the agent's package too
    entry = registry().get("agent", config.about.agent)
    dataset, envs = data_to_resume(entry, config.about, data), None
    with archive.blaming(path):
        plays = onlookers.window or settings.evaluations or settings.video_every
        if requested or plays or not agent_class(entry).offline:
            of_env = _env_to_resume(config, requested)
            envs = Envs.of(of_env, describe(of_env), settings, eval_env)
            _note_new_eval_env(config, envs)
        stack.enter_context(tuned_for(settings))
        limit, space = partial(no_larger_than, state), partial(_as_in_checkpoint, state)
        run = Run(config, entry, envs, dataset, opponent, limit, space, onlookers)
        stack.enter_context(closing(run))
        calls = has_calls(state.get("env_changes", ()))
        if (calls or run.needs_seal) and not (trust_snapshots or archive.has_own_seal(path)):
            what = "calls of its methods" if calls else "snapshots"
            raise StorageError(
                f"{config.about.env} cannot check the {what} in {folder}, so forged ones could "
                f"run any code, and they were not saved with your key ({KEY_VARIABLE}, or else "
                f"{key_file()}). If you trust their source, give that folder to "
                "`zoo resume --trust-snapshots`. Its weights are safe with --weights."
            )
        try:
            with no_larger_than(state):
                run.load_state_dict(state)
        except ZooError as error:
            raise ZooError(f"{path} does not fit its own settings. {error}") from error
    return run, log_size


def _env_to_resume(config: Config, requested: EnvConfig | None) -> EnvConfig:
    if requested is None:
        return EnvConfig.from_file(config.about.env, config.env, config.about.format)
    if same_env(requested.alias, config.about.env):  # the run is on Gymnasium's env of that id
        requested = EnvConfig(gymnasium_id(requested.alias))
    if not requested.is_same_env(config.about.env):
        raise ZooError(
            f"This run is on {config.about.env}, not {requested.name}. To carry its network to "
            "another env, start a new run with --weights."
        )
    return replace(requested, settings=config.env, format=config.about.format)


def _refuse_edits(path: Path, config: Config) -> None:
    """Refuse an edited config.toml. It would be ignored, as the checkpoint's settings apply."""
    if not path.exists():
        return
    written, used = dotted(read_config(path)[1]), dotted(from_toml(config.tables()))
    for key, value in written.items():
        # A kill during `resume` with one of their flags can leave these out of date.
        if value != used.get(key) and key not in ("run.steps", "run.device", "run.backend"):
            raise ZooError(
                f"{key} was edited in {path}, and a run keeps its settings. Undo that, or start a "
                "new run from this one with --config and --weights."
            )
