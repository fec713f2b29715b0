"""RandAugment, with the operations and strengths of PaddleOCR's direction classifier."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Sample
from ...errors import require, require_count
from ...host.opencv import cv2
from ..image.geometry import IDENTITY, GeometricTransform, Matrix, size_of
from ..image.rotation import warp_affine
from .augment import chosen, require_bytes

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _away_from(image: Array, plain: Array, level: float) -> Array:
    """Move an image away from a plainer version of it or, at a negative level, towards it."""
    return np.asarray(cv2.addWeighted(image, 1 + 0.9 * level, plain, -0.9 * level, 0))


def _grey(image: Array) -> Array:
    return (
        image
        if image.ndim == 2
        else np.asarray(cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB))
    )


def _per_channel(image: Array, change: Callable[[Array], Array]) -> Array:
    return np.asarray(cv2.merge([change(plane) for plane in cv2.split(image)]))


def _full_range(plane: Array) -> Array:
    return plane if plane.min() == plane.max() else np.asarray(cv2.normalize(plane, None, 0, 255, cv2.NORM_MINMAX))


#: Each takes the magnitude with a random sign, and the height and width. They count from the first pixel's middle.
MOVES: dict[str, Callable[[float, int, int], Matrix]] = {
    "shear_x": lambda level, *_: [[1, 0.3 * level, 0], [0, 1, 0]],
    "shear_y": lambda level, *_: [[1, 0, 0], [0.3 * level, 1, 0]],
    "translate_x": lambda level, _, width: [[1, 0, round(0.453 * level * width)], [0, 1, 0]],
    "translate_y": lambda level, height, _: [[1, 0, 0], [0, 1, round(0.453 * level * height)]],
    "rotate": lambda level, height, width: cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 30 * level, 1),
}
COLOURS: dict[str, Callable[[Array, float], Array]] = {
    "color": lambda image, level: _away_from(image, _grey(image), level),
    "contrast": lambda image, level: _away_from(image, np.full_like(image, round(_grey(image).mean())), level),
    "sharpness": lambda image, level: _away_from(image, cv2.filter2D(image, -1, _SMOOTH), level),
    "brightness": lambda image, level: _away_from(image, np.zeros_like(image), level),
    "posterize": lambda image, level: image & np.uint8(256 - (256 >> max(1, 8 - round(12 * abs(level))))),
    "solarize": lambda image, level: np.where(image < 256.0 * (1 - abs(level)), image, ~image),
    "autocontrast": lambda image, level: _per_channel(image, _full_range),
    "equalize": lambda image, level: _per_channel(image, cv2.equalizeHist),
    "invert": lambda image, level: ~image,
}
OPERATIONS: dict[str, Any] = {**MOVES, **COLOURS}


class RandAugment(GeometricTransform):
    """Applies `count` of the `operations`, drawn with replacement. None turns a text line upside down.

    They are, at `magnitude` 0.5: `shear_x`, `shear_y` (±0.15), `translate_x`, `translate_y` (±22.7%) and `rotate`
    (±15°), which fill with 128 and take masks, boxes and points along; `color`, `contrast`, `sharpness` and
    `brightness` (±45%); `posterize` (2 bits), `solarize` (from 128), `autocontrast`, `equalize` and `invert`.

    Args:
        count: How many operations an image gets.
        magnitude: Their strength, from 0 to 1.
        operations: Those to draw from. By default all.
        field: The image.

    Example:
        - rand_augment: {count: 2, magnitude: 0.3}
    """

    nearest_flag = "INTER_NEAREST"
    fill: Sequence[int] = (128,)

    def __init__(
        self,
        source: ReaderBase,
        count: int = 2,
        magnitude: float = 0.5,
        operations: Sequence[str] | None = None,
        field: str = "image",
        **targets: Any,
    ) -> None:
        require_count("count", count, 0)
        require(0 <= magnitude <= 1, f"magnitude must be from 0 to 1, not {magnitude}.")
        self.count, self.magnitude, self.operations = count, magnitude, chosen(operations, list(OPERATIONS))
        self.flag = cv2.INTER_LINEAR
        super().__init__(source, field, **targets)
        if MOVES.keys().isdisjoint(self.operations):
            self.set_traits(moves=None)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:  # type: ignore[override]
        sample[self.field] = image = self.image_of(sample)
        require_bytes(self, image)
        for draws in rng.random((self.count, 2)).tolist():
            if self._operation(draws) in MOVES:
                sample = super().apply(sample, draws)
            else:
                sample[self.field] = self._warp_any(sample[self.field], draws)[0]
        if self.targets or self.moves_polygons(sample):  # So that they have one form, whichever operations were drawn.
            size = size_of(image)
            self.follow(sample, size, size, IDENTITY, ())
        return sample

    def _operation(self, draws: Sequence[float]) -> str:
        return self.operations[int(draws[0] * len(self.operations))]

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        if not draws:
            return image, IDENTITY
        name, level = self._operation(draws), self.magnitude if draws[1] < 0.5 else -self.magnitude
        if name in COLOURS:
            return COLOURS[name](image[..., 0] if image.shape[2] == 1 else image, level), IDENTITY
        height, width = image.shape[:2]
        matrix = np.array(MOVES[name](level, height, width), np.float64)
        matrix[:, 2] += 0.5 - matrix[:, :2].sum(axis=1) / 2
        return warp_affine(image, matrix, height, width, self.flag, np.array(self.fill)), matrix
