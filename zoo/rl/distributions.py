"""Action distributions, whose parameters are an actor's outputs, [row, size].

Sampling happens in numpy, since the env wants arrays anyway, and log-probabilities in torch.
Actions are flat, [row, entry]: indices from 0, or numbers for which the bounds are -1 and 1.
`for_env` and `from_env` convert them to and from the env's own.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any, TypeVar, cast

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.nn import Bounds
from zoo.protocols.masks import option_counts
from zoo.spaces import has_parts, is_numeric, leaves, nested

Array = NDArray[Any]
Values = TypeVar("Values", Array, Tensor)
ILLEGAL = -1e30  # minus infinity would make 0 * log(0) in the entropy NaN


def masked(scores: Values, action_masks: Values | None) -> Values:
    """Rule out the illegal actions in logits or Q values. Both are [row, action].

    An illegal action then has no probability and no gradient, adds no entropy, and is never a
    maximum. Scores beyond the masks' width, which are the means of a `Joint`, stay as they are.
    """
    if action_masks is None:
        return scores
    if (width := action_masks.shape[-1]) < scores.shape[-1]:
        library: Any = np if isinstance(scores, np.ndarray) else torch
        columns = masked(scores[..., :width], action_masks), scores[..., width:]
        return cast(Values, library.concatenate(columns, -1))
    if isinstance(scores, np.ndarray):
        return np.where(action_masks, scores, np.float32(ILLEGAL))
    return scores.masked_fill(~action_masks, ILLEGAL)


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
        self._slices = _slices(self.sizes)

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


class Joint(nn.Module):
    """Independent distributions for the parts of a Dict or a Tuple.

    In outputs and actions, the discrete parts come first, and then the Boxes, each in the space's
    order. So the logits line up with the masks. Actions are floats, and so are their indices.
    """

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.space, spaces_of_parts = space, [leaf for leaf, _ in leaves(space)]
        is_box = [isinstance(leaf, spaces.Box) for leaf in spaces_of_parts]
        self._order = sorted(range(len(is_box)), key=is_box.__getitem__)
        ordered = [spaces_of_parts[index] for index in self._order]
        parts: list[Any] = [
            Gaussian(leaf) if isinstance(leaf, spaces.Box) else Categorical(leaf)
            for leaf in ordered
        ]
        self.parts: Any = nn.ModuleList(parts)
        self.sizes, self.size = option_counts(space), sum(part.size for part in parts)
        self._outputs = _slices(part.size for part in parts)
        self._entries = _slices(math.prod(leaf.shape or ()) for leaf in ordered)

    def _split_outputs(self, outputs: Any) -> Iterator[tuple[Any, Any]]:
        return zip(self.parts, (outputs[:, columns] for columns in self._outputs), strict=True)

    def _split_actions(self, actions: Any) -> Iterator[tuple[Any, Any]]:
        for part, columns in zip(self.parts, self._entries, strict=True):
            own = actions[:, columns]
            if isinstance(part, Categorical):
                own = own.astype(np.int64) if isinstance(own, np.ndarray) else own.long()
            yield part, own

    def _nested(self, values: list[Any]) -> Any:
        return nested(self.space, (values[self._order.index(i)] for i in range(len(values))))

    def mode(self, outputs: Array) -> Array:
        modes = [part.mode(own) for part, own in self._split_outputs(outputs)]
        return np.concatenate(modes, 1, dtype=np.float32)

    def mode_in_torch(self, outputs: Tensor) -> Tensor:
        pairs = self._split_outputs(outputs)
        return torch.cat([part.mode_in_torch(own).to(outputs.dtype) for part, own in pairs], 1)

    def env_mode(self, outputs: Tensor) -> Any:
        return self._nested([part.env_mode(own) for part, own in self._split_outputs(outputs)])

    def sample(self, outputs: Array, rng: np.random.Generator) -> Array:
        return self.mode(outputs + self.noise(outputs.shape, rng))

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.concatenate(
            [part.noise((*shape[:-1], part.size), rng) for part in self.parts], -1
        )

    def log_prob_and_entropy(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return both for each row, as sums over the parts."""
        log_prob = entropy = outputs.new_zeros(())
        for (part, own), columns in zip(self._split_actions(actions), self._outputs, strict=True):
            own_log_prob, own_entropy = part.log_prob_and_entropy(outputs[:, columns], own)
            log_prob, entropy = log_prob + own_log_prob, entropy + own_entropy
        return log_prob, entropy

    def for_env(self, actions: Array) -> Any:
        return self._nested([part.for_env(own) for part, own in self._split_actions(actions)])

    def for_env_in_torch(self, actions: Tensor) -> Any:
        pairs = self._split_actions(actions)
        return self._nested([part.for_env_in_torch(own) for part, own in pairs])

    def from_env(self, actions: Any) -> Array:
        values = [value for _, value in leaves(self.space, actions)]
        pairs = zip(self.parts, self._order, strict=True)
        return np.concatenate([part.from_env(values[i]) for part, i in pairs], 1, dtype=np.float32)


def _slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


Distribution = Categorical | Gaussian | Joint


def distribution_for(space: Space[Any]) -> Distribution | None:
    """Return the distribution for an action space, or None if there is none for its kind."""
    if not (is_numeric(space) and any(leaves(space))):
        return None
    if has_parts(space):
        return Joint(space)
    return Gaussian(space) if isinstance(space, spaces.Box) else Categorical(space)
