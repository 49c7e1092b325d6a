"""One player of a game, with its own wrappers, masks and stack of frames."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper, Space
from gymnasium.wrappers.utils import create_zero_array

from zoo.envs.checks.boundary import refuse_normalizer
from zoo.envs.checks.contract import converter
from zoo.envs.checks.masks import Info, MaskReader, mask_method
from zoo.envs.wrappers.attributes import can_save, load_attributes, saved_attributes
from zoo.envs.wrappers.frame_stack import Frames
from zoo.envs.wrappers.named import MASKS_DO_NOT_FIT, WrapperSpec
from zoo.errors import ZooError
from zoo.protocols.masks import option_counts
from zoo.spaces import stack
from zoo.state import State

MAPPINGS: tuple[Any, ...] = ObservationWrapper, ActionWrapper, RewardWrapper


class Turn(NamedTuple):
    """What a player learns when it is to move, or when its episode ends."""

    player: int
    observation: Any
    mask: Any  # None if the game gives none
    reward: float  # since its last turn
    terminated: bool = False
    truncated: bool = False


class _Base(gymnasium.Env[Any, Any]):
    """What a player's wrappers wrap. It is never stepped."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self.observation_space, self.action_space = observations, actions
        self.first: Any = None
        self.np_random = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        return self.first, {}


class Player:
    def __init__(
        self, env_name: str, game: Any, index: int, specs: Sequence[WrapperSpec], masks: bool
    ) -> None:
        """`specs` are Gymnasium's wrappers. With `masks`, it looks for the game's."""
        self.index, self.name, self._env_name = index, game.possible_agents[index], env_name
        self._base = env = _Base(game.observation_space(self.name), game.action_space(self.name))
        self._convert = converter(env.observation_space, f"the observation of {self.name!r}")
        self._wrappers: list[Any] = []
        for spec in specs:
            self._wrappers.append(env := spec.apply(env, env_name))
            refuse_normalizer(env_name, env)
            if not any(isinstance(env, kind) and type(env).step is kind.step for kind in MAPPINGS):
                raise ZooError(
                    f"{spec.name} steps its env itself, so it cannot wrap each player of "
                    f"{env_name}. Use a PettingZoo wrapper, or one that maps observations, "
                    "actions or rewards."
                )
        self._env, self.spaces = env, (env.observation_space, env.action_space)
        self._masks = None
        if masks and option_counts(self._base.action_space):
            self._masks = MaskReader(env_name, self._base.action_space, mask_method(game))
        self.changes_rewards = any(isinstance(each, RewardWrapper) for each in self._wrappers)
        self.can_save = all(map(can_save, self._wrappers))
        self.frames: Frames | None = None
        self.start(None)

    def start(self, seed: int | None) -> None:
        """Get ready for a new game."""
        if seed is not None:
            self._base.np_random = np.random.default_rng([3, seed, self.index])
        self.is_playing = False  # True from its first turn to its end
        self.unpaid, self._latest = 0.0, None

    def turn(
        self, seen: Any, info: Info, terminated: bool = False, truncated: bool = False
    ) -> Turn:
        """Take in what the game shows it. `seen` may be None at its end.

        What it earned before its first turn is paid with its first transition.
        """
        has_ended, reward = terminated or truncated, 0.0
        if seen is not None or not has_ended:
            self._latest = self._observation(self._convert(seen))
        elif self._latest is None:
            self._latest = self._observation(create_zero_array(self._base.observation_space))
        if self.is_playing or has_ended:
            reward, self.unpaid = self.unpaid, 0.0
            for wrapper in self._wrappers:
                if isinstance(wrapper, RewardWrapper):
                    reward = float(wrapper.reward(reward))
        self.is_playing, mask = not has_ended, self._mask(seen, info, has_ended)
        return Turn(self.index, self._latest, mask, reward, terminated, truncated)

    def _observation(self, value: Any) -> Any:
        if self.is_playing:
            for wrapper in self._wrappers:
                if isinstance(wrapper, ObservationWrapper):
                    value = wrapper.observation(value)
        else:
            self._base.first = value
            value, _ = self._env.reset()
        if not self.frames:
            return value
        batch = stack(self.spaces[0], [value])
        self.frames.push(batch)
        self.frames.restart([not self.is_playing], batch)
        return self.frames.observation(0)

    def _mask(self, seen: Any, info: Info, has_ended: bool) -> Any:
        if not self._masks or (found := self._masks.find(seen, info, self.name)) is None:
            return None
        if any(isinstance(wrapper, ActionWrapper) for wrapper in self._wrappers):
            raise ZooError(f"The masks of {self._env_name} {MASKS_DO_NOT_FIT}")
        return self._masks.last(found) if has_ended else self._masks.check(found)[0]

    def action(self, value: Any) -> Any:
        value = value if isinstance(value, np.generic) else deepcopy(value)
        for wrapper in reversed(self._wrappers):
            if isinstance(wrapper, ActionWrapper):
                value = wrapper.action(value)
        return value

    def state_dict(self) -> State:
        state: State = {"is_playing": self.is_playing, "unpaid": self.unpaid}
        state["latest"] = self._latest
        if self._wrappers:
            state["wrappers"] = list(map(saved_attributes, self._wrappers))
            state["rng"] = self._base.np_random.bit_generator.state
        return deepcopy(state) | {"frames": self.frames.of(0) if self.frames else None}

    def load_state_dict(self, state: State) -> None:
        self.is_playing, self.unpaid = state["is_playing"], state["unpaid"]
        self._latest = deepcopy(state["latest"])
        if "wrappers" in state:
            self._base.np_random.bit_generator.state = state["rng"]
            for wrapper, attributes in zip(self._wrappers, state["wrappers"], strict=True):
                load_attributes(wrapper, attributes)
        if self.frames:
            self.frames.set(0, state["frames"])
