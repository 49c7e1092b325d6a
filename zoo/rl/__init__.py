"""The parts that zoo's agents are built from, for your own agents and variants.

docs/rl.md is a guide to them. Arrays from a rollout are [time, env], and tensors are [row, ...].
"""

from zoo.protocols.schedules import present
from zoo.rl.distributions import (
    ILLEGAL,
    Categorical,
    Distribution,
    Gaussian,
    Joint,
    distribution_for,
    gumbel_noise,
    gumbel_softmax,
    masked,
    squashed_gaussian,
    squashed_sample,
)
from zoo.rl.learner import acting
from zoo.rl.losses import (
    approx_kl,
    clip_fraction,
    clipped_surrogate,
    importance_weights,
    policy_gradient_loss,
    q_loss,
    standardize,
)
from zoo.rl.metrics import MetricAverages
from zoo.rl.noise import OrnsteinUhlenbeck
from zoo.rl.off_policy import TransitionCollector, Transitions
from zoo.rl.off_policy_agent import OffPolicyAgent, ReplaySettings, new_policy
from zoo.rl.on_policy import ActorStep, Rollout, RolloutCallback, RolloutCollector
from zoo.rl.policies import ContinuousPolicy, DiscretePolicy, NetworkPolicy, PolicyLayers
from zoo.rl.returns import (
    discounted_returns,
    double_q_target,
    explained_variance,
    gae,
    signed_hyperbolic,
    signed_parabolic,
    smoothed_actions,
    td3_target,
    td_target,
)
from zoo.rl.rewards import CountBonus, LossAversion, RewardNormalizer, RewardTransform, SignBonus
from zoo.rl.schedules import exponential, linear, lr_scale
from zoo.spaces import within_bounds

__all__ = [
    "ILLEGAL",
    "ActorStep",
    "Categorical",
    "ContinuousPolicy",
    "CountBonus",
    "DiscretePolicy",
    "Distribution",
    "Gaussian",
    "Joint",
    "LossAversion",
    "MetricAverages",
    "NetworkPolicy",
    "OffPolicyAgent",
    "OrnsteinUhlenbeck",
    "PolicyLayers",
    "ReplaySettings",
    "RewardNormalizer",
    "RewardTransform",
    "Rollout",
    "RolloutCallback",
    "RolloutCollector",
    "SignBonus",
    "TransitionCollector",
    "Transitions",
    "acting",
    "approx_kl",
    "clip_fraction",
    "clipped_surrogate",
    "discounted_returns",
    "distribution_for",
    "double_q_target",
    "explained_variance",
    "exponential",
    "gae",
    "gumbel_noise",
    "gumbel_softmax",
    "importance_weights",
    "linear",
    "lr_scale",
    "masked",
    "new_policy",
    "policy_gradient_loss",
    "present",
    "q_loss",
    "signed_hyperbolic",
    "signed_parabolic",
    "smoothed_actions",
    "squashed_gaussian",
    "squashed_sample",
    "standardize",
    "td3_target",
    "td_target",
    "within_bounds",
]
