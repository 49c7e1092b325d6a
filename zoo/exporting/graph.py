"""A policy as a torch module with flat, named inputs, which is the form that is exported."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zoo.protocols.masks import ACTION_MASK, Masks, given_by_part, in_observation, option_counts
from zoo.protocols.policy import Policy
from zoo.spaces import leaves, nested, paths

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

    It returns the action's parts, then for a recurrent policy the next state. The policy's
    networks are no submodules, so a trace keeps only the weights that acting uses.
    """

    def __init__(self, policy: Policy, has_masks: bool) -> None:
        super().__init__()
        self.policy, self.has_masks = policy, has_masks
        space, actions = policy.observation_space, policy.action_space
        self.inputs = [
            Port.of(name, leaf)
            for name, (leaf, _) in zip(_names(space), leaves(space), strict=True)
        ]
        self.outputs = [
            Port.of(".".join([ACTION, *path]), leaf)
            for path, (leaf, _) in zip(paths(actions), leaves(actions), strict=True)
        ]
        self._has_mask_input = has_masks and not in_observation(space)
        if self._has_mask_input:
            self.inputs.append(Port(ACTION_MASK, (sum(option_counts(actions)),), "bool"))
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

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        # onnxruntime has few operations for the narrow types. Bytes keep theirs, which has a scale.
        values = (
            each.long() if each.dtype in (torch.int8, torch.int16) else each for each in inputs
        )
        masks = None
        observations = nested(self.policy.observation_space, values)
        if self._has_mask_input:
            masks = next(values)
        elif self.has_masks:
            masks = self._flat_masks(observations[ACTION_MASK], inputs[0])
        actions, state = self.policy.predict_in_torch(observations, next(values, None), masks)
        outputs = [
            part.reshape(-1, *port.shape).to(getattr(torch, port.dtype))
            for (_, part), port in zip(
                leaves(self.policy.action_space, actions), self.outputs, strict=False
            )
        ]
        if state is not None:
            outputs.append(state)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _flat_masks(self, given: Any, like: Tensor) -> Tensor:
        masks = []
        for part, mask in given_by_part(self.policy.action_space, given):
            size = sum(option_counts(part))
            ones = like.new_ones(like.shape[0], size) if mask is None else mask.reshape(-1, size)
            masks.append(ones.float())
        return torch.cat(masks, 1) != 0


def _names(space: Space[Any]) -> list[str]:
    """Name a Dict's parts by their keys, and a Tuple's observation.0 and so on."""
    names = [".".join(path) for path in paths(space)]
    first_keys = {name.partition(".")[0] for name in names}
    if isinstance(space, spaces.Dict) and not {ACTION, STATE, NEXT_STATE, ""} & first_keys:
        return names
    return [".".join([OBSERVATION, *path]) for path in paths(space)]
