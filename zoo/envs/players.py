"""The players of a PettingZoo game, who have equal spaces so that one policy can play any."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import wraps
from typing import Any

import gymnasium
from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper

from zoo.envs.checked import has_snapshots
from zoo.envs.contract import as_reward, converter
from zoo.envs.frames import Spaces
from zoo.envs.masking import MaskReader, mask_method
from zoo.envs.wrappers import MASKS_DO_NOT_FIT, WrapperSpec
from zoo.errors import ZooError
from zoo.protocols.masks import MASKED, option_counts

PER_PLAYER = ObservationWrapper, ActionWrapper, RewardWrapper


class GameTally:
    """Sums each player's rewards as a game gives them, whatever wraps it afterwards."""

    def __init__(self, game: Any) -> None:
        self.rewards: dict[Any, float] = {}
        self._game, self._step, self._reset = game, game.step, game.reset
        game.step, game.reset = self.step, wraps(game.reset)(lambda *a, **k: self.reset(*a, **k))

    def reset(self, *arguments: Any, **named: Any) -> Any:
        self.rewards.clear()
        return self._reset(*arguments, **named)

    def step(self, action: Any) -> Any:
        result = self._step(action)
        for name, reward in (self._game.rewards if result is None else result[1]).items():
            self.rewards[name] = self.rewards.get(name, 0.0) + as_reward(reward)
        return result


class Players:
    """Converts what passes between the game and any one player.

    PettingZoo's wrappers go around the game. Gymnasium's apply to each player, if they only map
    an observation, an action or a reward.
    """

    def __init__(self, name: str, game: Any, wrappers: Sequence[WrapperSpec]) -> None:
        from pettingzoo import AECEnv, ParallelEnv  # slow to import, and most envs are not games

        around_game = [spec for spec in wrappers if not spec.is_a(gymnasium.Wrapper)]
        self._tally = GameTally(game) if around_game else None
        for spec in around_game:
            game = spec.apply(game, name)
        if not isinstance(game, AECEnv | ParallelEnv) or not game.possible_agents:
            raise ZooError(f"'{name}' has to be a PettingZoo ParallelEnv or AECEnv, with players.")
        self.env_name, self.game, self.names = name, game, list(game.possible_agents)
        self.takes_turns, self.has_snapshots = isinstance(game, AECEnv), has_snapshots(game)

        env: Any = Spaces(self._space(game.observation_space), self._space(game.action_space))
        self._convert = converter(env.observation_space)
        self._wrappers: list[Any] = []
        for spec in (spec for spec in wrappers if spec.is_a(gymnasium.Wrapper)):
            if not any(spec.is_a(kind) and spec.target.step is kind.step for kind in PER_PLAYER):  # type: ignore[attr-defined]
                raise ZooError(
                    f"{spec.name} steps its env itself, so it cannot wrap each player of {name}. "
                    "Use a PettingZoo wrapper, or one that maps observations, actions or rewards."
                )
            self._wrappers.append(env := spec.apply(env, name))
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.masks: MaskReader | None = None

    def _space(self, space_of: Any) -> gymnasium.Space[Any]:
        first, *others = self.names
        for other in others:
            if space_of(other) != space_of(first):
                raise ZooError(
                    f"One policy has to play any player of '{self.env_name}', and their spaces "
                    f"differ: {first} has {space_of(first)}, and {other} has {space_of(other)}. "
                    "Pad them to one size, as SuperSuit's pad_observations_v0 and "
                    "pad_action_space_v0 do."
                )
        space: gymnasium.Space[Any] = space_of(first)
        return space

    def find_masks(self, wanted: bool | None) -> None:
        """Set `masks`. If `wanted` is None, a reset shows whether the game has any."""
        if wanted is False or (wanted is None and not option_counts(self.action_space)):
            return
        reader = MaskReader(self.env_name, self.action_space, mask_method(self.game))
        if wanted or reader.find(*self._first_turn()) is not None:
            self.masks = reader
        if self.masks and any(isinstance(wrapper, ActionWrapper) for wrapper in self._wrappers):
            raise ZooError(f"The masks of {self.env_name} {MASKS_DO_NOT_FIT}")

    def _first_turn(self) -> tuple[Any, Mapping[str, Any], object]:
        game, result = self.game, self.game.reset()
        if self.takes_turns:
            player = game.agent_selection
            return game.observe(player), game.infos.get(player) or {}, player
        match result:
            case (Mapping() as observations, infos) if observations:
                player = next(iter(observations))
                return observations[player], (infos or {}).get(player) or {}, player
        return None, {}, None  # the first real reset says what is wrong

    def metadata(self, **more: Any) -> dict[str, Any]:
        declared = {"render_modes": [], **getattr(self.game, "metadata", {})}
        declared.pop("players", None)
        return declared | {MASKED: self.masks is not None} | more

    @property
    def changes_rewards(self) -> bool:
        return bool(self._tally) or any(isinstance(each, RewardWrapper) for each in self._wrappers)

    def own_rewards(self, names: Sequence[Any], given: Sequence[float]) -> Sequence[float]:
        """Return these players' rewards in the last step, from beneath PettingZoo's wrappers."""
        return [self._tally.rewards.pop(name, 0.0) for name in names] if self._tally else given

    def observation(self, value: Any) -> Any:
        value = self._convert(value)
        for wrapper in self._wrappers:
            if isinstance(wrapper, ObservationWrapper):
                value = wrapper.observation(value)
        return value

    def action(self, value: Any) -> Any:
        value = deepcopy(value)
        for wrapper in reversed(self._wrappers):
            if isinstance(wrapper, ActionWrapper):
                value = wrapper.action(value)
        return value

    def reward(self, value: float) -> float:
        for wrapper in self._wrappers:
            if isinstance(wrapper, RewardWrapper):
                value = float(wrapper.reward(value))
        return value
