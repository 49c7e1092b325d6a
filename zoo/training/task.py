"""The facts about a task that choose its fallback preset, and that scale a preset's settings."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Any

from gymnasium import spaces

from zoo.envs.changes import has_method
from zoo.envs.checks.masks import legal_action
from zoo.envs.description import EnvDescription
from zoo.plugins.catalog import Trait
from zoo.spaces import family, is_convolved, leaves, random_actions

LARGE, HUGE = 8, 64  # numbers in an observation
GOAL_KEYS = {"achieved_goal", "desired_goal"}
TRIED_STEPS, TRIED_EPISODES = 10_000, 5  # the most that random play takes to find a horizon


@dataclass
class Task:
    description: EnvDescription | None
    """None for a run that has only data."""
    player: Any
    """It has one player's `observation_space` and `action_space`."""
    env: Any

    def traits(self, agent_settings: Mapping[str, Any]) -> list[Trait]:
        """Return what may select a more specific fallback preset, the weightiest first."""
        env = self.description
        is_single_step = str(agent_settings.get("n_steps", 1)) == "1"
        traits: list[Trait] = ["goal"] if is_single_step and self._has_goals else []
        if family(self.player.observation_space, self.player.action_space) == "image":
            return traits  # images need their own settings most of all
        if env and env.two_player:
            traits.append("turn-based" if env.takes_turns else "contest")
        elif env and env.game:
            traits.append("team")
        if agent_settings.get("recurrent"):
            traits.append("recurrent")
        if any(is_convolved(leaf) for leaf, _ in leaves(self.player.observation_space)):
            traits.append("board")
        if self.size("observations") >= HUGE:
            traits.append("huge")
        if self.size("observations") >= LARGE:
            traits.append("large")
        return traits

    @property
    def _has_goals(self) -> bool:
        env, space = self.description, self.player.observation_space
        if not env or env.game or env.wrapping.frame_stack > 1:
            return False
        if not (isinstance(space, spaces.Dict) and set(space.keys()) >= GOAL_KEYS):
            return False
        forms = {(type(space[key]), space[key].shape) for key in GOAL_KEYS}
        are_alike = len(forms) == 1 and space["desired_goal"].shape is not None
        return are_alike and has_method("compute_reward", self.env)

    def size(self, name: str) -> int:
        """Return the horizon, or how many numbers there are in observations or in actions."""
        if name == "horizon":
            return self._horizon
        space = self.player.action_space if name == "actions" else self.player.observation_space
        return sum(math.prod(leaf.shape or ()) for leaf, _ in leaves(space))

    @cached_property
    def _horizon(self) -> int:
        """The time limit, or else the longest episode of some random play."""
        if self.description is None:
            return TRIED_STEPS
        if self.description.time_limit:
            return self.description.time_limit
        lengths = [0]
        with suppress(Exception):  # the checks and the run report an env's faults
            self.env.reset(seed=0)
            for action in islice(cycle(random_actions(self.env.action_space, 101)), TRIED_STEPS):
                lengths[-1] += 1
                if any(self.env.step(legal_action(self.env, action))[2:4]):
                    if len(lengths) == TRIED_EPISODES:
                        break
                    lengths.append(0)
                    self.env.reset()
        return max(*lengths, 1)
