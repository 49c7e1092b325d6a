"""What stands in for the env when an agent learns from a dataset alone."""

from copy import deepcopy
from typing import Any

import gymnasium
from gymnasium import Space

from zoo.envs.recipe import Recipe
from zoo.errors import ZooError


class Absent(gymnasium.Env[Any, Any]):
    """It has the spaces, and cannot be played."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self.observation_space, self.action_space = observations, actions
        self._blank = deepcopy(observations).sample()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._blank, {}

    def step(self, action: Any) -> Any:
        raise ZooError("An offline agent has no env to step. It learns from `setup.data`.")

    def snapshot(self) -> None:
        return None

    def restore(self, snapshot: None) -> Any:
        return self._blank


class StandIn:
    """Its factory, which takes every setting, those of zoo's wrappers too, and ignores them."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self._spaces = observations, actions

    def __call__(
        self,
        time_limit: int = 0,
        frame_stack: int = 1,
        opponent: Any = None,
        recorded_wrappers: Any = None,
        **settings: Any,
    ) -> Absent:
        return Absent(*self._spaces)


def is_absent(recipe: Recipe) -> bool:
    return isinstance(recipe.factory, StandIn)
