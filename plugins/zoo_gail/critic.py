"""The critic f(s, a), and the loss of Gulrajani et al. (2017)."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from zoo_gail.sequences import Sequences
from zoo_gail.settings import CriticSettings


class Critic(nn.Module):
    """Scores state-action rows. A recurrent critic also sees the earlier rows of a sequence."""

    def __init__(self, features: int, settings: CriticSettings) -> None:
        super().__init__()
        widths, self.memory = [features, *settings.critic_hidden], None
        if settings.batches == "recurrent":
            self.memory = nn.GRU(widths.pop(0), widths[0], batch_first=True)
        self.layers = nn.Sequential()
        for pair in pairwise(widths):
            self.layers.extend([nn.Linear(*pair), nn.SiLU(), nn.Dropout(settings.critic_dropout)])
        self.layers.append(nn.Linear(widths[-1], 1))

    def forward(self, rows: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Map [sequence, time, feature] to scores [sequence, time], and the next GRU state."""
        if self.memory:
            rows, state = self.memory(rows, state)
        return self.layers(rows)[..., 0], state


def critic_loss(
    f: Callable[[Tensor], Tensor], expert: Sequences, policy: Sequences, mix: Tensor, weight: float
) -> tuple[Tensor, Tensor]:
    """Return the critic's loss, and the gap mean f(expert) - mean f(policy), both scalars.

    loss = weight * mean (|grad f(x)| - 1)^2 - gap

    x interpolates from the policy's rows to the expert's by `mix`, [sequence], where both are
    valid. Padding comes last in a sequence, so it does not affect any valid score.
    """
    gap = f(expert.rows)[expert.valid].mean() - f(policy.rows)[policy.valid].mean()
    both = expert.valid & policy.valid
    mixed = torch.lerp(policy.rows, expert.rows, mix[:, None, None]).requires_grad_()
    (gradients,) = torch.autograd.grad(f(mixed)[both].sum(), mixed, create_graph=True)
    penalty = (torch.linalg.vector_norm(gradients[both], dim=1) - 1).square().mean()
    return weight * penalty - gap, gap
