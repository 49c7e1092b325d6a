"""The settings of snake."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

import zoo

Size = Annotated[int, Field(ge=4, le=64)]
OneOrMoreSizes = Annotated[
    Annotated[Size, Tag("one")] | Annotated[list[Size], Field(min_length=1), Tag("more")],
    Discriminator(lambda value: "more" if isinstance(value, list | tuple) else "one"),
]


class SnakeSettings(zoo.Settings):
    size: OneOrMoreSizes = 10
    """Cells along each side of the board, or a list from which each game draws its size."""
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

    @property
    def sizes(self) -> list[int]:
        return self.size if isinstance(self.size, list) else [self.size]

    @model_validator(mode="after")
    def _observation_fits_all_sizes(self) -> Self:
        if len(set(self.sizes)) > 1 and self.observation != "view":
            raise ValueError(
                "env.size lists several sizes, but only env.observation=view has one shape on all. "
                "Give one size for the other observations, and for the scripted players"
            )
        return self
