"""Restores some envs to stored states, so that they play from there again."""

from enum import IntEnum
from typing import Any

import numpy as np

import zoo
from zoo import rl
from zoo_self_imitation.episodes import FRAMES, Array, snapshot_at, stack_at
from zoo_self_imitation.replay import EpisodeReplay
from zoo_self_imitation.teacher import Teacher


class Phase(IntEnum):
    """Whether an env's step belongs to an ordinary episode or to a refresh."""

    ACTING = 0
    REFRESH_START = 1
    REFRESH_REST = 2


class Refresher(rl.RolloutCallback):
    """Takes a snapshot before each step, and restores the envs that come after the actors.

    While the replay buffer is empty, those envs play ordinary episodes.
    """

    def __init__(
        self,
        setup: zoo.Setup,
        actors: int,
        replay: EpisodeReplay,
        same_randomness: bool,
        teacher: Teacher | None,
    ) -> None:
        self._env, self._rng, self._actors, self._replay = setup.env, setup.rng, actors, replay
        self._same_randomness, self._teacher = same_randomness, teacher
        self._phases = np.full(setup.env.num_envs, Phase.ACTING, np.int8)
        self._old_returns = np.zeros(setup.env.num_envs, np.float32)  # the returns to beat
        self._steps: list[tuple[Array, Array, list[bytes]]] = []

    def before_step(self, actions: Array) -> None:
        self._steps.append((self._phases.copy(), self._old_returns.copy(), self._env.snapshots()))
        refreshing = self._phases != Phase.ACTING
        self._phases[refreshing] = Phase.REFRESH_REST
        if self._teacher and refreshing.any():
            actions[refreshing] = self._teacher.act(refreshing)

    def after_step(self, rewards: Array, terminated: Array, ended: Array) -> None:
        if not len(self._replay):
            return
        for index in (self._actors + np.flatnonzero(ended[self._actors :])).tolist():
            episode, step = self._replay.draw(self._rng)
            frames = stack_at(episode, step) if FRAMES in episode else None
            seed = None if self._same_randomness else int(self._rng.integers(2**31))
            self._env.branch(index, snapshot_at(episode, step), frames, seed)
            self._phases[index] = Phase.REFRESH_START
            self._old_returns[index] = episode["returns"][step]

    def pop_rollout(self) -> tuple[dict[str, Array], list[list[bytes]]]:
        """Return the last rollout's "phases" and "old_returns", [time, env], and its snapshots."""
        phases, old_returns, snapshots = zip(*self._steps, strict=True)
        self._steps.clear()
        return {"phases": np.stack(phases), "old_returns": np.stack(old_returns)}, list(snapshots)

    def state_dict(self) -> dict[str, Any]:
        teacher = self._teacher and self._teacher.state_dict()
        return {"phases": self._phases, "old_returns": self._old_returns, "teacher": teacher}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._phases, self._old_returns = state["phases"], state["old_returns"]
        if self._teacher:
            self._teacher.load_state_dict(state["teacher"])


def columns_from_format_1(old: Array) -> dict[str, Array]:
    """Format 1 had one column: the old return at a refresh's start, then infinity, or else NaN."""
    phases = np.select(
        [np.isfinite(old), np.isinf(old)], [Phase.REFRESH_START, Phase.REFRESH_REST], Phase.ACTING
    )
    return {"phases": phases.astype(np.int8), "old_returns": np.nan_to_num(old, posinf=0)}
