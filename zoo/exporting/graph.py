"""A policy as a torch module with flat, named inputs, which is the form that is exported."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.protocols.masks import ACTION_MASK, Masks, in_observation, option_counts
from zoo.protocols.policy import Policy
from zoo.spaces import leaves, paths

OBSERVATION, ACTION = "observation", "action"
STATE, NEXT_STATE = "recurrent_state", "next_recurrent_state"


@dataclass(frozen=True)
class Port:
    """An input or an output. Its `shape` leaves out the batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, name: str, space: Space[Any]) -> "Port":
        return cls(name, tuple(map(int, space.shape or ())), np.dtype(space.dtype).name)


class Graph(nn.Module):
    """Takes the observation's parts, then any mask, then any state.

    It returns the actions, or for a recurrent policy the actions and the next state. The policy's
    networks are no submodules, so a trace keeps only the weights that acting uses.
    """

    def __init__(self, policy: Policy, has_masks: bool) -> None:
        super().__init__()
        self.policy, self.has_masks = policy, has_masks
        space = policy.observation_space
        self.inputs = [
            Port.of(name, leaf)
            for name, (leaf, _) in zip(_names(space), leaves(space), strict=True)
        ]
        self.outputs = [Port.of(ACTION, policy.action_space)]
        self._mask_size = sum(option_counts(policy.action_space))
        self._has_mask_input = has_masks and not in_observation(space)
        if self._has_mask_input:
            self.inputs.append(Port(ACTION_MASK, (self._mask_size,), "bool"))
        if policy.recurrent_size:
            self.inputs.append(Port(STATE, (policy.recurrent_size,), "float32"))
            self.outputs.append(Port(NEXT_STATE, (policy.recurrent_size,), "float32"))

    def arrays(
        self, observations: Any, masks: Masks | None, state: NDArray[Any] | None
    ) -> list[NDArray[Any]]:
        """Return the values of `inputs` for a batch."""
        values = [value for _, value in leaves(self.policy.observation_space, observations)]
        if self._has_mask_input:
            values.append(masks)
        if self.policy.recurrent_size:
            values.append(state)
        return [np.array(v, port.dtype) for v, port in zip(values, self.inputs, strict=True)]

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        # onnxruntime has few operations for the narrow types. Bytes keep theirs, which has a scale.
        values = (
            each.long() if each.dtype in (torch.int8, torch.int16) else each for each in inputs
        )
        masks = None
        observations = _nested(self.policy.observation_space, values)
        if self._has_mask_input:
            masks = next(values)
        elif self.has_masks:
            masks = observations[ACTION_MASK].reshape(-1, self._mask_size).float() != 0
        actions, state = self.policy.predict_in_torch(observations, next(values, None), masks)
        port = self.outputs[0]
        actions = actions.reshape(-1, *port.shape).to(getattr(torch, port.dtype))
        return actions if state is None else (actions, state)


def _names(space: Space[Any]) -> list[str]:
    """Name a Dict's parts by their keys, and a Tuple's observation.0 and so on."""
    names = [".".join(path) for path in paths(space)]
    if isinstance(space, spaces.Dict) and not {ACTION, STATE, NEXT_STATE, ""} & set(names):
        return names
    return [".".join([OBSERVATION, *path]) for path in paths(space)]


def _nested(space: Space[Any], values: Iterator[Tensor]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, values) for part in space.spaces)
    return next(values)
