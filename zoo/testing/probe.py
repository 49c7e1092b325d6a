"""The env on which an agent is checked."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Probe(gymnasium.Env[Any, Any]):
    """Push a drifting point to the middle. Episodes both terminate and are truncated."""

    def __init__(self, continuous: bool) -> None:
        self.observation_space = spaces.Box(-2, 2, (2,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.uniform(-0.9, 0.9), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise ValueError(f"the agent took the action {action!r}, outside {self.action_space}")
        push = action[0] if isinstance(self.action_space, spaces.Box) else action - 1
        self.position += 0.2 * float(push) + self.np_random.uniform(-0.1, 0.1)
        self.steps += 1
        fell = abs(self.position) > 1
        return self._observe(), 1 - abs(self.position), fell, self.steps >= 11 and not fell, {}

    def _observe(self) -> Any:
        return np.array([self.position, self.steps / 11], np.float32)

    def snapshot(self) -> Any:
        return self.position, self.steps, self.np_random.bit_generator.state

    def restore(self, snapshot: Any) -> Any:
        self.position, self.steps, self.np_random.bit_generator.state = snapshot
        return self._observe()
