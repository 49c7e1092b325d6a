"""The settings of A2C, which the other actor-critic agents extend. Most have SB3's names."""

from typing import Literal

from pydantic import Field

import zoo
from zoo_actor_critic.policy import Architecture


class A2CSettings(Architecture):
    n_steps: zoo.Count = Field(8, ge=1, le=65_536)
    """Steps of each env in one rollout."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """How far advantages trust rewards over the critic. 1 gives the plain n-step return."""
    learning_rate: float = Field(1e-3, gt=0)
    """The actor's learning rate at the start."""
    critic_learning_rate: float | None = Field(None, gt=0)
    """The learning rate of the layers that only the critic uses, if it is to differ."""
    schedule: Literal["linear", "constant"] = "linear"
    """Whether learning rates fall to 0 over the step budget."""
    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    """Adam, RMSprop in TensorFlow's form, or Muon for wide layers with Adam for the rest."""
    ent_coef: float = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    min_entropy: float | None = None
    """Entropy under this is penalised. The floor falls to 0 halfway, and is gone after that."""
    vf_coef: float = Field(0.5, ge=0)
    """The weight of the critic's squared error."""
    max_grad_norm: float = Field(0.5, ge=0)
    """Longer gradients are scaled down to this norm, unless it is 0."""
    normalize_advantage: bool = False
    """Whether each batch's advantages are standardised."""
    normalize_rewards: bool = False
    """Whether rewards are divided by the running deviation of their discounted sum."""
    transformed_bellman: bool = False
    """Whether values are learned in the units of h, which squashes large returns. It has no GAE."""
    sign_bonus: float = Field(0.0, ge=0)
    """This times its sign is added to each reward, so that h does not drown the small ones."""
    loss_aversion: float = Field(1.0, ge=0)
    """Negative rewards count this many times in learning, which makes a policy more careful."""
    loss_aversion_growth: float | None = Field(None, gt=0)
    """The factor by which loss_aversion grows over the budget, if it is to grow."""
    count_bonus: float = Field(0.0, ge=0)
    """This over the root of an observation's visits is added to on-policy rewards."""
    log_std_init: float = Field(0.0, ge=-10, le=3)
    """The log of a Gaussian policy's first deviation, where the bounds are -1 and 1."""
    buffer: str = "rollout"
    """A name from `zoo list buffers`."""
