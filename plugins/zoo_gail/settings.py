"""The settings of GAIL: those of its critic, and those of its on-policy learner."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

import zoo
from zoo_actor_critic import PPOSettings


class CriticSettings(zoo.Settings):
    learner: Literal["ppo", "a2c"] = "ppo"
    """The agent that learns from the critic's reward."""
    env_reward_coef: zoo.Schedulable = Field(0.0, ge=0)
    """The weight of the env's reward, which is added to the critic's."""
    critic_hidden: list[Annotated[int, Field(ge=1, le=8192)]] = Field(
        [64, 64], min_length=1, max_length=16
    )
    """The width of each of the critic's layers. A recurrent critic's first layer is a GRU."""
    critic_dropout: float = Field(0.0, ge=0, lt=1)
    """The critic's dropout rate in updates. Rewards are computed without dropout."""
    critic_rate: zoo.Schedulable = Field(1e-3, gt=0)
    """The critic's learning rate. `critic_learning_rate` is that of the learner's value network."""
    critic_epochs: int = Field(1, ge=1)
    """The number of passes over the policy's samples after each rollout."""
    critic_batch_size: zoo.Count = Field(256, ge=1)
    """The expert steps in a batch, and as many policy steps. It is rounded to whole sequences."""
    gradient_penalty: zoo.Schedulable = Field(10.0, ge=0)
    """Lambda: the weight of the penalty that holds the norm of the critic's gradient at 1."""
    replay_rollouts: int = Field(3, ge=0, le=1000)
    """How many of the latest rollouts the policy's rows are drawn from, or 0 for no memory."""
    batches: Literal["rows", "recurrent", "flat_recurrent"] = "rows"
    """What a batch holds: single steps, sequences for a recurrent critic, or flattened ones."""
    sequence_length: zoo.Count = Field(0, ge=0)
    """The length of the sequences that episodes are cut into. 0 is the longest demonstration's."""
    critic_normalize_observations: bool = True
    """Whether the critic's observations are standardised with the demonstrations' statistics."""
    critic_normalize_actions: bool = True
    """Whether the critic's actions are standardised with the demonstrations' statistics."""
    augment_features: list[Annotated[int, Field(ge=0)]] = Field([])
    """The indices of the flat observation that get a random scale and noise."""
    augment_actions: list[Annotated[int, Field(ge=0)]] | None = None
    """The indices of the flat action that get a scale and noise. Discrete actions are one-hot."""
    augment_scale: float = Field(0.2, ge=0, le=1)
    """How far from 1 the random scale can lie. Each sequence and feature draws its own."""
    augment_noise: float = Field(0.003, ge=0)
    """The standard deviation of the augmentation noise."""
    augment_policy: bool = True
    """Whether to augment the policy's samples too. If not, augmentation gives the expert away."""

    @field_validator("augment_actions", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        """Accept a single index. An empty list becomes null, so that such runs group together."""
        if isinstance(value, int):
            return [value]
        return None if value == [] else value


class GAILSettings(CriticSettings, PPOSettings):
    pass
