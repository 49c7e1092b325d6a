"""Builds the parts of an actor-critic agent from its settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import Descent
from zoo_actor_critic.networks import ActorCritic, Architecture
from zoo_actor_critic.policy import ActorCriticPolicy
from zoo_actor_critic.settings import A2CSettings

# Maps an update's metrics, which still have their gradients, and the progress to an extra loss.
Regularizer = Callable[[Mapping[str, Tensor], float], Tensor]


def policy(
    setup: zoo.Setup, settings: A2CSettings, kind: type[ActorCriticPolicy] = ActorCriticPolicy
) -> ActorCriticPolicy:
    architecture = settings.model_dump(include=set(Architecture.model_fields))
    architecture |= setup.mirroring(settings.mirror)
    spaces = setup.env.single_observation_space, setup.env.single_action_space
    built = kind(*spaces, **architecture)
    for gaussian in gaussians(built.network.to(setup.device).distribution):
        torch.nn.init.constant_(gaussian.log_std, settings.log_std_init)
    return built


def gaussians(distribution: rl.Distribution) -> list[rl.Gaussian]:
    return [each for each in distribution.modules() if isinstance(each, rl.Gaussian)]


def optimizer(network: ActorCritic, settings: Callable[[], A2CSettings]) -> Descent:
    """Return an optimiser with one learning rate for the critic, and one for all else."""
    named = list(network.named_parameters())
    actor = [parameter for name, parameter in named if not name.startswith("critic")]
    critic = [parameter for name, parameter in named if name.startswith("critic")]
    return Descent(
        (actor, lambda: settings().learning_rate),
        (critic, lambda: settings().critic_learning_rate or settings().learning_rate),
        eps=1e-5,
        max_grad_norm=lambda: settings().max_grad_norm,
        muon=settings().optimizer == "muon",
        optimizer=_rmsprop if settings().optimizer == "rmsprop" else None,
    )


def _rmsprop(groups: Any) -> torch.optim.Optimizer:
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

    return RMSpropTFLike(groups, alpha=0.99, eps=1e-5)


def reward_transforms(settings: A2CSettings) -> list[rl.RewardTransform]:
    transforms: list[rl.RewardTransform] = []
    if settings.loss_aversion != 1 or settings.loss_aversion_growth:
        growth = settings.loss_aversion_growth or 1
        transforms.append(rl.LossAversion(settings.loss_aversion, growth))
    if settings.sign_bonus:
        transforms.append(rl.SignBonus(settings.sign_bonus))
    return transforms


@dataclass(frozen=True)
class EntropyFloor:
    """Penalises entropy below a floor, which falls to 0 over the first half of the budget."""

    floor: float

    def __call__(self, metrics: Mapping[str, Tensor], progress: float) -> Tensor:
        entropy = metrics["entropy"]
        if progress >= 0.5:
            return entropy.new_zeros(())
        shortfall = rl.linear(self.floor, 0, 2 * progress) - entropy
        return shortfall.clamp(min=0).square() / 2


def regularizers(settings: A2CSettings) -> list[Regularizer]:
    return [] if settings.min_entropy is None else [EntropyFloor(settings.min_entropy)]


def has_all(rows: Mapping[str, Tensor], columns: Mapping[str, Tensor]) -> bool:
    return all(rows.get(name) is column for name, column in columns.items())


def taken(rows: dict[str, Tensor], index: Tensor) -> dict[str, Tensor]:
    return {name: column[index] for name, column in rows.items()}


def playing(is_active: Tensor, rng: np.random.Generator) -> Tensor:
    """Return an active row for each row: itself, or one that is drawn evenly."""
    mask = is_active.numpy(force=True)
    rows = np.arange(len(mask))
    if missing := np.count_nonzero(~mask):
        rows[~mask] = np.resize(rng.permutation(rows[mask]), missing)
    return torch.from_numpy(rows).to(is_active.device)


def state_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the collector and the reward transforms in one flat dict, "collect"."""
    state = zoo.renamed(state, {"choices": "actions", "descent": "optimizer"})
    owners = {"view": "collector", "reward_scale": "reward_normalizer", "visits": "count_bonus"}
    for key, value in state.pop("collect").items():
        owner, _, name = key.partition(".")
        state.setdefault(owners[owner], {})[name] = value
    return state
