"""Bytes into float32 as fast as the machine allows, with the same bits on every machine."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...engine import Array
from ...host.opencv import cv2

#: `cv2.addWeighted` is over twice as fast as a look-up, but it rounds differently where it does not use vectors:
#: in short rows, and at the ends of the tiles that it cuts large arrays into. It gets neither.
_SHORTEST_ROW = 32
_LARGEST_PLANE = 1 << 16

Terms = tuple[float, float, float]


class Levels:
    """The map of each byte v to `v * gain + shift`. `table` defines the result."""

    def __init__(self, gain: float, shift: float) -> None:
        # The gain is in two parts, so that float32 arithmetic takes 255 to 1 and not to 1.0000001.
        fraction, exponent = math.frexp(gain)
        coarse = math.ldexp(round(fraction * 4096), exponent - 12)
        self.terms = float(np.float32(gain - coarse)), coarse, float(np.float32(shift))
        self.table = _table(self.terms)

    def write(self, plane: Array, out: Array) -> None:
        """Map a two-dimensional uint8 array into a float32 one."""
        if plane.shape[1] >= _SHORTEST_ROW and plane.size <= _LARGEST_PLANE and _computes_the_table(self.terms):
            _compute(self.terms, plane, out)
        else:
            cv2.LUT(plane, self.table, out)


class LevelWriter:
    """Fills float32 arrays from uint8 images of up to four channels, or stacks of them. Not for two threads."""

    def __init__(self, levels: Sequence[Levels], channels_first: bool) -> None:
        """`levels` has one item, or one for each channel."""
        self.levels, self.channels_first = levels, channels_first
        self._planes: dict[tuple[int, ...], list[Array]] = {}

    def write(self, image: Array, out: Array) -> None:
        if image.ndim == 4 and image.shape[1] * image.shape[2] <= _LARGEST_PLANE // 8:
            # Small images are each taken as one line of a larger one, to save calls.
            count, channels = len(image), image.shape[3]
            image = image.reshape(count, -1, channels)
            out = out.reshape(count, channels, -1).swapaxes(0, 1) if self.channels_first else out.reshape(image.shape)
        if image.ndim > 3:
            for inner, part in zip(image, out, strict=True):
                self.write(inner, part)
        elif self.channels_first:
            self._write_planes(image, out, image.shape[1])
        else:
            cv2.LUT(image, np.dstack([levels.table for levels in self.levels]), out)

    def write_padded(self, image: Array, out: Array, width: Any, padding: float) -> None:
        """The columns from `width` on get `padding`. A stack has one width, or a list of them."""
        if image.ndim > 3:
            for row, inner in enumerate(image):
                self.write_padded(inner, out[row], width[row] if isinstance(width, list) else width, padding)
        elif self.channels_first:
            out.fill(padding)  # All of it: memory takes one long write faster than many short ones.
            if width > 0:
                self._write_planes(image, out, width)
        else:
            self.write(image, out)
            out[:, max(width, 0) :] = padding

    def _write_planes(self, image: Array, out: Array, width: int) -> None:
        lines = max(1, _LARGEST_PLANE // image.shape[1])
        for top in range(0, len(image), lines):
            for channel, plane in enumerate(self._split(image[top : top + lines])):
                levels = self.levels[channel % len(self.levels)]
                levels.write(plane[:, :width], out[channel, top : top + lines, :width])

    def _split(self, image: Array) -> Sequence[Array]:
        """If the planes are aligned alike OpenCV writes past the CPU's cache, and takes four times as long."""
        if image.shape not in self._planes:
            height, width, channels = image.shape
            size = height * width
            memory = np.empty((channels, size + (16 - size) % 64), np.uint8)
            self._planes[image.shape] = [plane[:size].reshape(height, width) for plane in memory]
        return cv2.split(image, self._planes[image.shape])  # type: ignore[no-any-return]


def _table(terms: Terms) -> Array:
    """What two fused multiply-adds give."""
    (fine, coarse, shift), values = terms, np.arange(256.0)
    return (values * fine + (values * coarse + shift).astype(np.float32)).astype(np.float32)


def _compute(terms: Terms, plane: Array, out: Array) -> None:
    cv2.addWeighted(plane, terms[0], plane, terms[1], terms[2], out, cv2.CV_32F)


@lru_cache(maxsize=256)
def _computes_the_table(terms: Terms) -> bool:
    """Try this OpenCV on this CPU with every byte in every column, also in rows that end in part of a vector."""
    table = _table(terms)[:, None]
    for width in (_SHORTEST_ROW, 33, 47, 63, 65, 127, _LARGEST_PLANE // 256):
        plane = np.arange(256, dtype=np.uint8)[:, None].repeat(width, axis=1)
        for out in np.empty((256, width + 1), np.float32)[:, :width], np.empty((256, width), np.float32):
            _compute(terms, plane, out)
            if not (out.view(np.uint32) == table.view(np.uint32)).all():
                return False
    return True
