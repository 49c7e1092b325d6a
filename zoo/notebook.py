"""Shows progress, figures and recordings under a notebook's cell."""

from html import escape
from pathlib import Path
from typing import Any

from rich.console import Console


def in_notebook() -> bool:
    return Console().is_jupyter


def _ipython() -> Any:
    from IPython import display

    return display


class ProgressBar:
    """A bar in plain HTML, since those of rich need ipywidgets."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, fraction: float, text: str) -> None:
        bar = f'<progress value="{min(fraction, 1):.3f}"></progress> {escape(text)}'
        forms = {"text/plain": text, "text/html": f'<div style="white-space: pre">{bar}</div>'}
        if self._handle:
            self._handle.update(forms, raw=True)
        else:
            self._handle = _ipython().display(forms, raw=True, display_id=True)


def show_png(content: bytes) -> None:
    _ipython().display(_ipython().Image(content, format="png"))


def show_recording(path: Path) -> None:
    """Embed a GIF or an MP4, so that the notebook keeps it."""
    ipython = _ipython()
    if path.suffix.lower() == ".gif":
        ipython.display(ipython.Image(path.read_bytes(), format="gif"))
    else:
        options = {"mimetype": "video/mp4", "html_attributes": "controls autoplay loop muted"}
        ipython.display(ipython.Video(path.read_bytes(), embed=True, **options))
