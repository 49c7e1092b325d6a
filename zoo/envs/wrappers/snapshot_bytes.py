"""One env's snapshot as bytes, of which a buffer can hold and save many thousands."""

import json
from typing import Any

import numpy as np

from zoo.storage import archive

FRAMES = "frames"  # where the snapshot of an env that stacks frames keeps them


def to_bytes(snapshot: Any, stacked: bool = False) -> bytes:
    """Encode a snapshot as a line of JSON and then its arrays, without frames if `stacked`."""
    if stacked and isinstance(snapshot, dict) and FRAMES in snapshot:
        snapshot = snapshot | {FRAMES: None}
    arrays: archive.Arrays = {}
    tree = archive.pack(snapshot, arrays)
    shapes = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    data = (array.tobytes() for array in arrays.values())
    return b"".join([json.dumps([tree, shapes]).encode(), b"\n", *data])


def each_to_bytes(snapshots: Any, stacked: bool) -> list[bytes]:
    """Encode each snapshot. The rows of one array share their JSON, which is the slow part."""
    if isinstance(snapshots, np.ndarray) and snapshots.ndim > 1 and snapshots.dtype.kind in "uif":
        head = to_bytes(snapshots[0], stacked).partition(b"\n")[0] + b"\n"
        return [head + row.tobytes() for row in snapshots]
    return [to_bytes(snapshot, stacked) for snapshot in snapshots]


def from_bytes(saved: bytes, frames: Any) -> Any:
    head, _, data = saved.partition(b"\n")
    (tree, shapes), arrays, start = json.loads(head), {}, 0
    for name, (dtype, shape) in shapes.items():
        arrays[name] = np.ndarray(shape, archive.numeric_dtype(dtype), data, start).copy()
        start += arrays[name].nbytes
    snapshot = archive.unpack(tree, arrays)
    if frames is not None and isinstance(snapshot, dict) and FRAMES in snapshot:
        return snapshot | {FRAMES: frames}
    return snapshot
