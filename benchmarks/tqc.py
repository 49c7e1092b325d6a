"""Truncated quantile critics (Kuznetsov et al., 2020), as a variant of SAC."""

import torch
from torch import Tensor, nn

from zoo import rl
from zoo.nn import Network
from zoo_sac import SAC, SACPolicy

QUANTILES = 25


class QuantilePolicy(SACPolicy):
    """Each critic gives quantiles of the return, so `q_values` is [critic * quantile, row]."""

    def build(self, arch) -> None:
        super().build(arch)
        self.networks.critics = nn.ModuleList(
            Network(self.inputs.shapes, QUANTILES, arch, extra=self.size)
            for _ in range(arch.critics)
        )


class TQC(SAC):
    """Counters overestimation by dropping the highest quantiles from the target."""

    policy_class = QuantilePolicy

    class Settings(SAC.Settings):
        dropped_quantiles: int = 2
        """How many of the pooled quantiles the target leaves out, for each critic."""

    def q_target(self, batch: rl.Transitions) -> Tensor:
        """Return the target's atoms as [atom, 1, row], which broadcasts against `q_values`."""
        observations, critics = batch.next_observations, self.targets.network
        actions, log_probs = self.sample_actions(observations)
        pooled = torch.cat([critic(observations, actions) for critic in critics], dim=1)
        kept = len(critics) * (QUANTILES - self.settings.dropped_quantiles)
        atoms = torch.sort(pooled, dim=1).values[:, :kept].T - self.temperature() * log_probs
        return rl.td_target(batch.rewards, batch.discounts, atoms)[:, None]

    def critic_loss(self, q_values: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        """Return the quantile Huber loss over each pair of an atom and a quantile."""
        levels = (torch.arange(QUANTILES, device=q_values.device) + 0.5) / QUANTILES
        levels = levels.repeat(self.settings.critics)[:, None]
        errors = targets - q_values  # [atom, critic * quantile, row]
        sizes = errors.abs()
        huber = torch.where(sizes < 1, errors.square() / 2, sizes - 0.5)
        return (torch.where(errors < 0, 1 - levels, levels) * huber).mean()

    def actor_loss(self, batch: rl.Transitions, actions: Tensor, log_probs: Tensor) -> Tensor:
        """Return SAC's loss, with the mean of all quantiles in place of the lowest critic."""
        q_values = self.policy.networks.q_values(batch.observations, actions).mean(0)
        return torch.mean(self.temperature() * log_probs - q_values)
