"""Key-Door-Treasure as a Gymnasium env, and as a natively batched vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

import zoo
from zoo_keydoor.grids import Array, Grids
from zoo_keydoor.rules import MOVES
from zoo_keydoor.settings import KeyDoorSettings

Info = dict[str, Any]

METADATA: dict[str, Any] = {
    "render_modes": ["rgb_array"],
    "render_fps": 8,
    "human_fps": 3,
    "episode_metrics": ("win",),
    "episodes_end": True,
    "action_names": MOVES,
}
KEYS = {key: move for keys in (MOVES, "wdsa") for move, key in enumerate(keys)}


def _render_frame(grids: Grids, index: int) -> Array:
    from zoo_keydoor.draw import draw  # training needs no pygame

    return draw(grids.map, grids.walkers[index], grids.horizon)


class KeyDoor(gymnasium.Env[Array, Any]):
    """Fetch the key, open the door, and reach the treasure before the steps run out."""

    Settings = KeyDoorSettings
    metadata = METADATA
    controls = "arrows or WASD walk"

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.grids, self.render_mode = Grids(1, KeyDoorSettings(**settings)), render_mode
        self.observation_space, self.action_space = self.grids.spaces()
        self._heading = 0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self.grids.restart(np.ones(1, bool))
        return self.grids.observe()[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        reward, ended, won = (part.item() for part in self.grids.step(action))
        return self.grids.observe()[0], reward, ended, False, {"win": won}

    def render(self) -> Any:
        return _render_frame(self.grids, 0) if self.render_mode else None

    def snapshot(self) -> Any:
        return self.grids.snapshot()[0]

    def restore(self, snapshot: Any) -> Any:
        self.grids.restore([snapshot])
        return self.grids.observe()[0]

    def action_for_keys(self, keys: Sequence[str]) -> int:
        """Return the key's action. There is no no-op, so with no key down the last one repeats."""
        self._heading = next((KEYS[key] for key in keys if key in KEYS), self._heading)
        return self._heading


class KeyDoorBatch(zoo.BatchedEnv):
    """Plays the same games as `SyncVectorEnv` over `KeyDoor` with same-step autoreset."""

    def __init__(self, num_envs: int, render_mode: str | None = None, **settings: Any) -> None:
        self.grids = Grids(num_envs, KeyDoorSettings(**settings))
        super().__init__(num_envs, self.grids.spaces(), METADATA, render_mode)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        self.grids.restart(self.to_reset(seed, options)[0])
        return self.grids.observe(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        rewards, ended, won = self.grids.step(actions)
        # The games in progress are not won, which counts if a time limit ends them.
        info: Info = {"win": np.zeros_like(ended), "_win": ~ended}
        if ended.any():
            info |= self.final_info(ended, self.grids.observe()[ended], win=won)
            self.grids.restart(ended)
        return self.grids.observe(), rewards, ended, np.zeros_like(ended), info

    def render(self) -> tuple[Array, ...] | None:
        if not self.render_mode:
            return None
        return tuple(_render_frame(self.grids, index) for index in range(self.num_envs))

    def snapshot(self) -> Array:
        return self.grids.snapshot()

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Array:
        self.grids.restore(snapshots, indices)
        return self.grids.observe()
