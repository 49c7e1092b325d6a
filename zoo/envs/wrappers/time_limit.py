"""A time limit around a batch."""

from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from zoo.envs.wrappers.batch_wrapper import BatchWrapper, final_entries, with_finals
from zoo.protocols.capabilities import ACTIVE, IDLE_ROWS
from zoo.protocols.masks import ACTION_MASK, MASKED, legalized_batch
from zoo.spaces import random_actions, select
from zoo.state import State


def can_truncate(env: VectorEnv) -> bool:
    """Return True if the env resets only those in "reset_mask", and has its metrics in any step."""
    _, info = env.reset(seed=0)
    actions = random_actions(env.action_space, 1)[0]
    if env.metadata.get(MASKED):
        actions = legalized_batch(env.single_action_space, actions, info[ACTION_MASK])
    stepped, *_, info = deepcopy(env.step(actions))
    first = np.arange(env.num_envs) == 0
    try:
        restarted, _ = env.reset(options={"reset_mask": first})
    except Exception:  # it takes no such option
        return False
    has_metrics = all(name in info for name in env.metadata.get("episode_metrics", ()))
    return has_metrics and data_equivalence(select(stepped, ~first), select(restarted, ~first))


class TimeLimit(BatchWrapper):
    """Truncates episodes. As with a single env, the last step's info is the final one.

    Unless the batch `resets_some` of its envs on request, a row that is out of time is idle until
    its episode ends by itself, or until all rows are idle.
    """

    def __init__(self, env: VectorEnv, limit: int, resets_some: bool = True) -> None:
        super().__init__(env)
        self._limit, self._steps = limit, np.zeros(env.num_envs, np.int64)
        self._resets_some, self._has_idle_rows = resets_some, env.metadata.get(IDLE_ROWS)
        if not resets_some:
            self.metadata = {**env.metadata, IDLE_ROWS: True}

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._steps[self._to_reset(options)] = 0
        observations, info = self.env.reset(seed=seed, options=options)
        return observations, info if self._resets_some else info | {ACTIVE: self._steps == 0}

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._steps += 1
        at_limit, is_over = self._steps == self._limit, self._steps > self._limit
        ended = terminated | truncated
        self._steps[ended] = 0
        if (cut := (at_limit | is_over) & ~ended).any():
            info = with_finals(cut, observations, info)
            if self._resets_some:
                observations, info = self._restarted(cut, info)
                self._steps[cut] = 0
        if self._resets_some:
            return observations, rewards, terminated, truncated | at_limit, info
        active = ~cut & (info[ACTIVE] if self._has_idle_rows else True)
        info = info | {ACTIVE: active}
        if not active.any():
            observations, first = self.reset()
            info = first | final_entries(info)
        truncated = (truncated | at_limit) & ~is_over
        return observations, np.where(is_over, 0, rewards), terminated | is_over, truncated, info

    def _save(self, index: int) -> State:
        return {"steps": int(self._steps[index])}

    def _load(self, index: int, snapshot: State) -> None:
        self._steps[index] = snapshot["steps"]
