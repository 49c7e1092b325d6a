"""Plays a few seeded steps, to learn how long an env takes and what its results depend on."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

from gymnasium.utils.env_checker import data_equivalence

from zoo.envs.checks.contract import Env
from zoo.envs.checks.masks import legal_action
from zoo.global_rng import global_states, seeded_globals
from zoo.spaces import random_actions

STEPS, LONGEST = 32, 0.2  # it stops after that many steps, or seconds


class Rehearsal:
    def __init__(self, build: Callable[[], Env], steps: int | None = None) -> None:
        """With `steps` it repeats another trial, under other global generators."""
        self._build, self._results = build, list[object]()
        self.seconds: list[float] = []  # of each step
        with seeded_globals(0 if steps is None else 1), build() as env:
            before = global_states()
            self._results += env.reset(seed=0)[0], env.reset()[0]
            for action in random_actions(env.action_space, steps or STEPS):
                legal, began = legal_action(env, action), perf_counter()
                self._results.append(result := env.step(legal)[:4])
                self.seconds.append(perf_counter() - began)
                if result[2] or result[3]:
                    self._results.append(env.reset()[0])
                if steps is None and sum(self.seconds) > LONGEST:
                    break
            self.draws_from_globals = not data_equivalence(before, global_states(), exact=True)

    def results(self) -> list[object]:
        return self._results

    def repeater(self) -> Callable[[], "Rehearsal"]:
        return partial(Rehearsal, self._build, len(self.seconds))
