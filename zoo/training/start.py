"""`train` and `resume`."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from zoo.dataset import DataLike, Dataset
from zoo.envs.identity import gymnasium_id, same_env
from zoo.envs.recipe import EnvLike, Recipe
from zoo.envs.spaces import marked_like, tables_as_grids
from zoo.errors import Hindrance, ZooError
from zoo.nn.memory import no_larger_than
from zoo.plugins.registry import registry
from zoo.policies.loading import check_fit
from zoo.policies.weights import Weights
from zoo.settings.model import Duration, Settings, validate
from zoo.settings.sections import SECTIONS, sections
from zoo.storage import archive, run_folder
from zoo.storage.files import StrPath, slug, user_path
from zoo.storage.seals import KEY_VARIABLE, key_file
from zoo.storage.spaces import space_from_data
from zoo.training.config import Config, RunSettings, as_read, read_config
from zoo.training.data import data_for, data_to_resume, recorded_env, without_env
from zoo.training.loop import Loop
from zoo.training.machine import settle_hardware, torch_tuned
from zoo.training.planning import agent_class, merge, plan
from zoo.training.progress import Progress
from zoo.training.rerun import StartingWeights, is_rerun, recorded_data, recorded_preset
from zoo.training.run import Run, SpaceForNetwork

log = logging.getLogger("zoo")


class Limit(Settings):
    time: Duration | None = Field(gt=0)


def train(
    agent: str,
    env: EnvLike | None = None,
    *,
    steps: int | str | None = None,
    time: float | str | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    weights: StrPath | None = None,
    data: DataLike | None = None,
    checkpoint_every: float | str | None = None,
    device: str | None = None,
    render: bool = False,
    progress: bool = True,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Train in a new run folder, and give what `zoo train --json` prints.

    `env` is a name or a factory. `settings` is like `{"agent.gamma": 0.9, "env.size": 8}`.
    On Ctrl-C or SIGTERM the run is saved, and then `KeyboardInterrupt` is raised.
    A `dry_run` checks everything, writes nothing, and gives what config.toml would hold.
    """
    time_limit = validate(Limit, {"time": time}).time
    entry, recipe = registry().get("agent", agent), None if env is None else Recipe.of(env)
    if out is not None:
        run_folder.require_unused(user_path(out))
    flags = _given(steps=steps, seed=seed, checkpoint_every=checkpoint_every, device=device)
    about, from_file = ({}, sections({})) if config is None else read_config(user_path(config))
    chosen = from_file["env"] | sections(settings)["env"]
    if data or not (about.get("data") and agent_class(entry).needs_data):
        dataset = data_for(entry, data, recipe, chosen)
    else:
        dataset = recorded_data(
            about, config, lambda places: data_for(entry, places, recipe, chosen)
        )
    recipe = recipe or without_env(entry, dataset)
    origin = None if weights is None else StartingWeights.of(weights, recipe)
    if is_rerun(about, entry, recipe):
        origin = origin or StartingWeights.recorded(about, config, recipe)
        preset = preset or recorded_preset(about)
    start = Weights.read(origin.file) if origin else None
    recipe = recorded_env(recipe, dataset, start)
    named = sections({"env": recipe.settings})  # what a name such as ALE/Pong-v5 stands for
    given = merge([from_file, named, sections(settings), sections({"run": flags})])
    try:
        planned, recipe = plan(entry, recipe, preset, given, start, dataset)
    except ZooError as error:
        pairing = about.get("agent", entry.name), about.get("env", recipe.name)
        if pairing == (entry.name, recipe.name):
            raise
        source = f"{config} is from a run of {pairing[0]} on {pairing[1]}"
        raise ZooError(f"{source}, so keep only the tables that apply. {error}") from error

    with ExitStack() as stack:
        space = None
        if start:
            check_fit(start.build(), recipe)
            space = partial(marked_like, space_from_data(start.observation_space))
        run = _open(stack, planned, recipe, None, dataset, space=space)
        if start and origin:
            origin.record(planned.about)
            run.start_from(start)
        if dry_run:
            return planned.tables()
        if render:
            _watch(stack, run)
        archive.pack(run.state_dict(), {})  # refuses unstorable state while there is no folder yet
        path = Path("runs", slug(f"{entry.name}-{recipe.name}")) if out is None else user_path(out)
        folder = run_folder.create(path, numbered=out is None)
        stack.enter_context(run_folder.locked(folder))
        run_folder.require_unused(folder)  # another process may have been quicker
        return Loop(run, folder, 0).train(time_limit, Progress(run, time_limit, progress))


