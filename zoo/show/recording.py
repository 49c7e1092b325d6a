"""Writes GIF and MP4 files a frame at a time, so that memory use does not grow with length."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image

from zoo.errors import ZooError
from zoo.storage.files import replacing

Frame = NDArray[np.uint8]
MAX_GIF_FPS = 50  # browsers slow anything faster down to 10 frames a second
TRANSPARENT = 255  # the palette entry that lets the previous frame show through
EXACT_COLOURS = 64  # how many of a frame's changed colours are kept as they are


def check_name(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4") or path.is_dir():
        raise ZooError(f"Cannot record to {path}. Name a file that ends in .gif or .mp4.")


@contextmanager
def recording(path: Path, fps: float) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that adds a frame to the file at `path`."""
    with replacing(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".gif":
            with closing(Gif(file, fps)) as gif:
                yield gif.add
        else:
            import imageio.v2 as imageio

            with imageio.get_writer(partial.absolute(), fps=fps, macro_block_size=2) as video:
                yield video.append_data
            try:  # imageio ignores ffmpeg's exit code, and the index is written last
                imageio.get_reader(partial.absolute()).close()
            except OSError as error:
                raise OSError("ffmpeg could not finish it") from error


class Gif:
    """A GIF writer that stores only changed pixels. Pillow's and imageio's buffer all frames."""

    def __init__(self, file: BinaryIO, fps: float) -> None:
        self._file, self._fps, self._count = file, fps, 0
        self._stride = math.ceil(fps / MAX_GIF_FPS)
        self._previous: Frame | None = None

    def add(self, frame: Frame) -> None:
        self._count += 1
        if (self._count - 1) % self._stride:
            return
        if self._previous is None:
            canvas = Image.new("P", (frame.shape[1], frame.shape[0]))
            self._file.writelines(GifImagePlugin.getheader(canvas, info={"loop": 0})[0])
            self._previous = ~frame
        differs = frame != self._previous
        changed, self._previous = differs[..., 0] | differs[..., 1] | differs[..., 2], frame
        left, top, right, bottom = Image.fromarray(changed).getbbox() or (0, 0, 1, 1)
        box = np.s_[top:bottom, left:right]

        indices = np.full(changed[box].shape, TRANSPARENT, np.uint8)
        indices[changed[box]], palette = _quantised(frame[box][changed[box]])
        image = Image.fromarray(indices)
        image.putpalette([*palette, *[0] * 768][:768])
        # Delays are whole hundredths of a second, so round the clock rather than each delay.
        start, end = (round(100 * (self._count - 1 + n) / self._fps) for n in (0, self._stride))
        options = {"transparency": TRANSPARENT, "disposal": 1, "include_color_table": True}
        self._file.writelines(
            GifImagePlugin.getdata(image, (left, top), duration=10 * (end - start), **options)
        )

    def close(self) -> None:
        self._file.write(b";")


def _quantised(pixels: Frame) -> tuple[NDArray[np.intp], list[int]]:
    """Return a palette index for each pixel, and the palette.

    The most common colours stay exact, or moving objects would smear the background.
    """
    _, firsts, inverse, counts = np.unique(
        pixels @ [2**16, 2**8, 1], return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(-counts)
    common, rare = order[:EXACT_COLOURS], order[EXACT_COLOURS:]
    entries, palette = order.argsort(), pixels[firsts[common]].ravel().tolist()
    if len(rare):
        colours = Image.fromarray(pixels[firsts[rare]][None])
        reduced = colours.quantize(TRANSPARENT - EXACT_COLOURS, Image.Quantize.MAXCOVERAGE)
        entries[rare] = EXACT_COLOURS + np.asarray(reduced)[0]
        palette += reduced.getpalette() or []
    return entries[inverse], palette
