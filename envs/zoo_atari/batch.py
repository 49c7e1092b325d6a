"""Atari games on ale-py's threaded vector env."""

from typing import Any

import numpy as np
from ale_py import Action, AtariVectorEnv
from gymnasium.vector import AutoresetMode

import zoo
from zoo_atari.env import Array, Info, metadata_of
from zoo_atari.settings import AtariSettings

NO_LIMIT = 2**31 - 1


class AtariBatch(zoo.BatchedEnv):
    """Runs the emulators on all cores. It supports neither rendering nor snapshots."""

    Settings = AtariSettings

    def __init__(
        self, game: str, num_envs: int, render_mode: str | None = None, **settings: Any
    ) -> None:
        self.settings = config = AtariSettings(**settings)
        # ale-py's `episodic_life` is left off, as it restarts the whole game at each lost life.
        self._env = env = AtariVectorEnv(
            game,
            num_envs,
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=config.time_limit * config.frame_skip or NO_LIMIT,
            repeat_action_probability=config.sticky,
            full_action_space=config.full_actions,
            img_height=config.size,
            img_width=config.size,
            grayscale=config.grey,
            stack_num=config.frame_stack,
            frameskip=config.frame_skip,
            maxpool=config.max_pool,
            noop_max=config.noops + 1,  # ale-py's bound is exclusive
            reward_clipping=False,
            use_fire_reset=False,
            num_threads=min(zoo.parallel.limit(), num_envs),
        )
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(num_envs, spaces, metadata_of(config), render_mode)
        self._scores, self._lives = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self._all, self._new_lives = np.ones((2, num_envs), bool)
        actions = env.ale.get_action_set()
        self._fire = (
            actions.index(Action.FIRE) if config.auto_fire and Action.FIRE in actions else None
        )

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        mask, seeds = self.to_reset(seed, options)
        ale_seeds = [seeds[i] % 2**31 if i in seeds else -1 for i in np.flatnonzero(mask).tolist()]
        observations, info = self._env.reset(seed=np.array(ale_seeds), options={"reset_mask": mask})
        self._scores[mask], self._new_lives[mask] = 0, True
        return observations, self._info(info["lives"], ~self._all)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        actions = np.asarray(actions, np.int64)
        if not self.action_space.contains(actions):
            raise zoo.ZooError(f"The actions {actions} are outside {self.action_space}.")
        if self._fire is not None:
            actions = np.where(self._new_lives, self._fire, actions)
        observations, raw_rewards, terminated, truncated, ale_info = self._env.step(actions)
        self._scores += raw_rewards
        ended, final_info = terminated | truncated, {}
        if ended.any():
            last = ale_info["final_obs"][ended]
            final_info = self.final_info(ended, last, raw_return=self._scores.copy())
            self._scores[ended] = 0
        self._new_lives = (ale_info["lives"] < self._lives) | ended
        info = self._info(ale_info["lives"], self._new_lives & ~ended)
        rewards = raw_rewards.clip(-1, 1) if self.settings.clip_rewards else raw_rewards
        return observations, rewards.astype(np.float64), terminated, truncated, info | final_info

    def render(self) -> None:
        if self.render_mode:
            raise zoo.ZooError("ale-py's vector env cannot render. Add snapshots=True.")

    def _info(self, lives: Array, life_lost: Array) -> Info:
        self._lives = lives.astype(np.int64)
        info = {
            "lives": self._lives,
            "life_lost": life_lost & self.settings.life_ends_episode,
            "raw_return": self._scores.copy(),
        }
        return info | {f"_{name}": self._all for name in info}
