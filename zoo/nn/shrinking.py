"""Scales large images down, by averaging square blocks of pixels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from zoo.spaces import MIN_IMAGE_SIZE, channels_last, height_width

IMAGE_SIZE = 84  # what a new run asks for, as in Mnih et al. (2015)


def shrink_factor(shape: Sequence[int], size: int) -> int:
    """Return the side of the blocks that brings an image nearest to `size` by `size` pixels.

    A narrow image stays wide enough for the Nature CNN. With a size of 0, nothing shrinks.
    """
    if not size:
        return 1
    sides = height_width(shape)
    nearest = round(math.sqrt(math.prod(sides)) / size)
    return max(1, min(nearest, min(sides) // min(size, MIN_IMAGE_SIZE)))


def shrunk_sides(shape: Sequence[int], factor: int) -> tuple[int, ...]:
    return tuple(math.ceil(side / factor) for side in height_width(shape))


def shrink(images: Tensor, shape: Sequence[int], factor: int) -> Tensor:
    """Return a batch of images of this `shape` with the mean of each block. Bytes are rounded.

    The last row and column are repeated to fill their blocks, so no pixel is cut off.
    """
    is_bytes, first = images.dtype == torch.uint8, -3 if channels_last(shape) else -2
    for axis in first, first + 1:
        starts = torch.arange(0, shape[axis], factor, device=images.device)
        places = ((starts + offset).clamp(max=shape[axis] - 1) for offset in range(factor))
        total, *others = (images.index_select(axis, each) for each in places)
        images = sum(others, total.float())
    means = images / factor**2
    return means.round().byte() if is_bytes else means
