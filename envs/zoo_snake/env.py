"""Snake as a Gymnasium env, and as a natively batched vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

import zoo
from zoo_snake.boards import Boards, board_in
from zoo_snake.mirror import mirror_of
from zoo_snake.rules import DOWN, LEFT, RIGHT, UP, relative_action
from zoo_snake.settings import SnakeSettings

Array = NDArray[Any]
Info = dict[str, Any]

METADATA: dict[str, Any] = {
    "render_modes": ["rgb_array"],
    "render_fps": 20,
    "human_fps": 7,
    "episode_metrics": ("length", "win", "steps_to_win"),
    "episodes_end": True,
}
KEYS = {"up": UP, "right": RIGHT, "down": DOWN, "left": LEFT}
KEYS |= {"w": UP, "d": RIGHT, "s": DOWN, "a": LEFT}


def _render_frame(boards: Boards, index: int) -> NDArray[np.uint8]:
    from zoo_snake.draw import draw  # training needs no pygame

    return draw(boards.games[index], board_in(boards.grids[index]))


class Snake(gymnasium.Env[Array, Any]):
    """Steer a snake to the food. It grows with each one, and wins by filling the board."""

    Settings = SnakeSettings
    metadata = METADATA
    controls = "arrows or WASD steer"

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.boards = Boards(1, SnakeSettings(**settings))
        self.render_mode = render_mode
        self.observation_space, self.action_space = self.boards.spaces()
        self.metadata = {**METADATA, "action_names": self.boards.action_names()}
        self.mirror = mirror_of(self.boards.settings)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        if seed is not None:
            self.boards.seed(0, seed)
        self.boards.restart(np.ones(1, bool))
        return self.boards.observe()[0], self._info()

    def _info(self) -> Info:
        return {"length": int(self.boards.games["length"][0]), "win": False}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        reward, terminated, truncated = (part.item() for part in self.boards.step(action))
        info = self._info()
        if terminated or truncated:
            _, won, steps = (part.item() for part in self.boards.results())
            info |= {"win": won, "steps_to_win": steps} if won else {"win": won}
        return self.boards.observe()[0], reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return _render_frame(self.boards, 0) if self.render_mode else None

    def snapshot(self) -> Any:
        return self.boards.snapshot()[0]

    def restore(self, snapshot: Any) -> Any:
        self.boards.restore([snapshot])
        return self.boards.observe()[0]

    def reseed(self, seed: int) -> None:
        self.boards.seed(0, seed)

    def action_for_keys(self, keys: Sequence[str]) -> int:
        heading = int(self.boards.games["heading"][0])
        direction = next((KEYS[key] for key in keys if key in KEYS), heading)
        return int(relative_action(heading, direction)) if self.boards.relative else direction


class SnakeBatch(zoo.BatchedEnv):
    """Plays the same games as `SyncVectorEnv` over `Snake` with same-step autoreset."""

    def __init__(self, num_envs: int, render_mode: str | None = None, **settings: Any) -> None:
        self.boards = Boards(num_envs, SnakeSettings(**settings))
        super().__init__(num_envs, self.boards.spaces(), METADATA, render_mode)
        self._all = np.ones(num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        mask, seeds = self.to_reset(seed, options)
        for index, env_seed in seeds.items():
            self.boards.seed(index, env_seed)
        self.boards.restart(mask)
        return self.boards.observe(), self._lengths()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        rewards, terminated, truncated = self.boards.step(actions)
        observations, ended = self.boards.observe(), terminated | truncated
        info = self._restart(ended, observations) if ended.any() else {}
        return observations, rewards, terminated, truncated, info | self._lengths()

    def _restart(self, ended: Array, observations: Array) -> Info:
        """Replace the ended games and their `observations`, and report how they ended."""
        indices, (length, won, steps) = ended.nonzero()[0], self.boards.results()
        results = {"length": length, "win": won, "steps_to_win": steps, "_steps_to_win": won}
        info = self.final_info(ended, observations[indices], **results)
        self.boards.restart(ended)
        observations[indices] = self.boards.observe(indices)
        return info

    def _lengths(self) -> Info:
        """Return the metrics of games in progress, which count if a time limit ends them."""
        lengths = self.boards.games["length"].astype(np.int64)
        return {"length": lengths, "_length": self._all, "win": ~self._all, "_win": self._all}

    def render(self) -> tuple[Array, ...] | None:
        if not self.render_mode:
            return None
        return tuple(_render_frame(self.boards, index) for index in range(self.num_envs))

    def snapshot(self) -> Array:
        return self.boards.snapshot()

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Array:
        self.boards.restore(snapshots, indices)
        return self.boards.observe()

    def reseed(self, index: int, seed: int) -> None:
        self.boards.seed(index, seed)
