"""Gives a network the parts of an observation by name, each in its own shape."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import Space, spaces
from torch import Tensor, nn

from zoo.spaces import is_convolved, leaves, paths

VECTOR = "vector"
Shape = tuple[int, ...]


class Part(NamedTuple):
    source: str  # its key in the output of `Inputs`
    columns: slice
    shape: Shape


class Shapes(dict[str, Shape]):
    """The shapes of what `Inputs` gives. It also knows the space that they come from."""

    space: Space[Any]

    def parts(self) -> dict[str, Part]:
        """Return where each of the space's parts lies. Nested keys are joined by dots."""
        found, grids, start = {}, 0, 0
        for path, (leaf, _) in zip(paths(self.space), leaves(self.space), strict=True):
            if is_convolved(leaf):
                part = Part(f"grid{grids}", slice(None), self[f"grid{grids}"])
                grids += 1
            else:
                width = spaces.flatdim(leaf)
                is_one_hot = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
                shape = (width,) if is_one_hot or not leaf.shape else leaf.shape
                part = Part(VECTOR, slice(start, start + width), shape)
                start += width
            found[".".join(path)] = part
        return found


class ByParts(nn.Module):
    """Holds a network that `takes_parts`: a dict of tensors, or one if the space has no parts."""

    def __init__(self, build: Any, shapes: Shapes, *layers: Any) -> None:
        super().__init__()
        self._parts = shapes.parts()
        self._is_nested = isinstance(shapes.space, spaces.Dict | spaces.Tuple)
        self.network = build(self._given({k: p.shape for k, p in self._parts.items()}), *layers)

    def _given(self, by_name: dict[str, Any]) -> Any:
        return by_name if self._is_nested else by_name[""]

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        tensors = {
            name: inputs[source][:, columns].unflatten(1, shape)
            if source == VECTOR
            else inputs[source]
            for name, (source, columns, shape) in self._parts.items()
        }
        features: Tensor = self.network(self._given(tensors))
        return features
