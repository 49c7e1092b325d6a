"""The arguments of SB3's algorithms that are plain data, with SB3's names and defaults."""

from typing import Annotated, Literal

from pydantic import Field

import zoo
from zoo_sb3.policies import Architecture

Norm = Annotated[float, Field(gt=0, description="Longer gradients are scaled down to this norm.")]
Batch = Annotated[zoo.Count, Field(ge=1, description="Rows in each gradient step.")]


class Shared(Architecture):
    learning_rate: float = Field(1e-3, gt=0)
    """The learning rate at the start."""
    schedule: Literal["constant", "linear"] = "constant"
    """Whether the learning rate falls to 0 over the step budget."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount."""
    normalize_rewards: bool = False
    """Whether VecNormalize scales the rewards."""


class OnPolicy(Shared, defaults={"activation": "tanh"}):
    n_steps: zoo.Count = Field(5, ge=1)
    """Steps of each env in one rollout."""
    gae_lambda: float = Field(1.0, ge=0, le=1)
    """How far advantages trust rewards."""
    normalize_advantage: bool = False
    """Whether a batch's advantages are standardised."""
    ent_coef: float = Field(0.0, ge=0)
    """The weight of the entropy bonus."""
    vf_coef: float = Field(0.5, ge=0)
    """The weight of the critic's squared error."""
    max_grad_norm: Norm = 0.5


class A2C(OnPolicy, defaults={"learning_rate": 7e-4}):
    use_rms_prop: bool = True
    """Whether the optimiser is RMSprop, and not Adam."""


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
    """Passes over each rollout."""
    clip_range: float = Field(0.2, gt=0)
    """How far from 1 an action's new probability over its old one still earns anything."""
    clip_range_vf: float | None = Field(None, gt=0)
    """How far a value may move in one update, if there is to be a limit."""
    target_kl: float | None = Field(None, gt=0)
    """The divergence from the old policy at which an update stops early, if any."""


class OffPolicy(Shared):
    buffer_size: zoo.Count = Field(1_000_000, ge=1, le=10**8)
    """Steps that the replay buffer holds. Checkpoints hold the filled part."""
    learning_starts: zoo.Count = Field(100, ge=0)
    """Steps of random actions before the first update."""
    batch_size: Batch = 256
    tau: float = Field(0.005, gt=0, le=1)
    """How far a target moves in one update."""
    train_freq: zoo.Count = Field(1, ge=1)
    """Steps of each env between updates."""
    gradient_steps: int = Field(1, ge=-1)
    """Gradient steps in each update, or -1 for one per env step."""
    n_steps: int = Field(1, ge=1)
    """Rewards that are summed before the critic takes over."""


class DQN(
    OffPolicy, defaults={"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4}
):
    max_grad_norm: Norm = 10.0
    target_update_interval: zoo.Count = Field(10_000, ge=1)
    """Env steps between updates of the target network."""
    exploration_fraction: float = Field(0.1, gt=0, le=1)
    """The share of the step budget over which epsilon falls."""
    exploration_initial_eps: float = Field(1.0, ge=0, le=1)
    """The chance of a random action at the start."""
    exploration_final_eps: float = Field(0.05, ge=0, le=1)
    """The chance of a random action at the end."""


class DDPG(OffPolicy, defaults={"hidden": [400, 300]}):
    noise_std: float = Field(0.1, ge=0)
    """The deviation of Gaussian action noise, where the bounds are -1 and 1."""


class TD3(DDPG):
    policy_delay: int = Field(2, ge=1)
    """Updates of the critics for each one of the actor."""
    target_policy_noise: float = Field(0.2, ge=0)
    """The deviation of the noise that smooths the target's action."""
    target_noise_clip: float = Field(0.5, ge=0)
    """The limit of that noise."""


class SAC(OffPolicy, defaults={"hidden": [256, 256], "learning_rate": 3e-4}):
    ent_coef: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """The weight of the entropy bonus, or auto to learn it."""
    target_entropy: float | Literal["auto"] = "auto"
    """The entropy that a learned weight aims for."""
    target_update_interval: int = Field(1, ge=1)
    """Gradient steps between updates of the target networks."""
