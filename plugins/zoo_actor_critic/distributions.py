"""How an actor's outputs become actions.

Acting happens in numpy, since the env wants arrays anyway, and scoring in torch.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.nn import Bounds

Array = NDArray[Any]


class Categorical(nn.Module):
    """One independent choice for each entry of the space. The outputs are their logits."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.space = space
        options = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
        self.sizes: list[int] = np.broadcast_to(options, space.shape or ()).ravel().tolist()
        self.size = sum(self.sizes)
        self._slices = [
            slice(e - n, e) for n, e in zip(self.sizes, np.cumsum(self.sizes), strict=True)
        ]

    def choose(self, outputs: Array, rng: np.random.Generator | None) -> Array:
        """The likeliest choices, or with `rng` a sample by the Gumbel-max trick."""
        scores = outputs
        if rng is not None:  # minus the log of an exponential is a Gumbel, and cheaper to draw
            scores = outputs - np.log(rng.standard_exponential(outputs.shape, np.float32) + 1e-30)
        if len(self._slices) == 1:
            return np.asarray(scores.argmax(1, keepdims=True))
        return np.stack([scores[:, part].argmax(1) for part in self._slices], axis=1)

    def for_env(self, choices: Array) -> Array:
        shaped = choices.reshape(len(choices), *(self.space.shape or ()))
        return np.asarray(shaped + getattr(self.space, "start", 0), self.space.dtype)

    def from_env(self, actions: Array) -> Array:
        return np.reshape(actions - getattr(self.space, "start", 0), (len(actions), -1))

    def score(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability and entropy."""
        log_prob = entropy = outputs.new_zeros(())
        # Softmax across rows is several times faster than along a short last axis.
        for logits, choice in zip(outputs.T.split(self.sizes), choices.T, strict=True):
            log_probs = logits.log_softmax(0)
            log_prob = log_prob + log_probs.gather(0, choice[None])[0]
            entropy = entropy - (log_probs.exp() * log_probs).sum(0)
        return log_prob, entropy


class Gaussian(nn.Module):
    """The outputs are means, on a scale where -1 and 1 are the bounds, if those are finite."""

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.size, bounds = math.prod(space.shape), Bounds(space)
        self.for_env, self.from_env = bounds.for_env, bounds.from_env
        self.log_std = nn.Parameter(torch.zeros(self.size))

    def choose(self, outputs: Array, rng: np.random.Generator | None) -> Array:
        if rng is None:
            return outputs
        std = np.exp(self.log_std.detach().cpu().numpy())
        return np.asarray(outputs + std * rng.standard_normal(outputs.shape, np.float32))

    def score(self, outputs: Tensor, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability and entropy, both from before the clipping."""
        log_scale = self.log_std.sum() + 0.5 * self.size * math.log(2 * math.pi)
        distance = ((choices - outputs) / self.log_std.exp()).square().sum(1)
        return -0.5 * distance - log_scale, (0.5 * self.size + log_scale).expand(len(outputs))


def distribution_for(space: Space[Any]) -> Categorical | Gaussian | None:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return Categorical(space)
    return Gaussian(space) if isinstance(space, spaces.Box) else None
