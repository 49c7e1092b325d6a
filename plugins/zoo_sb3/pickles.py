"""Reads the arrays and spaces in a pickle, without the packages or versions that wrote it."""

import io
import pickle
from typing import Any

from gymnasium import Space, spaces

# The only globals that a pickle may call. They rebuild arrays and dicts of arrays.
BUILDERS = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class Record:
    """A stand-in for a pickled object, with its attributes and none of its code."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


class RecordUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        current = module.replace("numpy.core.", "numpy._core.")  # NumPy 2 renamed it
        if (current, name) in BUILDERS:
            return super().find_class(current, name)
        return type(name, (Record,), {"__module__": module})


def read_records(content: bytes) -> Any:
    """Unpickle `content` with a `Record` for each object. This runs no code that it names."""
    return RecordUnpickler(io.BytesIO(content)).load()


def as_space(saved: Any) -> Space[Any]:
    """Return the Gymnasium space for a space, or its `Record`, of any Gym or Gymnasium version."""
    state = vars(saved)
    if "low" in state:
        return spaces.Box(state["low"], state["high"], state["low"].shape, state["dtype"])
    if isinstance(state.get("spaces"), dict):
        # As a list the keys keep their order, which is that of the network's inputs.
        return spaces.Dict([(key, as_space(part)) for key, part in state["spaces"].items()])
    if "nvec" in state:
        return spaces.MultiDiscrete(state["nvec"], state["dtype"], start=state.get("start"))
    if "n" in state and state.get("_shape", state.get("shape")):
        return spaces.MultiBinary(state["n"])
    if "n" in state:
        return spaces.Discrete(state["n"], start=state.get("start", 0))
    raise ValueError(f"SB3 has no policies for a {type(saved).__name__} space")
