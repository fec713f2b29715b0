"""Where a series of crops, flips and one resize takes the pixels of many images, worked out without moving any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...engine import Array, Column
from ...host.opencv import cv2

#: One number for all the images, or an array with one for each.
Numbers = Any


class Unplaceable(Exception):
    """The steps do something that `Placements` cannot express."""


@dataclass
class _Axis:
    """The source's pixels from `start` on, `length` of them, are resized to `scaled`.

    Place p of the result, which has `size` places, shows the scaled pixel `origin + step * p` if that lies from
    `low` to before `high`, and otherwise the fill.
    """

    start: Numbers
    length: Numbers
    scaled: Numbers
    low: Numbers
    high: Numbers
    origin: Numbers
    step: Numbers
    size: Numbers
    cropped: bool = False

    @classmethod
    def whole(cls, start: Numbers, length: Numbers, scaled: Numbers) -> "_Axis":
        return cls(start, length, scaled, 0, scaled, 0, 1, scaled)

    def _shown(self) -> tuple[Numbers, Numbers]:
        last = self.origin + self.step * (self.size - 1)
        return np.minimum(self.origin, last), np.maximum(self.origin, last) + 1

    def padded(self) -> bool:
        low, high = self._shown()
        return bool(((low < self.low) | (high > self.high)).any())

    def crop(self, first: Numbers, size: Numbers) -> None:
        if self.cropped:  # What an earlier crop cut off must not come back.
            low, high = self._shown()
            self.low, self.high = np.maximum(self.low, low), np.minimum(self.high, high)
        self.origin, self.size, self.cropped = self.origin + self.step * first, size, True

    def flip(self, chosen: Array) -> None:
        self.origin = self.origin + chosen * (self.step * (self.size - 1))
        self.step = np.where(chosen, -self.step, self.step)


class Placements:
    """A geometric step's `place` calls the methods that describe its `warp`."""

    def __init__(self, count: int, heights: Numbers, widths: Numbers, as_opencv: bool = True) -> None:
        """`as_opencv`: whether the kernel may stand in for OpenCV's resize."""
        self.count = count
        self._axes = [_Axis.whole(0, heights, heights), _Axis.whole(0, widths, widths)]
        self._resizable, self._as_opencv = True, as_opencv
        #: The filter of a resize that antialiases.
        self.smoothing: str | None = None
        #: The value of the pixels that a crop adds: one number, or one for each channel.
        self.fill: Sequence[float] = (0,)
        #: The fields that the steps add to the samples.
        self.columns: dict[str, Column] = {}

    @property
    def size(self) -> tuple[Numbers, Numbers]:
        """The height and width so far."""
        return self._axes[0].size, self._axes[1].size

    def common_size(self) -> tuple[int, int]:
        """The height and width that all the images have."""
        if any(not isinstance(side, int) and np.ptp(side) for side in self.size):
            raise Unplaceable
        height, width = (side if isinstance(side, int) else int(np.max(side)) for side in self.size)
        return height, width

    def each(self, function: Callable[..., Any], draws: Array | None = None) -> Numbers:
        """`function(height, width)` for each image, with its draws if given. A tuple becomes one of `Numbers`."""
        if draws is None and all(isinstance(side, int) for side in self.size):
            return function(*self.size)
        sides = ([side] * self.count if isinstance(side, int) else side.tolist() for side in self.size)
        return np.array(list(map(function, *sides, *(() if draws is None else [draws.tolist()])))).T

    def crop(
        self, top: Numbers, left: Numbers, height: Numbers, width: Numbers, fill: Sequence[float] | None = (0,)
    ) -> None:
        """The part may reach over the edges, unless `fill` is None."""
        if fill is not None and tuple(fill) != self.fill:
            self._refuse_padding()
            self.fill = tuple(fill)
        self._axes[0].crop(top, height)
        self._axes[1].crop(left, width)
        if fill is None:
            self._refuse_padding()

    def resize(self, height: Numbers, width: Numbers, flag: int | None, smoothing: str | None = None) -> None:
        """As `cv2.resize` does with this interpolation flag, or `smoothly_resized` with this filter."""
        if not (self._resizable and (smoothing or (self._as_opencv and flag == cv2.INTER_LINEAR))):
            raise Unplaceable
        self.smoothing = smoothing
        self._refuse_padding()
        self._axes = [_Axis.whole(a.origin, a.size, size) for a, size in zip(self._axes, (height, width), strict=True)]
        self._resizable = False

    def flip(self, chosen: Array, vertical: bool) -> None:
        """Mirror the images for which `chosen` is true."""
        self._axes[0 if vertical else 1].flip(chosen)
        self._resizable = False  # Rounding is not symmetric, so the two cannot change places.

    def table(self) -> Array:
        """A row for each image, as `Axis` in kernels/src/render.h lays it out: down, then across."""
        table = np.empty((self.count, 2, 7), np.int32)
        for which, a in enumerate(self._axes):
            for column, numbers in enumerate((a.start, a.length, a.scaled, a.low, a.high, a.origin, a.step)):
                table[:, which, column] = numbers
        return table

    def _refuse_padding(self) -> None:
        if any(axis.cropped and axis.padded() for axis in self._axes):
            raise Unplaceable


def needed_part(axes: Array, size: Sequence[int]) -> tuple[int, int, int, int]:
    """Top, left, rows and columns of the pixels that a row of `table` needs. The row is changed to count from there."""
    for axis, side in zip(axes, size, strict=True) if (axes[:, 1] == axes[:, 2]).all() else ():  # Without a resize.
        start, _, _, low, high, origin, step = axis.tolist()
        ends = origin, origin + step * (side - 1)
        if (first := max(low, min(ends))) < (end := min(high, max(ends) + 1)):
            axis[:6] = start + first, end - first, end - first, 0, end - first, origin - first
    (top, rows), (left, columns) = axes[:, :2].tolist()
    axes[:, 0] = 0
    return top, left, rows, columns
