"""Counts the steps and episodes of a vector env, so that no agent has to."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from zoo.envs.capabilities import RAW_RETURN, VectorSnapshots
from zoo.envs.spaces import stack
from zoo.state import State

# A row of figures for each episode, with a column for each metric and NaN where one is missing.
Episodes = NDArray[np.float64]


class Monitor(VectorWrapper):
    """The vector env that agents and evaluations step. It starts out reset."""

    def __init__(self, env: VectorEnv, seed: int) -> None:
        super().__init__(env)
        self.metrics: Sequence[str] = ("return", "steps", *env.metadata.get("episode_metrics", ()))
        self.steps = 0
        self.on_step: Callable[[], None] = lambda: None
        self.on_episodes: Callable[[NDArray[np.intp], Episodes], None] = lambda envs, rows: None
        self.reset(seed=seed)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.observation, self._info = self.env.reset(**arguments)
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs)
        return self.observation, self._info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self.observation, rewards, terminated, truncated, self._info = self.env.step(actions)
        self.steps += self.num_envs
        self._returns += rewards
        self._lengths += 1
        ended = np.flatnonzero(terminated | truncated)
        if len(ended):
            self.on_episodes(ended, self._close_episodes(ended))
        self.on_step()
        return self.observation, rewards, terminated, truncated, self._info

    def final_observations(self, which: NDArray[np.bool_]) -> Any:
        """The true last observations, as a batch, of chosen envs whose episodes just ended."""
        return stack(self.single_observation_space, list(self._info["final_obs"][which]))

    def _close_episodes(self, ended: NDArray[np.intp]) -> Episodes:
        rows = np.full((len(ended), len(self.metrics)), np.nan)
        rows[:, 0], rows[:, 1] = self._returns[ended], self._lengths[ended]
        self._returns[ended] = self._lengths[ended] = 0
        final = self._info.get("final_info", {})
        for column, name in ((0, RAW_RETURN), *enumerate(self.metrics[2:], 2)):
            if name in final:
                given = final[f"_{name}"][ended]
                rows[given, column] = final[name][ended][given]
        return rows

    # Not `state_dict`, or an agent that keeps its env as an attribute would save it again.
    def save(self) -> State:
        state: State = {"steps": self.steps}
        if isinstance(self.env, VectorSnapshots):
            state |= {"envs": self.env.snapshot(), "open": np.stack([self._returns, self._lengths])}
        return state

    def load(self, state: State, seed: int) -> bool:
        """Carry on from `save`, or from new episodes without snapshots. Tells if it is exact."""
        self.steps = state["steps"]
        if "envs" in state and isinstance(self.env, VectorSnapshots):
            self.observation = self.env.restore(state["envs"])
            self._returns, self._lengths = state["open"]
            return True
        if self.steps:
            self.reset(seed=seed)
        return not self.steps
