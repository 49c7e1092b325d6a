"""The steps that SB3 takes in numpy around its networks, in torch, so that they can be exported."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor
from torch.distributions import Distribution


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
