"""Losses and a network of the kind that users write, for general.py to time."""

import torch
from torch import Tensor, nn

from zoo import rl
from zoo_actor_critic import PPO
from zoo_dqn import DQN
from zoo_sac import SAC


class DualClip(PPO):
    """Dual-clip PPO (Ye et al., 2020), as in docs/rl.md."""

    class Settings(PPO.Settings):
        dual_clip: float = 3.0
        """The objective of a negative advantage A never falls below this times A."""

    def policy_loss(self, batch, log_probs: Tensor, advantages: Tensor) -> Tensor:
        ratios = (log_probs - batch["log_probs"]).exp()
        objective = rl.clipped_surrogate(ratios, advantages, self.settings.clip_range)
        bounded = torch.max(objective, self.settings.dual_clip * advantages)
        return -torch.where(advantages < 0, bounded, objective).mean()


class HuberSAC(SAC):
    def critic_loss(self, q_values: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
        losses = nn.functional.huber_loss(q_values, targets.expand_as(q_values), reduction="none")
        return (losses if weights is None else weights * losses).mean()


class Munchausen(DQN):
    """Munchausen DQN (Vieillard et al., 2020) adds the action's log-probability to the reward."""

    takes_masks = False

    class Settings(DQN.Settings):
        temperature: float = 0.03
        """The policy in the target is the softmax of Q over this."""
        bonus_coef: float = 0.9
        """The weight of the log-probability."""

    def q_target(self, batch: rl.Transitions) -> Tensor:
        temperature, network = self.settings.temperature, self.targets.network
        log_probs = (network(batch.observations) / temperature).log_softmax(1)
        bonus = (temperature * log_probs.gather(1, batch.actions)[:, 0]).clamp(min=-1)
        soft_values = temperature * (network(batch.next_observations) / temperature).logsumexp(1)
        rewards = batch.rewards + self.settings.bonus_coef * bonus
        return rl.td_target(rewards, batch.discounts, soft_values)


class Residual(nn.Module):
    """A linear layer and a pre-norm residual block with GELU, all as wide as `hidden[0]`."""

    def __init__(self, shape: tuple[int, ...], hidden: list[int], activation: type) -> None:
        super().__init__()
        width = hidden[0]
        self.entry = nn.Linear(shape[0], width)
        self.block = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, rows: Tensor) -> Tensor:
        rows = self.entry(rows)
        return rows + self.block(rows)
