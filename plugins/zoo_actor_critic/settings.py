"""The settings of A2C, which the other actor-critic agents extend. Most have SB3's names."""

from typing import Literal

from pydantic import Field

import zoo
from zoo_actor_critic.networks import Architecture


class A2CSettings(Architecture):
    n_steps: zoo.Count = Field(8, ge=1, le=65_536)
    """Steps of each env in one rollout."""
    gamma: zoo.Schedulable = Field(0.99, ge=0, le=1)
    """The discount."""
    gae_lambda: zoo.Schedulable = Field(0.95, ge=0, le=1)
    """GAE's lambda, which trades bias for variance. 1 gives the plain n-step return."""
    learning_rate: zoo.Schedulable = Field(1e-3, gt=0)
    """The actor's learning rate at the start."""
    critic_learning_rate: zoo.Schedulable | None = Field(None, gt=0)
    """The learning rate of the layers that only the critic uses, if not learning_rate."""
    schedule: Literal["linear", "constant"] = "linear"
    """Whether learning rates fall to 0 over the step budget, unless they have schedules."""
    optimizer: Literal["adam", "rmsprop", "muon"] = "adam"
    """Adam, RMSprop in TensorFlow's form, or Muon for wide layers with Adam for the rest."""
    ent_coef: zoo.Schedulable = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    min_entropy: float | None = None
    """Entropy below this floor is penalised. The floor falls to 0 over half of the budget."""
    vf_coef: zoo.Schedulable = Field(0.5, ge=0)
    """The weight of the critic's squared error."""
    max_grad_norm: float = Field(0.5, ge=0)
    """Gradients are clipped to this norm. 0 turns clipping off."""
    normalize_advantage: bool = False
    """Whether each batch's advantages are standardised."""
    normalize_rewards: bool = False
    """Whether rewards are divided by the running standard deviation of their discounted sum."""
    transformed_bellman: bool = False
    """Whether the transformed Bellman operator, which squashes large returns, replaces GAE."""
    sign_bonus: float = Field(0.0, ge=0)
    """Adds this times sign(reward) to each reward, so that squashing keeps small ones visible."""
    loss_aversion: float = Field(1.0, ge=0)
    """Negative rewards are multiplied by this in training, which makes a policy more careful."""
    loss_aversion_growth: float | None = Field(None, gt=0)
    """The factor by which loss_aversion grows over the step budget, if any."""
    count_bonus: float = Field(0.0, ge=0)
    """An exploration bonus: this / sqrt(an observation's visits) is added to on-policy rewards."""
    log_std_init: float = Field(0.0, ge=-10, le=3)
    """A Gaussian policy's initial log standard deviation, with actions scaled to [-1, 1]."""
    log_std_max: float | None = Field(None, ge=-10, le=3)
    """A ceiling on that log standard deviation, which an entropy bonus may raise without end."""
    buffer: str = "rollout"
    """A name from `zoo list buffers`."""
