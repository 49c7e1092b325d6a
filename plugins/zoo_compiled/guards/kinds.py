"""Sorts Python's objects by whether a recording can know all that they hold and do."""

import re
import types
from collections import OrderedDict, defaultdict, deque, namedtuple
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

ATOMS = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, type(...), PurePath),
    *(np.generic, np.dtype, re.Pattern, types.CodeType, type(NotImplemented), types.UnionType),
    *(
        torch.Size,
        torch.dtype,
        torch.device,
        torch.memory_format,
        torch.layout,
        torch.finfo,
        torch.iinfo,
    ),
    *(torch._ops.OpOverloadPacket, torch._ops.OpOverload, torch._ops._OpNamespace),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.GenericAlias),
    type(vars(namedtuple("Single", "field"))["field"]),  # a named tuple's field
)
OPEN_BASES = object, dict, OrderedDict, defaultdict, list, tuple, set, frozenset, deque
HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time

# What compiled code of these packages returns depends on its arguments alone, with some exceptions.
PURE = "builtins", "math", "operator", "itertools", "functools", "collections", "abc", "typing"
PURE_PACKAGES = {*PURE, *(f"_{name}" for name in PURE), "torch", "numpy", "types", "_warnings"}
PURE_PACKAGES |= {"bisect", "_bisect"}
IMPURE = {"open", "input", "eval", "exec", "globals", "locals", "breakpoint", "__import__", "id"}
IMPURE |= {"attrgetter", "methodcaller", "fromfile", "from_file", "Generator"}


def is_atom(value: object) -> bool:
    """Return True if it cannot change, and holds nothing that can."""
    return issubclass(type(value), ATOMS)


def is_open(value: object) -> bool:
    """Return True if all that it holds is in its attributes and its items."""
    kind: type = type(value)
    return _has_open_bases(kind)


@cache
def _has_open_bases(kind: type) -> bool:
    return all(
        base in (*OPEN_BASES, types.SimpleNamespace) or _is_python(base) for base in kind.__mro__
    )


def _is_python(kind: type) -> bool:
    compiled = types.BuiltinFunctionType, types.WrapperDescriptorType
    makers = (vars(kind).get(name) for name in ("__new__", "__init__"))
    if kind.__module__ == "typing":
        return True
    return bool(kind.__flags__ & HEAP_TYPE) and not any(
        isinstance(each, compiled) for each in makers
    )


def is_pure(function: Any) -> bool:
    """Return True for a compiled function or class that is known to hold and change nothing."""
    if isinstance(function, np.ufunc):
        return True
    if hasattr(function, "cache_clear"):  # its results last, and may be changed
        return False
    if isinstance(function, type) and _is_python(function):
        return all(map(is_pure, function.__bases__))
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or getattr(owner, "__module__", None) or ""
    name = getattr(function, "__name__", None)
    is_known = module.partition(".")[0] in PURE_PACKAGES and not module.startswith("numpy.random")
    return is_known and name is not None and name not in IMPURE


def name_of(value: object) -> str:
    """Return what to call an object in a reason."""
    if callable(value) and (name := getattr(value, "__qualname__", None)):
        return str(name)
    return f"a {type(value).__name__} object"
