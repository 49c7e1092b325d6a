"""The settings of DDPG and TD3. Noise is on a scale where the actions' bounds are -1 and 1."""

from typing import Literal, Self

from pydantic import Field, model_validator

import zoo
from zoo_ddpg.policy import Architecture


class DDPGSettings(Architecture):
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""
    n_steps: int = Field(1, ge=1, le=256)
    """The n of n-step returns: how many rewards are summed before bootstrapping."""
    learning_rate: float = Field(1e-3, gt=0)
    """The actor's learning rate at the start."""
    critic_learning_rate: float | None = Field(None, gt=0)
    """The critics' learning rate at the start, if not learning_rate."""
    schedule: Literal["linear", "constant"] = "linear"
    """Whether learning rates fall to 0 over the step budget."""
    tau: float = Field(0.005, gt=0, le=1)
    """The Polyak coefficient: how far the target networks move in one update."""
    batch_size: zoo.Count = Field(256, ge=1, le=2**20)
    """Transitions in each update."""
    gradient_steps: int = Field(1, ge=1)
    """Updates after each step of all the envs."""
    learning_starts: zoo.Count = Field(1000, ge=0)
    """Env steps before the first update."""
    saturation_coef: float = Field(1e-3, ge=0)
    """The penalty on the actor's squared outputs before tanh, which keeps tanh from saturating."""

    buffer: str = "replay"
    """A name from `zoo list buffers`."""
    buffer_size: zoo.Count = Field(1_000_000, ge=1, le=10**8)
    """Transitions that the buffer holds. Checkpoints hold the filled part."""
    priority_alpha: float = Field(0.6, ge=0, le=1)
    """A row's priority is its TD error to this power, in a prioritised buffer."""
    priority_beta: float = Field(0.4, ge=0, le=1)
    """The initial exponent of a prioritised buffer's importance weights. It rises to 1."""

    noise: Literal["ou", "gaussian"] = "ou"
    """The exploration noise: an Ornstein-Uhlenbeck (OU) process, or independent Gaussian noise."""
    noise_sigma: float = Field(0.3, ge=0)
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
    target_policy_noise: float = Field(0.0, ge=0)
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
