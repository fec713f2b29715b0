"""Images to another size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array
from ...errors import require, require_count
from .base import height_and_width, interval
from .geometry import GeometricTransform, Interpolation, Matrix
from .placements import Placements


class Resize(GeometricTransform):
    """Scales an image to `size`.

    Args:
        size: [height, width]. One number sets the short side, and a null side, as in [32, null], is left free: both
            keep the proportions, rounding down.
        interpolation: OpenCV's, of which only `area` smooths an image that it shrinks.
        field: The image.
        antialias: Smooth as Pillow and torchvision do, which most pretrained models expect. For bilinear and bicubic.
        max_size: With a free side: the most that the long side may be. The image is then scaled to that.

    Example:
        - resize: {size: 800, max_size: 1333, antialias: true}
    """

    only_scales = True

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int | None],
        interpolation: Interpolation = "bilinear",
        field: str = "image",
        antialias: bool = False,
        max_size: int | None = None,
        **targets: Any,
    ) -> None:
        sides = tuple(size) if isinstance(size, (Sequence, np.ndarray)) else ()
        if len(sides) == 2 and sides.count(None) == 1:
            size = sides[1] if sides[0] is None else sides[0]  # type: ignore[assignment]
        self.side = height_and_width(size)[0]
        #: None for a side that depends on the image.
        self.sides = sides or (None, None)
        if max_size is not None:
            require_count("max_size", max_size)
            require(None in self.sides, "max_size limits a side that is free. Give `size` as one number.")
        self.max_size = max_size
        self.use_interpolation(interpolation, antialias)
        super().__init__(source, field, **targets)

    def _target(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = self.sides
        if rows and columns:
            return int(rows), int(columns)
        given = height if rows else width if columns else min(height, width)
        side, longest = self.side, max(height, width)
        if self.max_size and side * longest // given > self.max_size:
            side, given = self.max_size, longest
        return max(1, side * height // given), max(1, side * width // given)

    def output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        if height and width:
            return self._target(height, width)
        return (None, None) if self.max_size else (self.sides[0], self.sides[1])

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        height, width = self._target(*image.shape[:2])
        matrix = (width / image.shape[1], 0, 0), (0, height / image.shape[0], 0)
        return self.resized(image, height, width), matrix

    def place(self, places: Placements, draws: Array) -> None:
        height, width = places.each(self._target)
        places.resize(height, width, self.flag, self.smoothing)


class RandomResizedCrop(GeometricTransform):
    """Cuts out a random part of an image and scales it to `size`.

    Args:
        size: [height, width], or one number for a square.
        scale: [min, max] of the part's share of the area, which is uniform.
        ratio: [min, max] of its width over its height, which is log-uniform.
        interpolation: As in `resize`.
        max_attempts: If this many parts do not fit, it takes the centre, with the proportions brought within `ratio`.
        field: The image.
        antialias: As in `resize`.

    Example:
        - random_resized_crop: {size: 224, interpolation: bicubic, antialias: true}
    """

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        max_attempts: int = 10,
        field: str = "image",
        antialias: bool = False,
        **targets: Any,
    ) -> None:
        self.height, self.width = height_and_width(size)
        self.scale, self.ratio = interval("scale", scale, 0), interval("ratio", ratio, 0)
        require(self.ratio[0] > 0, f"ratio must be above 0, not {ratio!r}.")
        require(self.scale[1] > 0 and self.scale[0] <= 1, f"scale is a share of the area, so it cannot be {scale!r}.")
        require_count("max_attempts", max_attempts)
        self.use_interpolation(interpolation, antialias)
        self.set_traits(draws=2 + 2 * max_attempts, chance="keys")
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int, int]:
        return self.height, self.width

    def part(self, height: int, width: int, draws: Sequence[float]) -> tuple[int, int, int, int]:
        """Top, left, rows and columns."""
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for at in range(2, self.traits.draws, 2):
            area = height * width * (least + (most - least) * draws[at])
            ratio = narrowest * (widest / narrowest) ** draws[at + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return int(draws[0] * (height - rows + 1)), int(draws[1] * (width - columns + 1)), rows, columns
        rows = max(1, min(height, round(width / narrowest)))
        columns = max(1, min(width, round(height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        top, left, rows, columns = self.part(image.shape[0], image.shape[1], draws)
        part = image[top : top + rows, left : left + columns]
        across, down = self.width / columns, self.height / rows
        matrix = (across, 0, -left * across), (0, down, -top * down)
        return self.resized(part, self.height, self.width), matrix

    def place(self, places: Placements, draws: Array) -> None:
        places.crop(*places.each(self.part, draws))
        places.resize(self.height, self.width, self.flag, self.smoothing)
