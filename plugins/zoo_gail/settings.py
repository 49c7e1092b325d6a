"""The settings of GAIL: its critic's, and those of the on-policy agent beneath."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

import zoo
from zoo_actor_critic import PPOSettings


class CriticSettings(zoo.Settings):
    learner: Literal["ppo", "a2c"] = "ppo"
    """The agent that learns from the critic's reward."""
    env_reward_coef: float = Field(0.0, ge=0)
    """How much of the env's own reward is added to the critic's."""
    critic_hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        [64, 64], min_length=1, max_length=16
    )
    """The width of each of the critic's layers. A recurrent critic's first is a GRU."""
    critic_dropout: float = Field(0.0, ge=0, lt=1)
    """The share of the critic's units that each update leaves out. Rewards use them all."""
    critic_rate: float = Field(1e-3, gt=0)
    """The critic's learning rate. `critic_learning_rate` is that of the learner's value network."""
    critic_epochs: int = Field(1, ge=1)
    """Passes over the policy's rows after each rollout."""
    critic_batch_size: zoo.Count = Field(256, ge=1)
    """Rows from each side in a batch. As sequences, as many of those as hold that many rows."""
    gradient_penalty: float = Field(10.0, ge=0)
    """Lambda: the weight of the term that holds the critic's slope at 1."""
    replay_rollouts: int = Field(3, ge=0, le=1000)
    """How many of the latest rollouts the policy's rows are drawn from, or 0 for no memory."""
    batches: Literal["rows", "recurrent", "flat_recurrent"] = "rows"
    """Single steps; sequences for a recurrent critic; or sequences that are flattened to rows."""
    sequence_length: zoo.Count = Field(0, ge=0)
    """Steps at which an episode is cut into sequences, or 0 for the longest demonstration's."""
    critic_normalize_observations: bool = True
    """Whether the critic sees both sides' observations standardised by the demonstrations'."""
    critic_normalize_actions: bool = True
    """The same for actions."""
    augment_features: list[Annotated[int, Field(ge=0)]] = Field([])
    """The indices of the flat observation that get a random scale and noise."""
    augment_actions: list[Annotated[int, Field(ge=0)]] | None = None
    """The indices of the flat action that get them too. A discrete action is one-hot."""
    augment_scale: float = Field(0.2, ge=0, le=1)
    """How far from 1 that scale can lie. Each sequence and feature draws its own."""
    augment_noise: float = Field(0.003, ge=0)
    """The deviation of that noise."""
    augment_policy: bool = True
    """Whether the policy's rows are augmented too. If not, the critic can tell the sides by it."""

    @field_validator("augment_actions", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        """Take a lone index for a list. An empty list becomes null, so such runs group alike."""
        if isinstance(value, int):
            return [value]
        return None if value == [] else value


class GAILSettings(CriticSettings, PPOSettings):
    pass
