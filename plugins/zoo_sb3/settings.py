"""The arguments of SB3's algorithms that are plain data, with SB3's names and defaults."""

from typing import Annotated, Literal

from pydantic import Field

import zoo
from zoo_sb3.policies import Architecture

Norm = Annotated[float, Field(gt=0, description="Gradients are clipped to this norm.")]
Batch = Annotated[zoo.Count, Field(ge=1, description="The number of samples in a minibatch.")]


class Shared(Architecture):
    learning_rate: zoo.Schedulable = Field(1e-3, gt=0)
    """The learning rate at the start."""
    schedule: Literal["constant", "linear"] = "constant"
    """Whether the learning rate falls to 0 over the step budget."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor."""
    normalize_rewards: bool = False
    """Whether VecNormalize scales the rewards."""


class OnPolicy(Shared, defaults={"activation": "tanh"}):
    n_steps: zoo.Count = Field(5, ge=1)
    """The number of steps that each env takes in one rollout."""
    gae_lambda: float = Field(1.0, ge=0, le=1)
    """GAE's lambda: 0 gives one-step TD advantages, and 1 gives Monte Carlo ones."""
    normalize_advantage: bool = False
    """Whether a batch's advantages are standardised."""
    ent_coef: zoo.Schedulable = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    vf_coef: float = Field(0.5, ge=0)
    """The weight of the critic's squared error."""
    max_grad_norm: Norm = 0.5


class A2C(OnPolicy, defaults={"learning_rate": 7e-4}):
    use_rms_prop: bool = True
    """Whether to use RMSprop instead of Adam."""


class PPO(
    OnPolicy,
    defaults={
        "learning_rate": 3e-4,
        "n_steps": 2048,
        "gae_lambda": 0.95,
        "normalize_advantage": True,
    },
):
    batch_size: Batch = 64
    n_epochs: int = Field(10, ge=1)
    """The number of passes over each rollout."""
    clip_range: zoo.Schedulable = Field(0.2, gt=0)
    """The surrogate objective clips the probability ratio to within this distance of 1."""
    clip_range_vf: float | None = Field(None, gt=0)
    """The clip range for a value's change in one update, or null for no clipping."""
    target_kl: float | None = Field(None, gt=0)
    """The KL divergence from the old policy that stops an update early, or null for no limit."""


class OffPolicy(Shared):
    buffer_size: zoo.Count = Field(1_000_000, ge=1, le=10**8)
    """The replay buffer's capacity in steps. Checkpoints hold the filled part."""
    learning_starts: zoo.Count = Field(100, ge=0)
    """The number of steps with random actions before the first update."""
    batch_size: Batch = 256
    tau: float = Field(0.005, gt=0, le=1)
    """The Polyak coefficient: how far a target network moves in one update."""
    train_freq: zoo.Count = Field(1, ge=1)
    """The number of steps that each env takes between updates."""
    gradient_steps: int = Field(1, ge=-1)
    """The number of gradient steps in each update, or -1 for one per env step."""
    n_steps: int = Field(1, ge=1)
    """The number of rewards in an n-step return, before it bootstraps from the critic."""


class DQN(
    OffPolicy, defaults={"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4}
):
    max_grad_norm: Norm = 10.0
    target_update_interval: zoo.Count = Field(10_000, ge=1)
    """The number of env steps between updates of the target network."""
    exploration_fraction: float = Field(0.1, gt=0, le=1)
    """The fraction of the step budget over which epsilon falls."""
    exploration_initial_eps: float = Field(1.0, ge=0, le=1)
    """The probability of a random action at the start."""
    exploration_final_eps: float = Field(0.05, ge=0, le=1)
    """The probability of a random action at the end."""


class DDPG(OffPolicy, defaults={"hidden": [400, 300]}):
    noise_std: float = Field(0.1, ge=0)
    """The standard deviation of Gaussian action noise, with actions scaled to [-1, 1]."""


class TD3(DDPG):
    policy_delay: int = Field(2, ge=1)
    """The number of critic updates for each actor update."""
    target_policy_noise: float = Field(0.2, ge=0)
    """The standard deviation of the smoothing noise on the target policy's action."""
    target_noise_clip: float = Field(0.5, ge=0)
    """The smoothing noise is clipped to this magnitude."""


class SAC(OffPolicy, defaults={"hidden": [256, 256], "learning_rate": 3e-4}):
    ent_coef: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """The weight of the entropy bonus, or auto to learn it."""
    target_entropy: float | Literal["auto"] = "auto"
    """The entropy that a learned `ent_coef` aims for."""
    target_update_interval: int = Field(1, ge=1)
    """The number of gradient steps between updates of the target networks."""
