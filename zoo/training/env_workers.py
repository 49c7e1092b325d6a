"""Decides how many processes step a run's envs."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil
from gymnasium.utils.env_checker import data_equivalence

from zoo.envs.builder import EnvDescription
from zoo.envs.processes import Pool
from zoo.envs.sharing import is_known_unshared
from zoo.envs.trial import Trial
from zoo.envs.vectors import WorkersLike
from zoo.parallel import limit
from zoo.terminal import is_command_line
from zoo.training.config import RunSettings

# In seconds. A process has to save more than a message costs in each step, and more than its start
# costs over the run.
SHARE_OF_A_STEP, SHARE_OF_A_RUN = 2e-4, 2.0
SHARE_ON_A_BUSY_CORE = 2e-3  # of a step, as taking turns with another process costs far more
INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class EnvWorkers:
    """Evaluations have a pool of their own, as one that is abandoned has its processes killed."""

    training: WorkersLike = False
    evaluation: WorkersLike = False

    def count(self, envs: int) -> int:
        if isinstance(self.training, Pool):
            return self.training.size
        return envs if self.training else 0

    def close(self) -> None:
        for pool in self.training, self.evaluation:
            if isinstance(pool, Pool):
                pool.close()


def choose_workers(env: EnvDescription, run: RunSettings) -> EnvWorkers:
    most = min(limit(), run.envs)
    if env.is_batched and not env.has_snapshots:  # its single envs would only lose
        return EnvWorkers()
    if run.workers:
        if run.envs == 1 or not is_known_unshared(env):
            return EnvWorkers(True, True)
        return EnvWorkers(Pool(max(most - 1, 1)), Pool(max(most - 1, 1)))
    if run.workers is None and most > 1 and not env.is_batched and _is_beyond_scripts(env):
        with suppress(Exception):  # the run itself reports an env's faults
            return _where_they_pay(env, run, most)
    return EnvWorkers()


def _is_beyond_scripts(env: EnvDescription) -> bool:
    """Return True unless a script may set or read the env's variables, which a worker copies.

    No trial can show that, as the env may use them only when an episode ends.
    """
    if is_command_line():
        return True
    modules = [env.module, *(wrapper.target.__module__ for wrapper in env.wrappers)]
    modules += env.name.split(":")[:-1]
    files = (Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in modules)
    return env.entry is not None and all(INSTALLED & set(file.parts) for file in files)


def _where_they_pay(env: EnvDescription, run: RunSettings, most: int) -> EnvWorkers:
    """Use workers only for an env that plays the same there."""
    here = Trial(env.against_random())
    seconds = median(here.seconds)
    worthwhile = min(seconds * run.envs / SHARE_OF_A_STEP, seconds * run.steps / SHARE_OF_A_RUN)
    processes = min(most, int(worthwhile))
    if processes > max(despite_load := int(seconds * run.envs / SHARE_ON_A_BUSY_CORE), 1):
        processes = max(free_cores(processes), despite_load)
    if processes < 2 or here.draws_from_globals:
        return EnvWorkers()
    pool, is_same = Pool(processes - 1), False
    try:
        worker = pool.started()[0]
        worker.hold(here.repeater())
        worker.reply()
        worker.request("results")
        is_same = data_equivalence(worker.reply(), here.results(), exact=True)
    finally:
        if not is_same:
            pool.close()
    return EnvWorkers(pool, Pool(processes - 1)) if is_same else EnvWorkers()


def free_cores(wanted: int) -> int:
    """Return how many of the `wanted` cores are idle. A brief load is ignored."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    for _ in range(3):
        loads = enumerate(psutil.cpu_percent(0.1, percpu=True))
        free = round(sum(1 - load / 100 for core, load in loads if not allowed or core in allowed))
        if free >= wanted:
            return wanted
    return free
