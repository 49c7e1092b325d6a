"""The settings of SAC. Actions are on a scale where their bounds are -1 and 1."""

from typing import Literal

from pydantic import Field

import zoo
from zoo import rl
from zoo_sac.policy import Architecture


class SACSettings(rl.ReplaySettings, Architecture, defaults={"learning_rate": 3e-4}):
    critic_learning_rate: zoo.Schedulable | None = Field(None, gt=0)
    """The critics' learning rate at the start, if not learning_rate."""
    critic_optimizer: Literal["adam", "muon"] = "adam"
    """Adam, or Muon for the critics' wide layers. Muon suits large batches."""
    policy_delay: int = Field(1, ge=1)
    """Updates of the critics for each one of the actor and the temperature."""
    temperature: zoo.Schedulable = Field(1.0, gt=0)
    """Alpha at the start: the weight of the entropy. A learned one goes on from --weights, and one
    with a schedule is not learned."""
    temperature_learning_rate: zoo.Schedulable | None = Field(None, ge=0)
    """The learning rate of log(alpha), if not learning_rate. 0 keeps the temperature fixed."""
    target_entropy: zoo.Schedulable = Field(-1.0, lt=0.69)
    """The entropy that the temperature is tuned to give, for each entry of an action."""
    noise_correlation: float = Field(0.0, ge=0, lt=1)
    """The correlation of the exploration noise from step to step. It helps with sparse rewards."""
