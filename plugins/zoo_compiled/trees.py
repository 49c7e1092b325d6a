"""Takes apart and builds the dicts, tuples and dataclasses that a method takes and gives."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import is_dataclass
from types import MethodType
from typing import Any

from torch import Tensor

Build = Callable[[Any], Any]
IN_SIGNATURE = type(None), bool, str


class Arguments:
    """A call's tensors, numbers and other objects, and a `signature` of all else about it."""

    __slots__ = "given", "numbers", "objects", "signature", "tensors"

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.given = arguments
        self.tensors: list[Tensor] = []
        self.numbers: list[Any] = []
        self.objects: list[Any] = [arguments[0]]
        self.signature: list[Any] = []
        self._add(arguments[1:])

    def _add(self, values: Iterable[Any]) -> None:
        signature = self.signature
        for value in values:
            kind = type(value)
            if kind is Tensor:
                signature += value.shape, value.dtype, value.requires_grad
                self.tensors.append(value.contiguous())
            elif kind is dict:
                signature += kind, *value
                self._add(value.values())
                signature.append(...)
            elif kind is float or kind is int:
                signature.append(kind)
                self.numbers.append(value)
            elif kind in IN_SIGNATURE:
                signature.append(value)
            elif kind is MethodType:  # which is a new object in each call
                signature.append(value.__func__)
                self.objects.append(value.__self__)
            elif (parts := parts_of(value)) is not None:
                signature += kind, *parts
                self._add(parts.values())
                signature.append(...)
            else:
                signature.append(kind)
                self.objects.append(value)


def parts_of(value: Any) -> dict[Any, Any] | None:
    if type(value) is dict:
        return value
    if type(value) is list or isinstance(value, tuple):
        return dict(enumerate(value))
    is_instance = is_dataclass(value) and not isinstance(value, type)
    return vars(value) if is_instance and hasattr(value, "__dict__") else None


def builder(value: Any, of_leaf: Callable[[Any], Build | None]) -> Build:
    """Return a function that builds the like of `value` anew.

    `of_leaf` returns such a function for a leaf, and None for a container that is to be rebuilt.
    """
    if build := of_leaf(value):
        return build
    parts = [(key, builder(each, of_leaf)) for key, each in (parts_of(value) or {}).items()]
    kind: Any = type(value)
    if kind is dict:
        return lambda source: {key: build(source) for key, build in parts}
    if isinstance(value, list | tuple):
        make = getattr(kind, "_make", kind)
        return lambda source: make([build(source) for _, build in parts])
    blank = copy(value)
    vars(blank).clear()

    def build_dataclass(source: Any) -> Any:
        vars(new := copy(blank)).update({key: build(source) for key, build in parts})
        return new

    return build_dataclass


def leaves(value: Any) -> list[Any]:
    parts = parts_of(value)
    return [value] if parts is None else [leaf for each in parts.values() for leaf in leaves(each)]
