"""The settings of DDPG and TD3. Noise is on a scale where the actions' bounds are -1 and 1."""

from typing import Literal, Self

from pydantic import Field, model_validator

import zoo
from zoo import rl
from zoo_ddpg.policy import Architecture


class DDPGSettings(rl.ReplaySettings, Architecture):
    critic_learning_rate: zoo.Schedulable | None = Field(None, gt=0)
    """The critics' learning rate at the start, if not learning_rate."""
    critic_optimizer: Literal["adam", "muon"] = "adam"
    """Adam, or Muon for the critics' wide layers. Muon suits large batches."""
    saturation_coef: zoo.Schedulable = Field(1e-3, ge=0)
    """The penalty on the actor's squared outputs before tanh, which keeps tanh from saturating."""

    noise: Literal["ou", "gaussian"] = "ou"
    """The exploration noise: an Ornstein-Uhlenbeck (OU) process, or independent Gaussian noise."""
    noise_sigma: zoo.Schedulable = Field(0.3, ge=0)
    """The standard deviation of Gaussian noise, or of OU increments over one unit of time."""
    noise_theta: float = Field(0.15, ge=0)
    """How fast OU noise reverts to its mean."""
    noise_dt: float = Field(1.0, gt=0)
    """The time step of OU noise."""
    noise_mu: float = Field(0.0, ge=-1, le=1)
    """The mean of the noise."""
    noise_final: float = Field(1.0, ge=0)
    """The fraction of the noise that is left at the end of the step budget."""

    policy_delay: int = Field(1, ge=1)
    """Updates of the critics for each one of the actor and the targets."""
    target_policy_noise: zoo.Schedulable = Field(0.0, ge=0)
    """The standard deviation of the noise in target policy smoothing."""
    target_noise_clip: float = Field(0.5, ge=0)
    """The bound at which target policy noise is clipped."""

    @model_validator(mode="after")
    def _ou_noise_is_stable(self) -> Self:
        if self.noise == "ou" and self.noise_theta * self.noise_dt > 1:
            raise ValueError("agent.noise_theta times agent.noise_dt must be at most 1")
        return self


class TD3Settings(
    DDPGSettings, defaults={"critics": 2, "policy_delay": 2, "target_policy_noise": 0.2}
):
    pass
