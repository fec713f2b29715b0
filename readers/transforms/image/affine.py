"""Turned, shifted, scaled and sheared images."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Traits
from ...errors import require, require_choice
from ...host.opencv import cv2
from .base import around, finite_numbers, height_and_width
from .geometry import GeometricTransform, Matrix, interpolation_flag
from .rotation import warp_affine


class RandomAffine(GeometricTransform):
    """Scales, turns and shears an image about its middle, and then shifts it, each by a uniform amount.

    With `min_visibility`, a box goes if less than that share of it is left.

    Args:
        degrees: Counter-clockwise: [min, max], or d for [-d, d].
        translate: The largest shift, as a share of the result's size: one number, or [x, y].
        scale: [min, max], or s for [1 - s, 1 + s].
        shear: In degrees, drawn for x and for y: [min, max], or d for [-d, d].
        size: That of the result, whose middle is the image's. By default the image's own.
        fill: For what the image does not cover: one value, or one for each channel.
        interpolation: OpenCV's.
        field: The image.

    Example:
        - random_affine: {translate: 0.1, scale: 0.5, size: 640, min_visibility: 0.1}
    """

    traits = Traits(draws=6)
    nearest_flag = "INTER_NEAREST"

    def __init__(
        self,
        source: ReaderBase,
        degrees: float | Sequence[float] = 0,
        translate: float | Sequence[float] = 0,
        scale: float | Sequence[float] = 0,
        shear: float | Sequence[float] = 0,
        size: int | Sequence[int] | None = None,
        fill: float | Sequence[float] = 114,
        interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
        field: str = "image",
        **targets: Any,
    ) -> None:
        shifts, shears = finite_numbers("translate", translate), around("shear", shear, 0, -44, 44)
        valid = len(shifts) < 3 and 0 <= min(shifts) <= max(shifts) <= 1
        require(valid, f"translate is a share of the size, or one for x and one for y, not {translate!r}.")
        scales = around("scale", scale, 1, 0, np.inf)
        require(scales[0] > 0, f"scale must be [min, max] above 0, or one number below 1, not {scale!r}.")
        turns = around("degrees", degrees, 0, -np.inf, np.inf)
        self.ranges = turns, scales, shears, shears, (-shifts[0], shifts[0]), (-shifts[-1], shifts[-1])
        require_choice("interpolation", interpolation, ("nearest", "bilinear", "bicubic"))
        self.flag = cv2.INTER_NEAREST if interpolation == "nearest" else interpolation_flag(interpolation)
        self.size, self.fill = None if size is None else height_and_width(size), finite_numbers("fill", fill)
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return self.size or (height, width)

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        degrees, scale, along_x, along_y, right, down = (
            least + (most - least) * draw for (least, most), draw in zip(self.ranges, draws, strict=True)
        )
        height, width = self.size or image.shape[:2]
        cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
        x, y = math.tan(math.radians(along_x)), math.tan(math.radians(along_y))
        matrix = np.array([[cos - x * sin, sin + x * cos, 0], [y * cos - sin, y * sin + cos, 0]])
        middle = (matrix[:, 0] * image.shape[1] + matrix[:, 1] * image.shape[0]) / 2
        matrix[:, 2] = np.array([(0.5 + right) * width, (0.5 + down) * height]) - middle
        fill = self.fill_for(self.interpolable(image), self.fill)
        return warp_affine(image, matrix, height, width, self.flag, fill), matrix
