"""An Atari game on one emulator, which draws and has snapshots, and on ale-py's threaded batch.

Both play whole games. A lost life is reported in `info`, and zoo's training ends an episode there.
"""

import os
from collections.abc import Sequence
from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, ALEState, AtariVectorEnv, LoggerMode, roms
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray

import zoo
from zoo_atari import keys
from zoo_atari.settings import AtariSettings

Array = NDArray[Any]
Info = dict[str, Any]

FRAMES_PER_SECOND = 60
NO_LIMIT = 2**31 - 1
TELEVISION = 4 / 3  # the screen's width over its height, as the console's pixels are not square


def _threads(envs: int) -> int:
    """It heeds OMP_NUM_THREADS, by which sweeps and batch systems share cores. 0 takes them all."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), envs) if limit.isdecimal() else 0


def _metadata(settings: AtariSettings) -> Info:
    return {
        "render_modes": ["rgb_array"],
        "render_fps": FRAMES_PER_SECOND / settings.frame_skip,
        "frame_stack": settings.frame_stack,
    }


class Atari(gymnasium.Env[Array, Any]):
    """A game of the Atari 2600, under the protocol that the settings give."""

    Settings = AtariSettings
    controls = keys.CONTROLS

    def __init__(self, game: str, render_mode: str | None = None, **settings: Any) -> None:
        self.game_name, self.render_mode = game, render_mode
        self.settings = given = AtariSettings(**settings)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ale = ALEInterface()
        # The action that ALE holds on to is in none of its snapshots, so stickiness is ours.
        ale.setFloat("repeat_action_probability", 0)
        ale.loadROM(str(roms.get_rom_path(game)))
        self._switched_on = ale.cloneState()
        self._actions = ale.getLegalActionSet() if given.full_actions else ale.getMinimalActionSet()
        self._names = [action.name.lower() for action in self._actions]
        self.observation_space = given.observation_space()
        self.action_space = spaces.Discrete(len(self._actions))
        self.metadata = _metadata(given) | {"action_names": list(map(keys.label, self._names))}
        self._frames = np.zeros(self.observation_space.shape, np.uint8)
        self._held, self._steps, self._score = Action.NOOP, 0, 0
        self._earlier: Array | None = None  # the colours of the frame before the last

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        if seed is not None:  # some games remember the ones before
            self._ale.restoreState(self._switched_on)
        self._ale.reset_game()
        for _ in range(self.np_random.integers(self.settings.noops + 1)):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        self._held, self._steps, self._score, self._earlier = Action.NOOP, 0, 0, None
        self._frames[:] = 0
        return self._show(self._screen()), self._info(False)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        if not 0 <= action < len(self._actions):
            raise zoo.ZooError(f"The actions are 0 to {len(self._actions) - 1}, and not {action}.")
        ale, settings = self._ale, self.settings
        lives, reward, earlier = ale.lives(), 0, None
        for frames_left in reversed(range(settings.frame_skip)):
            if not (settings.sticky and self.np_random.random() < settings.sticky):
                self._held = self._actions[action]
            reward += ale.act(self._held)
            if over := ale.game_over():
                break
            if frames_left == 1:
                earlier = self._screen() if settings.max_pool else None
                self._earlier = ale.getScreenRGB() if self.render_mode else None
        screen = self._screen() if earlier is None else np.maximum(earlier, self._screen())
        self._steps, self._score = self._steps + 1, self._score + reward
        truncated = not over and 0 < settings.time_limit <= self._steps
        info = self._info(ale.lives() < lives and not (over or truncated))
        clipped = min(max(reward, -1), 1) if settings.clip_rewards else reward
        return self._show(screen), float(clipped), over, truncated, info

    def _screen(self) -> Array:
        return self._ale.getScreenGrayscale() if self.settings.grey else self._ale.getScreenRGB()

    def _show(self, screen: Array) -> Array:
        self._frames[:-1] = self._frames[1:]
        self._frames[-1] = cv2.resize(screen, self._frames.shape[1:3], interpolation=cv2.INTER_AREA)
        return self._frames.copy()

    def _info(self, life_lost: bool) -> Info:
        return {
            "lives": self._ale.lives(),
            "life_lost": life_lost and self.settings.life_ends_episode,
            "raw_return": float(self._score),
        }

    def render(self) -> Any:
        """The last two frames as one, which is how a television hid the flicker."""
        if not self.render_mode:
            return None
        screen = self._ale.getScreenRGB()
        if self._earlier is not None:
            brighter = self._earlier.sum(2) > screen.sum(2)
            screen[brighter] = self._earlier[brighter]
        size = round(2 * len(screen) * TELEVISION), 2 * len(screen)
        return cv2.resize(screen, size, interpolation=cv2.INTER_NEAREST)

    def snapshot(self) -> Any:
        return {
            "emulator": np.frombuffer(self._ale.cloneState().serialize(), np.uint8),
            "rng": self.np_random.bit_generator.state,
            "held": self._held.value,
            "steps": self._steps,
            "score": self._score,
            "frames": self._frames.copy(),
        }

    def restore(self, snapshot: Any) -> Any:
        """The emulator draws again with the next step: until then `render` shows the old game."""
        self._ale.restoreState(ALEState(snapshot["emulator"].tobytes()))
        self.np_random.bit_generator.state = snapshot["rng"]
        self._held = Action(snapshot["held"])
        self._steps, self._score = snapshot["steps"], snapshot["score"]
        self._frames[:] = snapshot["frames"]
        return self._frames.copy()

    def action_for_keys(self, pressed: Sequence[str]) -> int:
        if self.game_name == "pong":
            pressed = [keys.TURNED.get(keys.UP_DOWN.get(key, ""), key) for key in pressed]
        return keys.action_for(pressed, self._names)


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
        self.metadata = _metadata(given) | {"autoreset_mode": AutoresetMode.SAME_STEP}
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
