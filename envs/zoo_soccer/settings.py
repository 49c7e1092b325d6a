"""The settings of soccer."""

from typing import Literal

from pydantic import Field

import zoo


class SoccerSettings(zoo.Settings):
    mode: Literal["match", "shooting", "defence"] = "match"
    """A game, or a drill in which the opponent stands still."""
    actions: Literal["continuous", "discrete"] = "continuous"
    """Two forces, a torque and a trigger, or one of twelve moves."""
    closeness_reward: float = 0.0
    """Shaping: what each step costs per unit of distance from the ball."""
    touch_reward: float = 0.0
    """Shaping: the reward for trapping the ball for the first time in a game."""
    direction_reward: float = 0.0
    """Shaping: the reward per unit that the ball moves towards the other goal."""
    time_limit: zoo.Count = Field(250, ge=0, lt=2**31)
    """Steps after which a game is a draw, or 0 for no limit."""