def resume(
    run: StrPath,
    *,
    steps: int | str | None = None,
    time: float | str | None = None,
    env: EnvLike | None = None,
    data: DataLike | None = None,
    device: str | None = None,
    trust_snapshots: bool = False,
    render: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Carry on from a run's last checkpoint, and give what `zoo resume --json` prints.

    `steps` is a new total. `env` is needed only if the run had a factory or a "module:Env" id,
    and `data` only if it is no longer where the run read it. `trust_snapshots` is needed only
    for someone else's run on an env, such as Atari, that cannot check a snapshot.
    """
    time_limit = validate(Limit, {"time": time}).time
    folder = user_path(run)
    run_folder.require_run(folder)
    with ExitStack() as stack:
        stack.enter_context(run_folder.locked(folder))
        state = archive.read(path := folder / run_folder.CHECKPOINT, "checkpoint")
        with archive.blaming(path):
            config, done = Config.model_validate(state["config"]), int(state["env"]["steps"])
            if done < 0:
                raise ValueError(f"it is at step {done}")
            rival = state.get("rival") and Weights.model_validate(state["rival"])
            log_size = max(int(state["log_size"]), 0)
        _refuse_edits(folder / run_folder.CONFIG, config)
        changed = {**dict(config.run), **_given(steps=steps, device=device)}
        settings = settle_hardware(validate(RunSettings, changed, "run."))
        if settings.steps < done and settings.steps != config.run.steps:
            raise ZooError(f"--steps is the new total, and {folder} is already at {done:,}.")
        if settings.steps <= done and not state.get("evaluation_due"):
            log.warning("This run has used its budget. A larger --steps trains it further.")
        config.run = settings

        entry = registry().get("agent", config.about.agent)
        dataset = data_to_resume(entry, config.about, data)
        if env is None and agent_class(entry).offline and not (settings.evaluations or render):
            recipe = replace(
                without_env(entry, dataset), name=config.about.env, settings=config.env
            )
        else:
            recipe = _recipe_to_resume(config, env)
        with archive.blaming(path):
            space: SpaceForNetwork = tables_as_grids  # format 1 convolved them all
            if "observation_space" in state:
                space = partial(marked_like, space_from_data(state["observation_space"]))
            opened = _open(stack, config, recipe, rival, dataset, no_larger_than(state), space)
            if opened.needs_seal and not (trust_snapshots or archive.has_own_seal(path)):
                raise _untrusted(folder, recipe)
            try:
                with no_larger_than(state):
                    opened.load_state_dict(state)
            except ZooError as error:
                raise ZooError(f"{path} does not fit its own settings. {error}") from error
        if render:
            _watch(stack, opened)
        loop = Loop(opened, folder, log_size)
        del state  # or buffers could never free what they drop
        return loop.train(time_limit, Progress(opened, time_limit, progress))


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _open(
    stack: ExitStack,
    config: Config,
    recipe: Recipe,
    rival: Weights | None,
    data: Dataset | None,
    limit: AbstractContextManager[None] | None = None,
    space: SpaceForNetwork | None = None,
) -> Run:
    stack.enter_context(torch_tuned(config.run.threads))
    if data is not None and config.run.holdout:
        data = data.select(~data.held_out(config.run.holdout))
    return stack.enter_context(closing(Run(config, recipe, rival, data, limit, space)))


def _watch(stack: ExitStack, run: Run) -> None:
    from zoo.show.watcher import Watcher  # pygame loads only when there is something to draw

    with run.aside():
        watcher = Watcher(run.agent.policy, run.recipe, run.config.about.agent, run.aside)
    run.env.on_step = stack.enter_context(closing(watcher)).tick


def _recipe_to_resume(config: Config, env: EnvLike | None) -> Recipe:
    if env is None:
        return Recipe(config.about.env, config.env, from_file=True)
    recipe = Recipe.of(env)
    if same_env(recipe.alias, config.about.env):  # the run is on Gymnasium's env of that id
        recipe = Recipe(gymnasium_id(recipe.alias))
    if not same_env(recipe.name, config.about.env):
        raise ZooError(
            f"This run is on {config.about.env}, not {recipe.name}. To carry its network to "
            "another env, start a new run with --weights."
        )
    return replace(recipe, settings=config.env)


def _untrusted(folder: Path, recipe: Recipe) -> Hindrance:
    return Hindrance(
        f"{recipe.name} cannot check the snapshots in {folder}, so made-up ones could run any "
        f"code, and they were not saved with your key ({KEY_VARIABLE}, or else {key_file()}). If "
        "you trust their source, give that folder to `zoo resume --trust-snapshots`. Its weights "
        "are safe with --weights."
    )


def _refuse_edits(path: Path, config: Config) -> None:
    """The checkpoint's settings are what counts, so an edit would silently do nothing."""
    if not path.exists():
        return
    written, used = read_config(path)[1], as_read(config.model_dump())
    for section in SECTIONS:
        for key, value in written[section].items():
            # A kill during `resume --steps` or `--device` can leave these two behind.
            if value != used[section].get(key) and (section, key) not in (
                ("run", "steps"),
                ("run", "device"),
            ):
                raise ZooError(
                    f"{section}.{key} was edited in {path}, and a run keeps its settings. Undo "
                    "that, or start a new run from this one with --config and --weights."
                )
