"""Sends some envs back to stored states, to play from there again."""

from typing import Any

import numpy as np

import zoo
from zoo_actor_critic.distributions import Categorical, Gaussian
from zoo_actor_critic.episodes import FRAMES, snapshot_at, stack_at
from zoo_actor_critic.memory import Memory
from zoo_actor_critic.returns import Array
from zoo_actor_critic.teacher import Teacher
from zoo_actor_critic.view import View


class Refresher:
    """Guides a rollout: it takes a snapshot before each step, and runs the envs after the actors.

    Until the memory holds anything, those play ordinary episodes.
    """

    def __init__(
        self,
        setup: zoo.Setup,
        actors: int,
        memory: Memory,
        replay_luck: bool,
        teacher: Teacher | None,
        view: View,
        distribution: Categorical | Gaussian,
    ) -> None:
        self._env, self._rng, self._actors, self._memory = setup.env, setup.rng, actors, memory
        self._replay_luck, self._teacher = replay_luck, teacher
        self._view, self._distribution = view, distribution
        # The old return, for an env that is about to take the first step of a refresh.
        self._to_beat = np.full(setup.env.num_envs, np.nan, np.float32)
        self._away = np.zeros(setup.env.num_envs, bool)
        self._old_returns: list[Array] = []
        self._snapshots: list[list[bytes]] = []

    def before_step(self, choices: Array) -> None:
        self._snapshots.append(self._env.snapshots())
        self._old_returns.append(self._to_beat)
        self._to_beat = np.where(self._away, np.inf, np.nan).astype(np.float32)
        if self._teacher and self._away.any():
            actions = self._distribution.for_env(choices)
            actions[self._away] = self._teacher.act(self._away)
            # A mirror undoes itself, so the way to the env is also the way back.
            taught = self._distribution.from_env(self._view.for_env(actions))
            choices[self._away] = taught[self._away]

    def after_step(self, ended: Array) -> None:
        if not len(self._memory):
            return
        for index in (self._actors + np.flatnonzero(ended[self._actors :])).tolist():
            episode, step = self._memory.draw(self._rng)
            frames = stack_at(episode, step) if FRAMES in episode else None
            seed = None if self._replay_luck else int(self._rng.integers(2**31))
            self._env.branch(index, snapshot_at(episode, step), frames, seed)
            self._to_beat[index], self._away[index] = episode["returns"][step], True

    def hand_over(self) -> tuple[Array, list[list[bytes]]]:
        """The last rollout's old returns and snapshots.

        A refresh has its old return in its first step and infinity in the rest. Others have NaN.
        """
        taken = np.stack(self._old_returns), self._snapshots
        self._old_returns, self._snapshots = [], []
        return taken

    def state_dict(self) -> dict[str, Any]:
        teacher = self._teacher and self._teacher.state_dict()
        return {"to_beat": self._to_beat, "away": self._away, "teacher": teacher}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._to_beat, self._away = state["to_beat"], state["away"]
        if self._teacher:
            self._teacher.load_state_dict(state["teacher"])
