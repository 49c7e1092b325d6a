"""Decides how many processes step a run's envs."""

import logging
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from statistics import median
from typing import Literal

import psutil
from gymnasium.utils.env_checker import data_equivalence

from zoo.envs.description import EnvDescription, WorkersLike
from zoo.envs.independence import BRIEF, DECLARED, PATIENT, UNREPEATABLE, doubt, require_apart
from zoo.envs.workers.patches import patched_here
from zoo.envs.workers.processes import EnvProcesses
from zoo.envs.workers.rehearsal import Rehearsal
from zoo.errors import ZooError
from zoo.nn.memory import require_memory
from zoo.parallel import limit
from zoo.plugins.checksums import is_installed
from zoo.policies.evaluation import SIDE_BY_SIDE
from zoo.settings.env import is_vector_env
from zoo.terminal import is_command_line, is_sweep_worker
from zoo.training.config import Config, RunSettings

# In seconds. A process has to save more than a message costs in each step, and more than its start
# costs over the run.
SHARE_OF_A_STEP, SHARE_OF_A_RUN = 2e-4, 2.0
SHARE_ON_A_BUSY_CORE = 2e-3  # of a step, as taking turns with another process costs far more

log = logging.getLogger("zoo")


@dataclass(frozen=True)
class Onlookers:
    """What follows a run from within its main process."""

    callback: bool = False  # which may set the env's variables
    window: bool = False  # which plays a further copy
    plan: bool = False  # a sweep's, whose own process an env that crashes must not take down


@dataclass(frozen=True)
class EnvWorkers:
    """Evaluations have a pool of their own, as one that is abandoned has its processes killed."""

    training: EnvProcesses | Literal[False] = False
    evaluation: WorkersLike = False

    @property
    def count(self) -> int:
        return self.training.size if self.training else 0

    def close(self) -> None:
        for pool in self.training, self.evaluation:
            if isinstance(pool, EnvProcesses):
                pool.close()


def choose_workers(env: EnvDescription, config: Config, onlookers: Onlookers) -> EnvWorkers:
    """Return the workers. Copies share a process only if they are known to be independent."""
    run = config.run
    if is_vector_env(env.target) or (env.is_batched and not env.has_snapshots):
        return EnvWorkers()
    if onlookers.plan:  # the process that trains it tests the env
        return _one_process_each(run) if run.workers and not env.is_well_known else EnvWorkers()
    workers = _choose(env, run, onlookers, began_untested=config.about.format < 3)
    if workers.training and not _is_zoos_own_process():
        with ExitStack() as on_error:
            on_error.callback(workers.close)
            if patched := patched_here(env.modules, workers.training.started(1)[0]):
                if run.workers is None and workers.training.main_helps:  # they were only for speed
                    return EnvWorkers()
                raise ZooError(
                    f"{patched} has been changed in this process, and a worker would import it "
                    "anew. Make the change in a subclass, or train with --set run.workers=false."
                )
            on_error.pop_all()
    # A game is played move by move, so its step cannot be begun early.
    if config.agent.get("overlap") is True and workers.training and not env.game:
        workers.training.relieve_main(run.envs)
    return workers


