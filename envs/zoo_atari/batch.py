"""The same games on ale-py's threaded vector env."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py import AtariVectorEnv
from gymnasium.vector import AutoresetMode, VectorEnv

import zoo
from zoo_atari.env import Array, Info, metadata_of
from zoo_atari.settings import AtariSettings

NO_LIMIT = 2**31 - 1


def _threads(envs: int) -> int:
    """It heeds OMP_NUM_THREADS, by which sweeps and batch systems share cores. 0 takes them all."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), envs) if limit.isdecimal() else 0


class AtariBatch(VectorEnv[Array, Array, Array]):
    """The emulators run on all cores. They can neither draw nor go back in time."""

    Settings = AtariSettings

    def __init__(
        self, game: str, num_envs: int, render_mode: str | None = None, **settings: Any
    ) -> None:
        if render_mode:
            raise zoo.ZooError("ale-py's vector env cannot draw. Add snapshots=True.")
        self.settings = given = AtariSettings(**settings)
        # Its own `episodic_life` would restart the whole game at each lost life.
        self._env = env = AtariVectorEnv(
            game,
            num_envs,
            autoreset_mode=AutoresetMode.SAME_STEP,
            max_num_frames_per_episode=given.time_limit * given.frame_skip or NO_LIMIT,
            repeat_action_probability=given.sticky,
            full_action_space=given.full_actions,
            img_height=given.size,
            img_width=given.size,
            grayscale=given.grey,
            stack_num=given.frame_stack,
            frameskip=given.frame_skip,
            maxpool=given.max_pool,
            noop_max=given.noops + 1,  # it draws from below this
            reward_clipping=False,
            use_fire_reset=False,
            num_threads=_threads(num_envs),
        )
        self.num_envs = num_envs
        self.single_observation_space = env.single_observation_space
        self.single_action_space = env.single_action_space
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.metadata = metadata_of(given) | {"autoreset_mode": AutoresetMode.SAME_STEP}
        self._scores, self._lives = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self._all = np.ones(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Array, Info]:
        which = np.asarray((options or {}).get("reset_mask", self._all), bool)
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int | np.integer) else seed
        known = [-1 if s is None else s % 2**31 for s in seeds or [None] * self.num_envs]
        observations, info = self._env.reset(
            seed=np.array(known)[which], options={"reset_mask": which}
        )
        self._scores[which] = 0
        return observations, self._info(info["lives"], ~self._all)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        actions = np.asarray(actions, np.int64)
        if not self.action_space.contains(actions):
            raise zoo.ZooError(f"The actions have to lie in {self.action_space}: {actions} do not.")
        observations, raw, terminated, truncated, theirs = self._env.step(actions)
        self._scores += raw
        ended, finished = terminated | truncated, {}
        if ended.any():
            final = np.empty(self.num_envs, object)
            for index in np.flatnonzero(ended):
                final[index] = theirs["final_obs"][index]
            results = {"raw_return": self._scores.copy(), "_raw_return": ended}
            finished = {"final_obs": final, "final_info": results}
            finished |= {"_final_obs": ended, "_final_info": ended}
            self._scores[ended] = 0
        info = self._info(theirs["lives"], (theirs["lives"] < self._lives) & ~ended)
        rewards = (raw.clip(-1, 1) if self.settings.clip_rewards else raw).astype(np.float64)
        return observations, rewards, terminated, truncated, info | finished

    def _info(self, lives: Array, life_lost: Array) -> Info:
        self._lives = lives.astype(np.int64)
        info = {
            "lives": self._lives,
            "life_lost": life_lost & self.settings.life_ends_episode,
            "raw_return": self._scores.copy(),
        }
        return info | {f"_{name}": self._all for name in info}
