"""The fused crop, resize, flip, pad and normalise."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import kernels
from ..host.opencv import cv2

#: Not 2, for which OpenCV halves an image with another rounding.
CHANNELS = (1, 3, 4)
#: In the order of `Filter` in src/render.h: OpenCV's bilinear, and the two that smooth.
FILTERS = (None, "bilinear", "bicubic")
#: (from, to) for the trial against OpenCV: enlarging, shrinking, halving, and rows with and without whole vectors.
_TRIALS = (((7, 9), (23, 67)), ((41, 101), (13, 37)), ((22, 70), (11, 35)), ((9, 5), (9, 3)), ((5, 200), (31, 131)))


class Rendered(NamedTuple):
    #: For each row, whether the kernel wrote it.
    done: NDArray[np.bool_]
    decoding_seconds: float


def resizes() -> bool:
    return kernels.for_pixels and _agrees_with_opencv()


def channel_levels(terms: Sequence[float], fill: float, table: NDArray[Any]) -> NDArray[np.float32]:
    """One channel's `Levels` of src/render.h."""
    return np.concatenate([np.array([*terms, fill], np.float32), table])


@lru_cache(maxsize=64)
def byte_levels(channels: int, fill: tuple[float, ...] = (0,)) -> NDArray[np.float32]:
    """Levels that leave each byte as it is."""
    table = np.arange(256, dtype=np.float32)
    return np.concatenate([channel_levels((0, 1, 0), fill[at % len(fill)], table) for at in range(channels)])


def render(
    images: Any,
    color: str,
    axes: NDArray[Any],
    levels: NDArray[Any],
    channels_first: bool,
    out: NDArray[Any],
    smoothing: str | None = None,
) -> Rendered:
    """`images` is a stack, or a tuple of arrays, of JPEG files to decode in `color`, of (file, shrink) and of None.

    `out` is float32, or uint8 with the channels last.
    """
    _, a, b, c = out.shape
    done = np.empty(len(out), bool)
    how = kernels.COLORS.index(color), FILTERS.index(smoothing)
    shape = (b, c, a) if channels_first else (a, b, c)
    seconds = kernels.native.render(images, *how, axes, levels, shape, channels_first, out.itemsize == 1, out, done)
    return Rendered(done, seconds)


def pixels_together(images: NDArray[Any]) -> NDArray[Any]:
    """The kernel takes any stride from line to line, and from image to image."""
    together = images.strides[-2:] == (images.shape[-1], 1) or images.strides[-2] == images.shape[-1] == 1
    return images if together else np.ascontiguousarray(images)


def smoothed(image: NDArray[Any], height: int, width: int, smoothing: str) -> NDArray[Any] | None:
    out = np.empty((1, height, width, image.shape[2]), np.uint8)
    axes, levels = _whole(image.shape[:2], (height, width)), byte_levels(image.shape[2])
    return out[0] if render((pixels_together(image),), "rgb", axes, levels, False, out, smoothing).done[0] else None


def _whole(before: Sequence[int], after: Sequence[int]) -> NDArray[np.int32]:
    return np.array([(0, old, new, 0, new, 0, 1) for old, new in zip(before, after, strict=True)], np.int32)


@cache
def _agrees_with_opencv() -> bool:
    """Some builds of OpenCV hand a resize to a vendor's library, which rounds in its own way."""
    for channels in CHANNELS:
        for before, after in _TRIALS:
            image = (np.arange(before[0] * before[1] * channels) ** 2 % 251).astype(np.uint8).reshape(*before, channels)
            out = np.empty((1, *after, channels), np.float32)
            render((image,), "rgb", _whole(before, after), byte_levels(channels), False, out)
            if not np.array_equal(out[0], np.atleast_3d(cv2.resize(image, after[::-1]))):
                return False
    return True
