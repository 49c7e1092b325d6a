"""An Atari game on one emulator, with rendering and snapshots.

It plays whole games. A lost life is reported in `info`, and zoo's training ends an episode there.
"""

from collections.abc import Sequence
from typing import Any

import cv2
import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from gymnasium import spaces
from numpy.typing import NDArray

import zoo
from zoo_atari import keys
from zoo_atari.settings import AtariSettings

Array = NDArray[Any]
Info = dict[str, Any]

FRAMES_PER_SECOND = 60
ASPECT_RATIO = 4 / 3  # of a television, as the console's pixels are not square


def metadata_of(settings: AtariSettings) -> Info:
    return {
        "render_modes": ["rgb_array"],
        "render_fps": FRAMES_PER_SECOND / settings.frame_skip,
        "frame_stack": settings.frame_stack,
        "auto_fire": bool(settings.auto_fire),
    }


class Atari(gymnasium.Env[Array, Any]):
    """One Atari 2600 game, with the preprocessing that the settings choose."""

    Settings = AtariSettings
    controls = keys.CONTROLS

    def __init__(self, game: str, render_mode: str | None = None, **settings: Any) -> None:
        self.game_name, self.render_mode = game, render_mode
        self.settings = config = AtariSettings(**settings)
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale = ale = ALEInterface()
        # ALE's snapshots omit the held action, so this class implements sticky actions itself.
        ale.setFloat("repeat_action_probability", 0)
        ale.loadROM(str(roms.get_rom_path(game)))
        self._power_on_state = ale.cloneState()
        self._actions = (
            ale.getLegalActionSet() if config.full_actions else ale.getMinimalActionSet()
        )
        self._names = [action.name.lower() for action in self._actions]
        self.observation_space = config.observation_space()
        self.action_space = spaces.Discrete(len(self._actions))
        self.metadata = metadata_of(config) | {
            "action_names": list(map(keys.label, self._names)),
            "unchecked_snapshots": True,  # ALE copies as many bytes as a state tells it to
        }
        self._frames = np.zeros(self.observation_space.shape, np.uint8)
        self._held_action, self._steps, self._score = Action.NOOP, 0, 0
        self._previous_screen: Array | None = None  # the frame before the last, in RGB
        self._is_new_life = True
        self._restored = False  # after a restore, ALE's screen is stale until the next step
        self._restored_screen: Array | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        if seed is not None:  # some games carry state over from earlier episodes
            self._ale.restoreState(self._power_on_state)
        self._ale.reset_game()
        for _ in range(self.np_random.integers(self.settings.noops + 1)):
            self._ale.act(Action.NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        self._held_action, self._steps, self._score, self._previous_screen = Action.NOOP, 0, 0, None
        self._frames[:], self._is_new_life = 0, True
        return self._push_frame(self._screen()), self._info(False)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        if not 0 <= action < len(self._actions):
            raise zoo.ZooError(f"The action must be 0 to {len(self._actions) - 1}, not {action}.")
        ale, settings = self._ale, self.settings
        lives, reward, previous = ale.lives(), 0, None
        if settings.auto_fire and self._is_new_life and Action.FIRE in self._actions:
            action = self._actions.index(Action.FIRE)
        for frames_left in reversed(range(settings.frame_skip)):
            if not (settings.sticky and self.np_random.random() < settings.sticky):
                self._held_action = self._actions[action]
            reward += ale.act(self._held_action)
            if over := ale.game_over():
                break
            if frames_left == 1:
                previous = self._screen() if settings.max_pool else None
                self._previous_screen = ale.getScreenRGB() if self.render_mode else None
        screen = self._screen() if previous is None else np.maximum(previous, self._screen())
        self._steps, self._score = self._steps + 1, self._score + reward
        truncated = not over and 0 < settings.time_limit <= self._steps
        self._is_new_life = ale.lives() < lives
        info = self._info(self._is_new_life and not (over or truncated))
        clipped = min(max(reward, -1), 1) if settings.clip_rewards else reward
        return self._push_frame(screen), float(clipped), over, truncated, info

    def _screen(self) -> Array:
        return self._ale.getScreenGrayscale() if self.settings.grey else self._ale.getScreenRGB()

    def _push_frame(self, screen: Array) -> Array:
        self._restored = False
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
        if not self.render_mode:
            return None
        screen = self._colour_screen()
        size = round(2 * len(screen) * ASPECT_RATIO), 2 * len(screen)
        return cv2.resize(screen, size, interpolation=cv2.INTER_NEAREST)

    def _colour_screen(self) -> Array:
        if not self._restored:
            return self._blended_screen()
        if self._restored_screen is None:
            self._restored_screen = self._redrawn_screen()
        return self._restored_screen.copy()

    def _blended_screen(self) -> Array:
        """Return the last two frames blended, which hides flicker as a television did."""
        screen: Array = self._ale.getScreenRGB()
        if self._previous_screen is not None:
            brighter = self._previous_screen.sum(2) > screen.sum(2)
            screen[brighter] = self._previous_screen[brighter]
        return screen

    def _redrawn_screen(self) -> Array:
        """Redraw a snapshot that has no screen. ALE draws only as it runs, so step and undo it."""
        ale = self._ale
        if ale.game_over():  # ALE cannot step, so show the last observation
            height, width, _ = ale.getScreenRGB().shape
            frame = cv2.resize(self._frames[-1], (width, height))
            return np.dstack([frame] * 3) if self.settings.grey else np.asarray(frame)
        state = ale.cloneState()
        ale.act(self._held_action)
        screen: Array = ale.getScreenRGB()
        ale.restoreState(state)
        return screen

    def snapshot(self) -> Any:
        """Return the state. Only a rendering env adds its screen, which is many times larger."""
        screen = {"screen": self._colour_screen()} if self.render_mode else {}
        return screen | {
            "emulator": np.frombuffer(self._ale.cloneState().serialize(), np.uint8),
            "rng": self.np_random.bit_generator.state,
            "held": self._held_action.value,
            "new_life": self._is_new_life,
            "steps": self._steps,
            "score": self._score,
            "frames": self._frames.copy(),
        }

    def restore(self, snapshot: Any) -> Any:
        try:
            self._ale.restoreState(ALEState(snapshot["emulator"].tobytes()))
        except SystemError as error:  # ALE's C++ errors reach Python as SystemError
            raise zoo.ZooError(
                f"This ale-py cannot read that as a snapshot of {self.game_name}. Get a fresh "
                "copy of the file, or install the version of ale-py that wrote it."
            ) from error
        self.np_random.bit_generator.state = snapshot["rng"]
        self._held_action = Action(snapshot["held"])
        self._is_new_life = snapshot.get("new_life", False)  # release 0.1.0 did not store it
        self._steps, self._score = snapshot["steps"], snapshot["score"]
        self._frames[:] = snapshot["frames"]
        self._restored, self._previous_screen = True, None
        self._restored_screen = np.array(snapshot["screen"]) if "screen" in snapshot else None
        return self._frames.copy()

    def action_for_keys(self, pressed: Sequence[str]) -> int:
        if self.game_name == "pong":
            pressed = [keys.PONG_MOVES.get(keys.UP_DOWN.get(key, ""), key) for key in pressed]
        return keys.action_for(pressed, self._names)
