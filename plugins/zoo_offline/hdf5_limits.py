"""Refuses an HDF5 file that would read other files, or unpack to far more than it holds."""

from pathlib import Path

import h5py

MOST_PACKED = 1100  # times, which is just beyond what gzip can do
SPARE_BYTES = 2**24


def require_plain(path: Path) -> None:
    """Raises `ValueError`. HDF5 fills in rows that were never written, at no cost to the file."""
    left = MOST_PACKED * path.stat().st_size + SPARE_BYTES
    links: list[tuple[str, object]] = []
    with h5py.File(path) as file:
        file.visititems_links(lambda *link: links.append(link))
        for name, link in links:
            column = file[name] if isinstance(link, h5py.HardLink) else None
            if column is None or h5py.h5o.get_info(column.id).rc > 1:
                raise ValueError(f"{name} is a link")
            if isinstance(column, h5py.Dataset):
                if column.external or column.is_virtual:
                    raise ValueError(f"{name} is stored in another file")
                left -= column.nbytes
    if left < 0:
        raise ValueError("it declares far more rows than it holds")
