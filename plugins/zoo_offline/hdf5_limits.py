"""Refuses an HDF5 file that would read other files, or unpack to far more than it holds."""

import math
from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import h5py
from gymnasium import Space, spaces
from minari.dataset.minari_storage import is_image_space
from PIL import Image

MAX_COMPRESSION = 1100  # a ratio just beyond what gzip can reach
SPARE_BYTES = 2**24


def require_plain(path: Path, encoded: Mapping[str, Space[Any]]) -> None:
    """Raise `ValueError` for an unsafe file. `encoded` has the spaces of its JPEG columns."""
    if not path.is_file():
        raise ValueError(f"it has no file {path.name}")
    limit = MAX_COMPRESSION * path.stat().st_size + SPARE_BYTES
    with h5py.File(path) as file:
        images = (
            size
            for episode in file.values()
            for name, space in encoded.items()
            for size in _image_bytes(episode[name], space)
        )
        if any(total > limit for total in accumulate(chain(_column_bytes(file), images))):
            raise ValueError("it declares far more than it holds")


def _column_bytes(file: h5py.File) -> Iterator[int]:
    """Yield each column's size once read. Rows that were never written take no space on disk."""
    links: list[tuple[str, object]] = []
    file.visititems_links(lambda *link: links.append(link))
    for name, link in links:
        column = file[name] if isinstance(link, h5py.HardLink) else None
        if column is None or h5py.h5o.get_info(column.id).rc > 1:
            raise ValueError(f"{name} is a link")
        if isinstance(column, h5py.Dataset):
            if column.external or column.is_virtual:
                raise ValueError(f"{name} is stored in another file")
            yield column.nbytes
            if column.dtype.kind == "O" and column.ndim:  # rows of any length, which may be shared
                yield from map(len, column)


def _image_bytes(column: Any, space: Space[Any]) -> Iterator[int]:
    """Yield each image's decoded size from its header, since Minari decodes without a check."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _image_bytes(column[key], part)
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space.spaces):
            yield from _image_bytes(column[f"_index_{index}"], part)
    elif is_image_space(space):
        for row in column[()]:
            with Image.open(BytesIO(row)) as image:
                yield math.prod(image.size) * len(image.getbands())
