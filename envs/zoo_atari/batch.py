"""The same games on ale-py's threaded vector env."""

import os
from typing import Any

import numpy as np
from ale_py import Action, AtariVectorEnv
from gymnasium.vector import AutoresetMode

import zoo
from zoo_atari.env import Array, Info, metadata_of
from zoo_atari.settings import AtariSettings

NO_LIMIT = 2**31 - 1


def _threads(envs: int) -> int:
    """It heeds OMP_NUM_THREADS, by which sweeps and batch systems share cores. 0 takes them all."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), envs) if limit.isdecimal() else 0


class AtariBatch(zoo.BatchedEnv):
    """The emulators run on all cores. They can neither draw nor go back in time."""

    Settings = AtariSettings

    def __init__(
        self, game: str, num_envs: int, render_mode: str | None = None, **settings: Any
    ) -> None:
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
        spaces = env.single_observation_space, env.single_action_space
        super().__init__(num_envs, spaces, metadata_of(given), render_mode)
        self._scores, self._lives = np.zeros(num_envs), np.zeros(num_envs, np.int64)
        self._all, self._new_lives = np.ones((2, num_envs), bool)
        actions = env.ale.get_action_set()
        self._fire = (
            actions.index(Action.FIRE) if given.auto_fire and Action.FIRE in actions else None
        )

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        which, seeds = self.to_reset(seed, options)
        known = [seeds[i] % 2**31 if i in seeds else -1 for i in np.flatnonzero(which).tolist()]
        observations, info = self._env.reset(seed=np.array(known), options={"reset_mask": which})
        self._scores[which], self._new_lives[which] = 0, True
        return observations, self._info(info["lives"], ~self._all)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        actions = np.asarray(actions, np.int64)
        if not self.action_space.contains(actions):
            raise zoo.ZooError(f"The actions have to lie in {self.action_space}: {actions} do not.")
        if self._fire is not None:
            actions = np.where(self._new_lives, self._fire, actions)
        observations, raw, terminated, truncated, theirs = self._env.step(actions)
        self._scores += raw
        ended, finished = terminated | truncated, {}
        if ended.any():
            last = theirs["final_obs"][ended]
            finished = self.final_info(ended, last, raw_return=self._scores.copy())
            self._scores[ended] = 0
        self._new_lives = (theirs["lives"] < self._lives) | ended
        info = self._info(theirs["lives"], self._new_lives & ~ended)
        rewards = (raw.clip(-1, 1) if self.settings.clip_rewards else raw).astype(np.float64)
        return observations, rewards, terminated, truncated, info | finished

    def render(self) -> None:
        if self.render_mode:
            raise zoo.ZooError("ale-py's vector env cannot draw. Add snapshots=True.")

    def _info(self, lives: Array, life_lost: Array) -> Info:
        self._lives = lives.astype(np.int64)
        info = {
            "lives": self._lives,
            "life_lost": life_lost & self.settings.life_ends_episode,
            "raw_return": self._scores.copy(),
        }
        return info | {f"_{name}": self._all for name in info}
