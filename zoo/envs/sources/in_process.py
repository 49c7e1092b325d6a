"""Copies that take their steps one after another, in this process."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate
from numpy import ndarray  # `np.ndarray` takes a slow lookup, in every step

from zoo.envs import infos
from zoo.envs.changes import Change
from zoo.envs.checks.contract import LARGEST, BuildError, ContractError, Env, unpack_step
from zoo.envs.games.driver import Driver
from zoo.envs.sources.copies import Copies, Form, too_many_copies
from zoo.envs.sources.journal import Journal
from zoo.global_rng import seeded_step
from zoo.spaces import select, stack


class InProcess(Copies):
    def __init__(
        self, build: Callable[[], Env], n: int, replays: bool = False, autoresets: bool = True
    ) -> None:
        self.envs: list[Any] = []
        with ExitStack() as on_error:
            try:
                while len(self.envs) < n:
                    self.envs.append(on_error.enter_context(build()))
            except BuildError as error:
                if self.envs:
                    raise too_many_copies(error) from error
                raise
            super().__init__(n, list(map(_form, self.envs)), replays)
            on_error.pop_all()
        self._autoresets, self._steps, self._began = autoresets, 0, [0] * n
        self._journals = [Journal(env) for env in self.envs] if self.replays else []
        self._positions: dict[int, Any] = {}  # of games
        self._rewards: list[Any] = []  # of the last step
        self._expected: dict[int, deque[Change]] = {}

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        call = getattr(self, method)
        with seeded_step:
            return {index: call(index, *given) for index, given in arguments.items()}

    def apply_to(self, index: int, function: Callable[[Any], Any]) -> Any:
        return function(self.envs[index])

    def change_one(self, index: int, change: Change) -> Any:
        return self._journals[index].change(change) if self._journals else change(self.envs[index])

    def expect_one(self, index: int, changes: Sequence[Change]) -> None:
        self._expected[index] = deque(changes)

    def catch_up_one(self, index: int) -> None:
        for change in self._expected.pop(index, ()):
            self.change_one(index, change)

    def reset_one(self, index: int, seed: int | None, options: Any, is_due: bool = False) -> Any:
        """A reset `is_due` if the episode has ended by itself."""
        self._began[index] = self._steps
        if self._journals:
            result = self._journals[index].reset(seed, options, is_due)
        else:
            result = self.envs[index].reset(seed=seed, options=options)
        self._positions[index] = result[0]
        return result

    def play_one(self, index: int, actions: Any) -> Any:
        """Step a game, and return its position and its players' infos."""
        if self._journals:
            self._journals[index].actions.append({index: actions})
        self._positions[index], *_, info = self.envs[index].step(actions)
        return self._positions[index], info

    def save_replay(self, index: int) -> Any:
        is_fresh = self.form.is_game or self._began[index] == self._steps
        observation = self._positions[index] if is_fresh else select(self._latest, index)
        reward = None if is_fresh else float(self._rewards[index])
        return self._journals[index].save(index, observation, reward)

    def replay(self, index: int, saved: Any, deadline: float) -> Any:
        self._began[index] = self._steps
        journal, changes = self._journals[index], self._expected.get(index, deque())
        self._positions[index], doubt = journal.replay(index, saved, changes, deadline)
        return self._positions[index], doubt

    def step(self, actions: Any) -> Any:
        *results, collected = self.step_each(actions)
        return *results, infos.merge(collected, self.num_envs) if collected else {}

    def step_each(self, actions: Any) -> Any:
        """Like `step`, with the infos not yet merged.

        An array of the right type and shape goes straight into the batch, and the numbers are
        checked once for all copies. All else goes through its copy's own `check`.
        """
        space, collected, rewards = self.single_observation_space, infos.Collected(), []
        is_plain = type(space) is spaces.Box and self.envs[0].is_plain()
        dtype, shape = space.dtype, space.shape or ()
        batch: Any = np.empty((self.num_envs, *shape), dtype) if is_plain else self.envs.copy()
        terminations, truncations = np.zeros(self.num_envs, bool), np.zeros(self.num_envs, bool)
        self._steps += 1
        with seeded_step:  # once for all envs, as it would slow each step
            for index, action in enumerate(self._by_copy(actions)):
                env = self.envs[index]
                try:
                    if type(result := env.env.step(action)) is not tuple or len(result) != 5:
                        result = unpack_step(result)
                    observation, reward, terminated, truncated, info = result
                    if (
                        is_plain
                        and (terminated is False or terminated is np.False_)
                        and (truncated is False or truncated is np.False_)
                        and type(observation) is ndarray
                        and observation.dtype is dtype
                        and observation.shape == shape
                        and isinstance(reward, float)
                    ):
                        if type(info) is not dict or info:
                            info = env.check_info(info)
                    else:
                        observation, reward, terminated, truncated, info = env.check(result)
                except Exception as error:
                    raise env.explained(error, self._steps - self._began[index])  # noqa: B904
                if terminated or truncated:
                    terminations[index], truncations[index] = terminated, truncated
                    infos.collect(collected, {"final_obs": observation, "final_info": info}, index)
                    if self._autoresets:
                        observation, info = self.reset_one(index, None, None, is_due=True)
                if info:
                    infos.collect(collected, info, index)
                batch[index] = observation
                rewards.append(reward)
        if is_plain:
            self._require_finite(batch, rewards)
        self._latest, self._rewards = batch if is_plain else stack(space, batch), rewards
        return self._latest, np.array(rewards, np.float64), terminations, truncations, collected

    def _by_copy(self, actions: Any) -> Any:
        """Return each copy's action, which it may change, and keep another for the journals."""
        copy: Any = np.array
        if self.single_action_space.shape is None:
            actions, copy = list(iterate(self.action_space, actions)), deepcopy
        if self._journals:
            kept = copy(actions)
            for journal in self._journals:
                journal.actions.append(kept)
        return copy(actions)

    def _require_finite(self, batch: Any, rewards: list[float]) -> None:
        squares = np.vdot(batch, batch) if batch.dtype.kind == "f" else 0  # the quickest bound
        if float(squares) + sum(map(abs, rewards)) <= LARGEST:
            return
        for index, env in enumerate(self.envs):
            try:
                env.check((batch[index], rewards[index], False, False, {}))
            except ContractError as error:
                raise env.explained(error, self._steps - self._began[index]) from error

    def close_extras(self, **arguments: Any) -> None:
        for env in self.envs:
            env.close()


def _form(env: Any) -> Form:
    shown = env.observation_space, env.action_space, env.metadata, env.render_mode
    return Form(*shown, has_snapshots=bool(env.snapshot), is_game=isinstance(env, Driver))
