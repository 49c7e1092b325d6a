"""A batch of one as a Gymnasium env, for users, windows and checks."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from zoo.envs import infos
from zoo.envs.checks.boundary import Checked
from zoo.envs.wrappers.frame_stack import FrameStack
from zoo.protocols.capabilities import (
    ACTIVE,
    GAME_OVER,
    TEAM,
    Keyboard,
    VectorSnapshots,
)
from zoo.protocols.masks import ACTION_MASK, MASKED
from zoo.spaces import select, stack

Info = dict[str, Any]
REWARDS, TERMINATED = "rewards", "terminations"  # in the info of `OneTeam`, by player


class OneEnv(gymnasium.Env[Any, Any]):
    """The attributes of `env`, which is the batch's single env or its game, show through."""

    def __init__(self, batch: Any, env: Any) -> None:
        self._batch, self.env = batch, env
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space
        self.metadata = {k: v for k, v in batch.metadata.items() if k != "autoreset_mode"}
        self.render_mode, self._masks = batch.render_mode, np.ones(0)
        self.snapshot: Any = None
        self.restore: Any = None
        if isinstance(batch, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore
        if batch.metadata.get(MASKED):
            self.action_masks = self._action_masks
        if isinstance(batch, FrameStack):  # for those who have to take its stacks apart
            self.frame_space, self.stack_size = batch.env.single_observation_space, batch.count
        game = getattr(env, "game", None)
        if isinstance(env, Checked):
            self.spec = env.spec
        elif TEAM not in batch.metadata:
            if isinstance(game, Keyboard):
                self.controls, self.action_for_keys = game.controls, game.action_for_keys
            self.mirror = mirror = getattr(game, "mirror", None)
            if mirror and (reflect := getattr(mirror, "snapshot", None)):
                self.mirror = replace(mirror, snapshot=lambda each: _mirrored(each, reflect))

    @property
    def unwrapped(self) -> gymnasium.Env[Any, Any]:
        return self.env.unwrapped if isinstance(self.env, Checked) else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        observations, info = self._batch.reset(seed=seed, options=options)
        return self._one(observations), self._info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        observations, rewards, *flags, info = self._batch.step(stack(self.action_space, [action]))
        terminated, truncated = (bool(each[0]) for each in flags)
        if terminated or truncated:
            observation, info = info["final_obs"][0], info.get("final_info", {})
        else:
            observation = self._one(observations)
        return observation, float(rewards[0]), terminated, truncated, self._info(info)

    def _one(self, observations: Any) -> Any:
        return select(observations, 0)

    def _info(self, info: Info) -> Info:
        self._masks = info.get(ACTION_MASK, self._masks)
        return infos.only_row({key: value for key, value in info.items() if key != ACTIVE})

    def _action_masks(self) -> NDArray[np.bool_]:
        return np.array(self._masks if TEAM in self.metadata else self._masks[0], bool)

    def render(self) -> Any:
        frames = self.env.render()
        return frames[0] if isinstance(self.env, VectorEnv) and frames is not None else frames

    def close(self) -> None:
        self._batch.close()

    def _snapshot(self) -> Any:
        return {"env": self._batch.snapshot()[0], "masks": self._masks.copy()}

    def _restore(self, snapshot: Any) -> Any:
        self._masks = snapshot["masks"].copy()
        return self._one(self._batch.restore([snapshot["env"]]))


class OneTeam(OneEnv):
    """One game with a row for each player. Its reward is their mean, and its info has the rest."""

    def __init__(self, batch: Any, env: Any) -> None:
        super().__init__(batch, env)
        self.observation_space, self.action_space = batch.observation_space, batch.action_space

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        observations, rewards, terminated, truncated, info = self._batch.step(action)
        is_over, result = bool(info[GAME_OVER][0]), self._info(info)
        result |= {REWARDS: rewards, TERMINATED: terminated, "truncations": truncated}
        result |= self._batch.scores(0)
        is_cut = is_over and bool(truncated.any())
        return observations, float(rewards.mean()), is_over and not is_cut, is_cut, result

    def _one(self, observations: Any) -> Any:
        return observations

    def _info(self, info: Info) -> Info:
        self._masks = info.get(ACTION_MASK, self._masks)
        return {key: info[key] for key in (ACTIVE, ACTION_MASK) if key in info}


def _mirrored(snapshot: Any, reflect: Any) -> Any:
    """Reflect the game in a snapshot. With no position, the driver looks at the game anew."""
    driver = snapshot["env"]["driver"]
    driver = driver | {"game": reflect(driver["game"]), "position": None}
    return snapshot | {"env": snapshot["env"] | {"driver": driver}}
