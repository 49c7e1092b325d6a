"""Saving matplotlib figures."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.errors import ZooError
from zoo.storage.files import StrPath, replacing, user_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".pdf", ".svg")


def figure_path(name: StrPath) -> Path:
    """Where a user wants a figure, which is to be checked before the work that it shows."""
    path = user_path(name)
    if path.suffix.lower() not in FORMATS:
        raise ZooError(f"Cannot draw {path}. Name a file that ends in {', '.join(FORMATS)}.")
    return path


def save_figure(figure: "Figure", path: Path) -> Path:
    drawn = BytesIO()  # matplotlib's PDF writer hides a full disk behind an error of its own
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a box in a name says as much
        figure.savefig(drawn, dpi=120, format=path.suffix[1:].lower())
    with replacing(path) as partial:
        partial.write_bytes(drawn.getbuffer())
    return path
