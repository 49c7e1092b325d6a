"""One safetensors file that holds a tree of arrays and JSON values: weights, or a checkpoint.

The metadata key "zoo" holds JSON with the file's kind, its format version, a checksum, the
tree, and perhaps a seal. In the tree, `{"$array": name}` and `{"$tensor": name}` point to stored
arrays, and other "$" tags stand for what JSON lacks.
"""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from zoo.errors import ZooError, one_line
from zoo.storage.files import replacing
from zoo.storage.seals import seal

FORMAT = 3
# The exceptions that code raises on data with an unexpected structure.
MALFORMED = ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError
Arrays = dict[str, NDArray[Any]]


def write(path: Path, kind: str, tree: Mapping[str, Any], sealed: bool = False) -> None:
    arrays: Arrays = {}
    content = pack(tree, arrays)
    checksum = _digest(content, arrays)
    header = {"kind": kind, "format": FORMAT, "sha256": checksum, "tree": content}
    if sealed:
        header["seal"] = seal(checksum)
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:  # straight from the arrays, as a copy of a large buffer may not fit in memory
            safetensors.numpy.save_file(arrays, partial, {"zoo": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        partial.chmod(mode)  # safetensors leaves a file that only its owner can read


def read(path: Path, kind: str) -> dict[str, Any]:
    if not path.is_file():
        raise ZooError(f"There is no {kind} file at {path}. Check the path.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "zoo" not in metadata:
                raise ZooError(
                    f"{path} is a safetensors file that zoo did not write. "
                    "Give a run folder, or a weights file from one."
                )
            header = json.loads(metadata["zoo"])
            check_format(path, header["format"])
            if header["kind"] != kind:
                raise ZooError(
                    f"{path} is a {header['kind']} file, not a {kind} file. Give its run folder."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(header["tree"], arrays):
            raise ValueError("its checksum does not match")
        return dict(unpack(header["tree"], arrays))
    except OSError as error:
        raise ZooError(f"Cannot read {path}: {error}. Check its permissions.") from error
    except (SafetensorError, *MALFORMED) as error:
        raise ZooError(
            f"{path} is damaged, or is not a zoo {kind} file ({error}). Get a fresh copy."
        ) from error


def has_own_seal(path: Path) -> bool:
    """Return True if this user's key sealed the file. Call `read` first, to verify its checksum."""
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["zoo"])
    return bool(header.get("seal") == seal(header["sha256"]))


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report errors from using a file's tree as faults of that file. Checksums can be forged."""
    try:
        yield
    except MALFORMED as error:
        raise ZooError(
            f"{path} does not hold what this zoo and its plugins expect ({one_line(error)}). Get "
            "a fresh copy, or the versions that wrote it."
        ) from error


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise ZooError(
            f"{path} has format {version}, and this zoo reads up to {FORMAT}. Upgrade zoo."
        )


def pack(value: object, arrays: Arrays, name: str = "") -> Any:
    """Return `value` as JSON, and move its arrays into `arrays` under their dotted paths."""
    torch = sys.modules.get("torch")  # there can be no tensor unless someone imported torch
    if torch and isinstance(value, torch.Tensor):
        return {"$tensor": pack(value.detach().cpu().numpy(), arrays, name)["$array"]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        name = name if name not in arrays else f"{name}#{len(arrays)}"
        arrays[name] = np.asarray(value, order="C")
        return {"$array": name}
    if isinstance(value, np.number | np.bool_):
        return {"$scalar": [value.dtype.name, value.item()]}
    if isinstance(value, Mapping):
        items = {k: pack(v, arrays, f"{name}.{k}" if name else str(k)) for k, v in value.items()}
        if all(isinstance(key, str) and not key.startswith("$") for key in items):
            return items
        return {"$items": [[pack(key, arrays, name), item] for key, item in items.items()]}
    if isinstance(value, list | tuple):
        packed = [pack(item, arrays, f"{name}.{i}") for i, item in enumerate(value)]
        return packed if isinstance(value, list) else {"$tuple": packed}
    if value is None or isinstance(value, str | int | float):
        return value
    raise ZooError(
        f"Cannot store '{name}', a {type(value).__name__}. State is made of numeric arrays, "
        "tensors, numbers, strings, lists, tuples and dicts."
    )


def unpack(value: Any, arrays: Arrays) -> Any:
    match value:
        case {"$array": name}:
            return arrays[name]
        case {"$tensor": name}:
            import torch

            return torch.from_numpy(arrays[name])
        case {"$scalar": [dtype, number]}:
            return numeric_dtype(dtype).type(number)
        case {"$items": items}:
            return {unpack(key, arrays): unpack(item, arrays) for key, item in items}
        case {"$tuple": items}:
            return tuple(unpack(items, arrays))
        case dict():
            return {key: unpack(item, arrays) for key, item in value.items()}
        case list():
            return [unpack(item, arrays) for item in value]
    return value


def numeric_dtype(name: str) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} is not a number type")
    return dtype


def _digest(content: object, arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
