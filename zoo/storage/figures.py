"""Saves matplotlib figures."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.errors import ZooError
from zoo.notebook import in_notebook, show_png
from zoo.storage.files import StrPath, replacing, user_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".pdf", ".svg")


def figure_path(name: StrPath) -> Path:
    """Check a figure's file name and return its path. Call it before any slow work."""
    path = user_path(name)
    if path.suffix.lower() not in FORMATS:
        raise ZooError(f"Cannot draw {path}. Name a file that ends in {', '.join(FORMATS)}.")
    return path


def save_figure(figure: "Figure", path: Path, inline: bool = True) -> Path:
    """Write the figure. With `inline`, a notebook also shows it."""
    content = _rendered(figure, path.suffix[1:].lower())
    with replacing(path) as partial:
        partial.write_bytes(content)
    if inline and in_notebook():
        show_png(content if path.suffix.lower() == ".png" else _rendered(figure, "png"))
    return path


def _rendered(figure: "Figure", file_format: str) -> bytes:
    buffer = BytesIO()  # matplotlib's PDF writer hides a full disk behind an error of its own
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the figure shows a missing glyph as a box
        figure.savefig(buffer, dpi=120, format=file_format)
    return buffer.getvalue()
