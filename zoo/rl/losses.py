"""Losses and their diagnostics, as pure functions of tensors with one entry for each row."""

import torch
from torch import Tensor


def standardize(advantages: Tensor) -> Tensor:
    """Shift and scale to a mean of 0 and a deviation of 1. A single row stays as it is."""
    if len(advantages) < 2:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """Return -mean(A * log pi(a | s))."""
    return -(advantages * log_probs).mean()


def clipped_surrogate(ratios: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Return PPO's objective for each row: min(r * A, clip(r, 1 - eps, 1 + eps) * A).

    r is the action's probability now, over that when it was taken (Schulman et al., 2017).
    """
    clipped = ratios.clamp(1 - clip_range, 1 + clip_range)
    return torch.min(ratios * advantages, clipped * advantages)


def approx_kl(log_ratios: Tensor) -> Tensor:
    """Estimate KL(old policy, new policy) as mean(r - 1 - log r), which is never negative."""
    return (log_ratios.expm1() - log_ratios).mean()


def clip_fraction(log_ratios: Tensor, clip_range: float) -> Tensor:
    """Return the fraction of rows whose ratio lies further from 1 than `clip_range`."""
    return (log_ratios.expm1().abs() > clip_range).mean(dtype=torch.float32)


def q_loss(q_values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return mean(w * (Q - target)^2). `q_values` is [critic, row] or [row]."""
    errors = (q_values - targets).square()
    return (errors if weights is None else weights * errors).mean()


def importance_weights(chances: Tensor, beta: float, least: float | None = None) -> Tensor:
    """Return (least / chance)^beta, which undoes prioritised sampling (Schaul et al., 2016).

    `least` is the smallest chance of any stored row, or else that of these rows is used.
    """
    return torch.pow(chances / (least or chances.min()), -beta)
