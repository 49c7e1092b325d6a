"""The steps that SB3 takes in numpy around its networks, in torch, so that they can be exported."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import Tensor
from torch.distributions import Distribution

from zoo_sb3.frames import Frames
from zoo_sb3.normalizer import observation_moments
from zoo_sb3.preprocessing import Preprocessing
from zoo_sb3.spaces import by_key, from_keys, parts

Tensors = dict[str, Tensor]


def standardized(values: Tensor, moments: RunningMeanStd, epsilon: float, clip: float) -> Tensor:
    """Return what VecNormalize makes of `values`."""
    mean, std = torch.tensor(moments.mean), torch.tensor((moments.var + epsilon) ** 0.5)
    return ((values - mean) / std).float().clamp(-float(clip), float(clip))


def within_bounds(network: BasePolicy, actions: Tensor) -> Tensor:
    """Scale or clip a network's continuous actions, as `BasePolicy.predict` does."""
    if not isinstance(space := network.action_space, spaces.Box):
        return actions
    low, high = (torch.tensor(bound).flatten() for bound in (space.low, space.high))
    if network.squash_output:
        return low + 0.5 * (actions + 1) * (high - low)
    return actions.maximum(low).minimum(high)


@contextmanager
def unchecked_distributions() -> Iterator[None]:
    """Turn off torch's checks of a distribution's parameters, which branch on their values."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)


def lstm_step(lstm: torch.nn.LSTM, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs and the next state, whose columns are each layer's h, and then each c."""
    cells = list(state.split(lstm.hidden_size, 1))
    for h, weights in enumerate(lstm.all_weights):
        c = lstm.num_layers + h
        cells[h], cells[c] = torch.lstm_cell(inputs, (cells[h], cells[c]), *weights)
        inputs = cells[h]
    return inputs, torch.cat(cells, 1)


def preprocessed(steps: Preprocessing, observations: Any) -> Any:
    """Return what `steps(observations)` does."""
    frames = _split(steps.frames, observations)
    is_padding = _is_padding(steps.frames, frames)
    frames = {key: layout.transpose(frames[key]) for key, layout in steps.layouts.items()}
    if steps.normalizes_frames:
        target = parts(steps.network_space)
        frames = {k: _typed(v, target[k]) for k, v in _normalized(steps, frames).items()}
    stacks = {}
    for key, layout in steps.layouts.items():
        each = frames[key]
        if is_padding is not None:
            each = each.masked_fill(
                is_padding.reshape(*is_padding.shape, *[1] * (each.ndim - 2)), 0
            )
        axis = 1 if layout.axis == 0 else -1
        stacks[key] = torch.cat(each.unbind(1), axis) if steps.frames.count > 1 else each[:, 0]
    return from_keys(stacks if steps.normalizes_frames else _normalized(steps, stacks))


def _typed(values: Tensor, space: Any) -> Tensor:
    return values.to(getattr(torch, space.dtype.name))


def _split(frames: Frames, observations: Any) -> Tensors:
    space, values = parts(frames.space), by_key(observations)
    if values.keys() != space.keys():  # a Dict that was flattened, one key after another
        columns = observations.split([frames.count * spaces.flatdim(p) for p in space.values()], 1)
        values = {key: _typed(v, space[key]) for key, v in zip(space, columns, strict=True)}
    return {
        key: values[key].reshape(-1, frames.count, *(p.shape or ())) for key, p in space.items()
    }


def _is_padding(frames: Frames, split: Tensors) -> Tensor | None:
    if frames.padding is None:
        return None
    differences = sum(
        (split[key].float() != torch.tensor(padding).float())[..., None].flatten(2).sum(2)
        for key, padding in frames.padding.items()
    )
    leading = (torch.as_tensor(differences).cumsum(1) == 0).sum(1, keepdim=True)
    if frames.starts_blank:
        leading = leading - 1
    return torch.arange(frames.count) < leading.clamp(max=frames.count - 1)


def _normalized(steps: Preprocessing, values: Tensors) -> Tensors:
    if (normalizer := steps.normalizer) is None:
        return values
    values = dict(values)
    for key, moments in observation_moments(normalizer).items():
        layout, limits = steps.layouts[key], (normalizer.epsilon, normalizer.clip_obs)
        if steps.normalizes_transposed:
            values[key] = standardized(values[key], moments, *limits)
        else:
            original = layout.transpose_back(values[key])
            values[key] = layout.transpose(standardized(original, moments, *limits))
    return values
