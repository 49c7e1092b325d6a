"""Decides how many processes step a run's envs."""

from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import cloudpickle
from gymnasium.utils.env_checker import data_equivalence

from zoo.envs.builder import EnvDescription
from zoo.envs.processes import Pool
from zoo.envs.sharing import is_known_unshared
from zoo.envs.trial import Trial
from zoo.envs.vectors import WorkersLike
from zoo.parallel import limit
from zoo.training.config import RunSettings

# In seconds. A process has to save more than a message costs in each step, and more than its start
# costs over the run.
SHARE_OF_A_STEP, SHARE_OF_A_RUN = 2e-4, 2.0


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
    if run.workers is None and most > 1 and not env.is_batched:
        with suppress(Exception):  # the run itself reports an env's faults
            return _where_they_pay(env, run, most)
    return EnvWorkers()


def _where_they_pay(env: EnvDescription, run: RunSettings, most: int) -> EnvWorkers:
    """Use workers only for an env that plays the same there, and leaves no trace here."""
    build = env.against_random()
    before, here = cloudpickle.dumps(build), Trial(build)
    seconds = median(here.seconds)
    worthwhile = min(seconds * run.envs / SHARE_OF_A_STEP, seconds * run.steps / SHARE_OF_A_RUN)
    processes = min(most, int(worthwhile))
    if processes < 2 or here.draws_from_globals or cloudpickle.dumps(build) != before:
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
