"""Gives a vector env of Gymnasium's other two autoreset modes the results of the same-step one."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from zoo.envs.checks.contract import BrokenEnv
from zoo.envs.checks.vector_boundary import MODE
from zoo.envs.wrappers.batch_wrapper import BatchWrapper, final_entries, with_finals
from zoo.protocols.capabilities import ACTIVE, IDLE_ROWS
from zoo.state import State


class SameStep(BatchWrapper):
    """Under NEXT_STEP, a row is idle in the step that only resets it.

    An idle row is not `active`, and its step terminates, so that nothing carries over from it.
    """

    def __init__(self, name: str, env: VectorEnv) -> None:
        super().__init__(env)
        self._name, self._is_disabled = name, env.metadata[MODE] is AutoresetMode.DISABLED
        own = {MODE: AutoresetMode.SAME_STEP, IDLE_ROWS: not self._is_disabled}
        self.metadata = {**env.metadata, **own}
        self._idle = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self._idle = self._idle & ~self._to_reset(options)
        observations, info = self.env.reset(seed=seed, options=options)
        return observations, info | {ACTIVE: ~self._idle}

    def step(self, actions: Any) -> Any:
        was_idle = self._idle
        observations, rewards, terminated, truncated, info = self._step(actions)
        if (last := was_idle | (ended := terminated | truncated)).any():
            info = with_finals(last, observations, info)
        if not self._is_disabled:
            self._idle = ended
        elif ended.any():
            observations, info = self._restarted(ended, info)
        if self._idle.all():
            observations, *_, first = self._step(actions)
            info, self._idle = first | final_entries(info), ~ended
        return observations, rewards, terminated | was_idle, truncated, info | {ACTIVE: ~self._idle}

    def _step(self, actions: Any) -> Any:
        _, rewards, terminated, truncated, info = result = self.env.step(actions)
        if "final_obs" in info or (self._idle & ((rewards != 0) | terminated | truncated)).any():
            raise BrokenEnv(
                f"{self._name} does not reset as its metadata['{MODE}'] says, which is NEXT_STEP "
                "unless it is set. The step after an episode's end then has no reward and no end. "
                "If it resets at once, declare AutoresetMode.SAME_STEP, and give info['final_obs']."
            )
        return result

    def _save(self, index: int) -> State:
        return {"is_idle": bool(self._idle[index])}

    def _load(self, index: int, snapshot: State) -> None:
        self._idle[index] = snapshot["is_idle"]
