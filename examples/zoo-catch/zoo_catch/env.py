"""A ball falls a row with each step, and a paddle in the bottom row has to meet it."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pydantic import Field

import zoo

Array = NDArray[Any]
Info = dict[str, Any]
COLOURS = np.array([(34, 42, 57), (251, 93, 110), (74, 222, 128)], np.uint8)  # air, ball, paddle


class Catch(gymnasium.Env[Array, Any]):
    class Settings(zoo.Settings):
        size: int = Field(7, ge=4, le=32)
        """Cells along each side."""

    metadata = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": 5,
        "episode_metrics": ["caught"],
        "action_names": ["left", "stay", "right"],
        "episodes_end": True,
    }
    controls = "left and right move"

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.size, self.render_mode = self.Settings(**settings).size, render_mode
        self.observation_space = spaces.Box(-1, 1, (self.size, self.size))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.row, self.column = 0, int(self.np_random.integers(self.size))
        self.paddle = self.size // 2
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), self.size - 1)
        self.row += 1
        if self.row < self.size - 1:
            return self._observe(), 0.0, False, False, {}
        caught = self.paddle == self.column
        return self._observe(), 1.0 if caught else -1.0, True, False, {"caught": caught}

    def _observe(self) -> Array:
        board = np.zeros((self.size, self.size), np.float32)
        board[-1, self.paddle], board[self.row, self.column] = -1, 1
        return board

    def render(self) -> Any:
        return COLOURS[self._observe().astype(int)]

    def snapshot(self) -> Any:
        return self.row, self.column, self.paddle, self.np_random.bit_generator.state

    def restore(self, snapshot: Any) -> Array:
        self.row, self.column, self.paddle, self.np_random.bit_generator.state = snapshot
        return self._observe()

    def action_for_keys(self, keys: Sequence[str]) -> int:
        return 1 + ("right" in keys) - ("left" in keys)
