"""The settings of snake."""

from typing import Literal

from pydantic import Field

import zoo


class SnakeSettings(zoo.Settings):
    size: int = Field(10, ge=4, le=64)
    """Cells along each side of the board."""
    observation: Literal["view", "board", "pixels"] = "view"
    """The cells around the head as a vector, the whole board as an array, or an RGB image."""
    radius: int = Field(5, ge=1, le=63)
    """How many cells the view reaches from the head."""
    actions: Literal["relative", "absolute"] = "relative"
    """Left, straight and right, or up, right, down and left."""
    food_reward: float = 1.0
    """The reward for eating."""
    death_reward: float = -3.0
    """The reward for crashing or starving."""
    move_reward: Literal["none", "-dist", "potential"] = "none"
    """Reward shaping: minus the distance to the food on each move, or potential-based."""
    distance_scale: float = Field(0.01, ge=0)
    """The cost of the largest possible distance to the food, under either shaping."""
    potential_gamma: float = Field(0.997, ge=0, le=1)
    """The discount in potential shaping, which should equal the agent's."""
    time_limit: zoo.Count = Field(0, ge=0, lt=2**31)
    """Steps after which an episode is truncated, or 0 for no limit."""
