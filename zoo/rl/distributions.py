"""Action distributions, whose parameters are an actor's outputs, [row, size].

Sampling happens in numpy, since the env wants arrays anyway, and log-probabilities in torch.
Actions are flat, [row, entry]: indices from 0, or numbers for which the bounds are -1 and 1.
`for_env` and `from_env` convert them to and from the env's own.
"""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.nn import Bounds
from zoo.protocols.masks import option_counts

Array = NDArray[Any]
Values = TypeVar("Values", Array, Tensor)
ILLEGAL = -1e30  # minus infinity would make 0 * log(0) in the entropy NaN


def masked(scores: Tensor, action_masks: Tensor | None) -> Tensor:
    """Rule out the illegal actions in logits or Q values. Both are [row, action].

    An illegal action then has no probability and no gradient, adds no entropy, and is never a
    maximum.
    """
    return scores if action_masks is None else scores.masked_fill(~action_masks, ILLEGAL)


def gumbel_softmax(logits: Tensor, noise: Tensor) -> Tensor:
    """Return the one-hot maximum of logits + noise, with the gradient of their softmax.

    All are [row, action]. With `gumbel_noise` that is a sample of softmax(logits): the
    straight-through estimator of Jang et al. (2017).
    """
    soft = (logits + noise).softmax(1)
    hard = torch.zeros_like(soft).scatter(1, soft.argmax(1, keepdim=True), 1)
    return hard + (soft - soft.detach())


def gumbel_noise(like: Tensor) -> Tensor:
    """Return draws from the standard Gumbel distribution, which are all finite."""
    return -(-torch.rand_like(like).clamp(min=1e-20).log()).log()


class Categorical(nn.Module):
    """One independent categorical for each entry of the space. The outputs are their logits."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.space, self._start = space, getattr(space, "start", 0)
        self._batch_shape, self._has_start = (-1, *(space.shape or ())), bool(np.any(self._start))
        self.sizes = option_counts(space)
        self.size = sum(self.sizes)
        self._slices = [
            slice(end - n, end) for n, end in zip(self.sizes, np.cumsum(self.sizes), strict=True)
        ]

    def mode(self, outputs: Array) -> Array:
        if len(self._slices) == 1:
            return np.asarray(outputs.argmax(1, keepdims=True))
        return np.stack([outputs[:, part].argmax(1) for part in self._slices], axis=1)

    def env_mode(self, outputs: Tensor) -> Tensor:
        """Return `for_env(mode(outputs))` for a tensor."""
        return self.for_env_in_torch(self.mode_in_torch(outputs))

    def mode_in_torch(self, outputs: Tensor) -> Tensor:
        return torch.stack([part.argmax(1) for part in outputs.split(self.sizes, 1)], 1)

    def for_env_in_torch(self, indices: Tensor) -> Tensor:
        return indices.reshape(self._batch_shape) + torch.tensor(self._start, dtype=torch.int64)

    def sample(self, outputs: Array, rng: np.random.Generator) -> Array:
        """Sample by the Gumbel-max trick."""
        return self.mode(outputs + self.noise(outputs.shape, rng))

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Return Gumbel noise. Minus the log of an exponential is a cheap way to it."""
        return np.asarray(-np.log(rng.standard_exponential(shape, np.float32) + 1e-30))

    def log_prob_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return both for each row."""
        log_prob = entropy = outputs.new_zeros(())
        # Softmax across rows is several times faster than along a short last axis.
        for logits, action in zip(outputs.T.split(self.sizes), actions.T, strict=True):
            log_probs = logits.log_softmax(0)
            log_prob = log_prob + log_probs.gather(0, action[None])[0]
            entropy = entropy - (log_probs.exp() * log_probs).sum(0)
        return log_prob, entropy

    def for_env(self, actions: Array) -> Array:
        shaped = actions.reshape(self._batch_shape)
        return (shaped + self._start if self._has_start else shaped).astype(self.space.dtype)

    def from_env(self, actions: Array) -> Array:
        return np.reshape(actions - self._start, (len(actions), -1))


class Gaussian(nn.Module):
    """A diagonal Gaussian. The outputs are its means, and `log_std` is learned beside them."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.size, bounds = math.prod(space.shape), Bounds(space)
        self.for_env, self.from_env = bounds.for_env, bounds.from_env
        self.env_mode = self.for_env_in_torch = bounds.for_env_in_torch
        self.log_std = nn.Parameter(torch.zeros(self.size))

    def mode(self, outputs: Array) -> Array:
        return outputs

    def mode_in_torch(self, outputs: Tensor) -> Tensor:
        return outputs

    def sample(self, outputs: Array, rng: np.random.Generator) -> Array:
        return np.asarray(outputs + self.noise(outputs.shape, rng))

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        std = np.exp(self.log_std.numpy(force=True))
        return np.asarray(std * rng.standard_normal(shape, np.float32))

    def log_prob_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return both for each row, as they are before actions are clipped to the bounds."""
        log_scale = self.log_std.sum() + 0.5 * self.size * math.log(2 * math.pi)
        distance = ((actions - outputs) / self.log_std.exp()).square().sum(1)
        return -0.5 * distance - log_scale, (0.5 * self.size + log_scale).expand(len(outputs))


def squashed_sample(means: Values, log_stds: Values, noise: Values) -> tuple[Values, Values]:
    """Return tanh(u) and u = mean + std * noise. All are [row, action], as arrays or as tensors."""
    library: Any = np if isinstance(means, np.ndarray) else torch
    u = means + library.exp(log_stds) * noise
    return library.tanh(u), u


def squashed_gaussian(means: Tensor, log_stds: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return a = tanh(mean + std * noise), [row, action], and its log-density, [row].

    That is the Gaussian's, less log(1 - a^2), which is written so that it stays finite near 1.
    """
    actions, u = squashed_sample(means, log_stds, noise)
    gaussian = -0.5 * noise.square() - log_stds - 0.5 * math.log(2 * math.pi)
    log_derivatives = 2 * (math.log(2) - u - nn.functional.softplus(-2 * u))
    return actions, (gaussian - log_derivatives).sum(1)


Distribution = Categorical | Gaussian


def distribution_for(space: Space[Any]) -> Distribution | None:
    """Return the distribution for an action space, or None if there is none for its kind."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Categorical(space)
    return Gaussian(space) if isinstance(space, spaces.Box) else None