def _choose(
    env: EnvDescription, run: RunSettings, onlookers: Onlookers, began_untested: bool
) -> EnvWorkers:
    if run.envs == 1 and run.workers:
        return _one_process_each(run)
    may_choose = run.workers is None and _is_beyond_scripts(env, onlookers.callback)
    evaluations_open_none = run.eval_envs == 0 or not run.evaluations
    is_only_copy = run.envs == 1 and evaluations_open_none and not onlookers.window
    is_only_copy = is_only_copy and not run.video_every
    patience = BRIEF if run.workers else PATIENT if may_choose else None
    if not is_only_copy and (reason := doubt(env, patience)):
        if run.workers or may_choose:
            return _kept_apart(env, run, reason)
        if reason == UNREPEATABLE and began_untested:  # resuming cannot change those settings
            log.warning("Copies of %s go on sharing a process, though %s.", env.name, reason)
            return EnvWorkers()
        raise ZooError(
            f"Copies of {env.name} may share state, as {reason}. Create all state in __init__, and "
            "draw from self.np_random. Or train on one copy with --set run.envs=1. --set "
            "run.workers=true gives each copy a process, where it does not see a script's "
            f"variables. If you know that they share nothing, set metadata['{DECLARED}'] = True."
        )
    most = min(limit(), run.envs)
    if run.workers:
        return EnvWorkers(EnvProcesses(max(most - 1, 1)), EnvProcesses(max(most - 1, 1)))
    if may_choose and most > 1 and not env.is_batched:
        with suppress(Exception):  # the run itself reports an env's faults
            return _where_they_pay(env, run, most)
    return EnvWorkers()


def _one_process_each(run: RunSettings) -> EnvWorkers:
    evaluating = SIDE_BY_SIDE if run.eval_envs is None else min(run.eval_envs, SIDE_BY_SIDE)
    return EnvWorkers(
        EnvProcesses(run.envs, main_helps=False), EnvProcesses(evaluating, main_helps=False)
    )


def _kept_apart(env: EnvDescription, run: RunSettings, reason: str) -> EnvWorkers:
    workers = _one_process_each(run)
    assert workers.training
    assert isinstance(workers.evaluation, EnvProcesses)
    with ExitStack() as on_error:
        on_error.callback(workers.close)
        require_apart(env, workers.training.started(2))
        count = run.envs + (workers.evaluation.size if run.evaluations else 0)
        needed = count * workers.training.started(1)[0].memory()
        require_memory(needed, f"A process for each copy of {env.name}, with run.envs={run.envs},")
        on_error.pop_all()
    if not run.workers:
        message = "Each copy of %s gets a process of its own, as %s. Fewer run.envs start sooner."
        log.warning(message, env.name, reason)
    return workers


def _is_zoos_own_process() -> bool:
    return is_command_line() or is_sweep_worker()


def _is_beyond_scripts(env: EnvDescription, has_callback: bool) -> bool:
    """Return True unless a script may set or read the env's variables, which a worker copies.

    No trial can show that, as the env may use them only when an episode ends.
    """
    if _is_zoos_own_process():
        return True
    if has_callback and not env.is_well_known:
        return False
    modules = [*env.modules, *env.name.split(":")[:-1]]
    return env.entry is not None and all(map(is_installed, modules))


def _where_they_pay(env: EnvDescription, run: RunSettings, most: int) -> EnvWorkers:
    """Use workers only for an env that plays the same there."""
    here = Rehearsal(env.against_random())
    seconds = median(here.seconds)
    worthwhile = min(seconds * run.envs / SHARE_OF_A_STEP, seconds * run.steps / SHARE_OF_A_RUN)
    processes = min(most, int(worthwhile))
    if processes > max(despite_load := int(seconds * run.envs / SHARE_ON_A_BUSY_CORE), 1):
        processes = max(free_cores(processes), despite_load)
    if processes < 2 or here.draws_from_globals:
        return EnvWorkers()
    pool, is_same = EnvProcesses(processes - 1), False
    try:
        worker = pool.started(1)[0]
        worker.hold(here.repeater())
        worker.reply()
        worker.request("results")
        is_same = data_equivalence(worker.reply(), here.results(), exact=True)
    finally:
        if not is_same:
            pool.close()
    return EnvWorkers(pool, EnvProcesses(processes - 1)) if is_same else EnvWorkers()


def free_cores(wanted: int) -> int:
    """Return how many of the `wanted` cores are idle. A brief load is ignored."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    for _ in range(3):
        loads = enumerate(psutil.cpu_percent(0.1, percpu=True))
        free = round(sum(1 - load / 100 for core, load in loads if not allowed or core in allowed))
        if free >= wanted:
            return wanted
    return free
