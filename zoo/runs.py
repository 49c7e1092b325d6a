"""`train` starts a run, and `resume` continues one."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from pydantic import Field

from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.plugins.imports import Imports, takes_imports
from zoo.protocols.dataset import DataLike
from zoo.results.curves import write_curve
from zoo.settings.model import Duration, Settings, validate
from zoo.settings.sections import merge, sections
from zoo.show.milestones import Milestones
from zoo.storage import archive, run_folder
from zoo.storage.files import StrPath, slug, user_path
from zoo.tracking.sending import Trackers
from zoo.training.agents import AgentLike
from zoo.training.callbacks import Callback, require_callable
from zoo.training.env_workers import Onlookers
from zoo.training.leftovers import freeing_memory
from zoo.training.loop import Loop
from zoo.training.opening import new_run, stored_run
from zoo.training.progress import Progress
from zoo.training.run import Run


class Limit(Settings):
    time: Duration | None = Field(gt=0)


@freeing_memory()
@takes_imports
def train(
    agent: AgentLike,
    env: EnvLike | None = None,
    *,
    eval_env: EnvLike | None = None,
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
    imports: Imports = (),
    callback: Callback | None = None,
    render: bool = False,
    progress: bool = True,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Train in a new run folder, and return what `zoo train --json` prints.

    `agent` is a name or a class, and `env` a name or a factory. `settings` is like
    `{"agent.gamma": 0.9, "env.size": 8}`. On Ctrl-C or SIGTERM the run is saved, and then
    `KeyboardInterrupt` is raised. A `dry_run` checks everything, writes nothing, and returns what
    config.toml would hold.

    `callback` gets each row of the log before it is written. It may add numbers to
    `row["metrics"]`, and stops the run by returning False. If it needs a second argument, that is
    a `zoo.LiveRun`. `eval_env` is another env for the evaluations and the closing score.
    """
    require_callable(callback)
    time_limit = validate(Limit, {"time": time}).time
    if out is not None:
        run_folder.require_unused(user_path(out))
    flags = _without_none(steps=steps, seed=seed, checkpoint_every=checkpoint_every, device=device)
    flags |= _without_none(eval_env=EnvConfig.of(eval_env) if eval_env else None)
    overrides = merge([sections(settings), sections({"run": flags})])
    onlookers = Onlookers(callback is not None, render)
    with ExitStack() as stack:
        run = new_run(stack, agent, env, overrides, preset, config, weights, data, onlookers)
        if dry_run:
            return run.config.tables()
        if render:
            _watch(stack, run)
        milestones = stack.enter_context(closing(Milestones(run)))
        archive.pack(run.state_dict(), {})  # refuses unstorable state while there is no folder yet
        about = run.config.about
        path = Path("runs", slug(f"{about.agent}-{about.env}")) if out is None else user_path(out)
        folder = run_folder.create(path, numbered=out is None)
        stack.enter_context(run_folder.locked(folder))
        run_folder.require_unused(folder)  # another process may have taken it since
        return _train(Loop(run, folder, 0, callback), milestones, time_limit, progress)


@freeing_memory()
@takes_imports
def resume(
    run: StrPath,
    *,
    steps: int | str | None = None,
    time: float | str | None = None,
    env: EnvLike | None = None,
    eval_env: EnvLike | None = None,
    data: DataLike | None = None,
    device: str | None = None,
    backend: str | None = None,
    imports: Imports = (),
    trust_snapshots: bool = False,
    callback: Callback | None = None,
    render: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Continue from a run's last checkpoint, and return what `zoo resume --json` prints.

    `steps` is a new total. `env` and `eval_env` are needed only if they were factories, `imports`
    only if its agent or env is from a module, and `data` only if that has moved. `trust_snapshots`
    is needed only for someone else's run on an env, such as Atari, that cannot check a snapshot, or
    whose callback has called the env's methods. `callback` is as in `train`.
    """
    require_callable(callback)
    time_limit, folder = validate(Limit, {"time": time}).time, user_path(run)
    run_folder.require_run(folder)
    with ExitStack() as stack:
        stack.enter_context(run_folder.locked(folder))
        changes = _without_none(steps=steps, device=device, backend=backend)
        onlookers = Onlookers(callback is not None, render)
        given = env, eval_env, data, trust_snapshots
        opened, log_size = stored_run(stack, folder, changes, *given, onlookers)
        if render:
            _watch(stack, opened)
        milestones = stack.enter_context(closing(Milestones(opened)))
        return _train(Loop(opened, folder, log_size, callback), milestones, time_limit, progress)


def _train(
    loop: Loop, milestones: Milestones, time_limit: float | None, progress: bool
) -> dict[str, Any]:
    trackers, status = Trackers(loop.run, loop.folder), "failed"
    loop.on_row = trackers.log
    loop.on_steps = lambda before: milestones.passed(before, loop.folder, trackers.log_video)
    try:
        result = loop.train(time_limit, Progress(loop.run, time_limit, progress), write_curve)
        status = result["status"]
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    finally:
        trackers.finish(status)
    return result


def _without_none(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _watch(stack: ExitStack, run: Run) -> None:
    from zoo.show.watcher import Watcher  # pygame loads only when there is something to draw

    if run.description is None:
        raise ZooError("--render needs an env to play. Name one, or drop that.")
    with run.keeping_rng():
        name = run.config.about.agent
        watcher = Watcher(run.policy, run.description, name, run.keeping_rng)
    run.on_step.append(stack.enter_context(closing(watcher)).tick)
