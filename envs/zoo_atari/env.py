"""An Atari game on one emulator, which draws and has snapshots.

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
TELEVISION = 4 / 3  # the screen's width over its height, as the console's pixels are not square


def metadata_of(settings: AtariSettings) -> Info:
    return {
        "render_modes": ["rgb_array"],
        "render_fps": FRAMES_PER_SECOND / settings.frame_skip,
        "frame_stack": settings.frame_stack,
        "auto_fire": bool(settings.auto_fire),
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
        self.metadata = metadata_of(given) | {
            "action_names": list(map(keys.label, self._names)),
            "unchecked_snapshots": True,  # ALE copies as many bytes as a state tells it to
        }
        self._frames = np.zeros(self.observation_space.shape, np.uint8)
        self._held, self._steps, self._score = Action.NOOP, 0, 0
        self._earlier: Array | None = None  # the colours of the frame before the last
        self._is_new_life = True
        self._restored = False  # if so, ALE's screen is still that of the game before
        self._restored_screen: Array | None = None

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
        self._frames[:], self._is_new_life = 0, True
        return self._show(self._screen()), self._info(False)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        if not 0 <= action < len(self._actions):
            raise zoo.ZooError(f"The actions are 0 to {len(self._actions) - 1}, and not {action}.")
        ale, settings = self._ale, self.settings
        lives, reward, earlier = ale.lives(), 0, None
        if settings.auto_fire and self._is_new_life and Action.FIRE in self._actions:
            action = self._actions.index(Action.FIRE)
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
        self._is_new_life = ale.lives() < lives
        info = self._info(self._is_new_life and not (over or truncated))
        clipped = min(max(reward, -1), 1) if settings.clip_rewards else reward
        return self._show(screen), float(clipped), over, truncated, info

    def _screen(self) -> Array:
        return self._ale.getScreenGrayscale() if self.settings.grey else self._ale.getScreenRGB()

    def _show(self, screen: Array) -> Array:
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
        size = round(2 * len(screen) * TELEVISION), 2 * len(screen)
        return cv2.resize(screen, size, interpolation=cv2.INTER_NEAREST)

    def _colour_screen(self) -> Array:
        if not self._restored:
            return self._blended_screen()
        if self._restored_screen is None:
            self._restored_screen = self._redrawn_screen()
        return self._restored_screen.copy()

    def _blended_screen(self) -> Array:
        """The last two frames as one, which is how a television hid the flicker."""
        screen: Array = self._ale.getScreenRGB()
        if self._earlier is not None:
            brighter = self._earlier.sum(2) > screen.sum(2)
            screen[brighter] = self._earlier[brighter]
        return screen

    def _redrawn_screen(self) -> Array:
        """For a snapshot with no screen: ALE draws only as it runs, so run a frame and go back."""
        ale = self._ale
        if ale.game_over():  # it runs no further, which leaves the last observation to show
            height, width, _ = ale.getScreenRGB().shape
            frame = cv2.resize(self._frames[-1], (width, height))
            return np.dstack([frame] * 3) if self.settings.grey else np.asarray(frame)
        state = ale.cloneState()
        ale.act(self._held)
        screen: Array = ale.getScreenRGB()
        ale.restoreState(state)
        return screen

    def snapshot(self) -> Any:
        """Only an env that draws adds its screen, as that is many times the emulator's state."""
        screen = {"screen": self._colour_screen()} if self.render_mode else {}
        return screen | {
            "emulator": np.frombuffer(self._ale.cloneState().serialize(), np.uint8),
            "rng": self.np_random.bit_generator.state,
            "held": self._held.value,
            "new_life": self._is_new_life,
            "steps": self._steps,
            "score": self._score,
            "frames": self._frames.copy(),
        }

    def restore(self, snapshot: Any) -> Any:
        try:
            self._ale.restoreState(ALEState(snapshot["emulator"].tobytes()))
        except SystemError as error:  # which is how ALE's own reasons reach Python
            raise zoo.ZooError(
                f"That is no snapshot of {self.game_name} that this ale-py can read. Get a fresh "
                "copy, or the version that wrote it."
            ) from error
        self.np_random.bit_generator.state = snapshot["rng"]
        self._held, self._is_new_life = Action(snapshot["held"]), snapshot.get("new_life", False)
        self._steps, self._score = snapshot["steps"], snapshot["score"]
        self._frames[:] = snapshot["frames"]
        self._restored, self._earlier = True, None
        self._restored_screen = np.array(snapshot["screen"]) if "screen" in snapshot else None
        return self._frames.copy()

    def action_for_keys(self, pressed: Sequence[str]) -> int:
        if self.game_name == "pong":
            pressed = [keys.TURNED.get(keys.UP_DOWN.get(key, ""), key) for key in pressed]
        return keys.action_for(pressed, self._names)
