"""RandAugment, with the operations and strengths of PaddleOCR's direction classifier."""

from collections.abc import Callable, Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array
from ...errors import require, require_count
from ...host.opencv import cv2
from .augment import Augmentation

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _moved(image: Array, matrix: Sequence[Sequence[float]]) -> Array:
    size = image.shape[1], image.shape[0]
    return np.asarray(cv2.warpAffine(image, np.array(matrix, np.float64), size, borderValue=(128, 128, 128)))


def _rotate(image: Array, level: float) -> Array:
    centre = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
    return _moved(image, cv2.getRotationMatrix2D(centre, 30 * level, 1))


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


#: Each takes the magnitude, with a random sign.
OPERATIONS: dict[str, Callable[[Array, float], Array]] = {
    "shear_x": lambda image, level: _moved(image, [[1, 0.3 * level, 0], [0, 1, 0]]),
    "shear_y": lambda image, level: _moved(image, [[1, 0, 0], [0.3 * level, 1, 0]]),
    "translate_x": lambda image, level: _moved(image, [[1, 0, round(0.453 * level * image.shape[1])], [0, 1, 0]]),
    "translate_y": lambda image, level: _moved(image, [[1, 0, 0], [0, 1, round(0.453 * level * image.shape[0])]]),
    "rotate": _rotate,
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


class RandAugment(Augmentation):
    """Applies `count` of the `operations`, drawn with replacement. None turns a text line upside down.

    They are, at `magnitude` 0.5: `shear_x`, `shear_y` (±0.15), `translate_x`, `translate_y` (±22.7%) and `rotate`
    (±15°), which fill with 128; `color`, `contrast`, `sharpness` and `brightness` (±45%); `posterize` (2 bits),
    `solarize` (from 128), `autocontrast`, `equalize` and `invert`.
    """

    def __init__(
        self,
        source: ReaderBase,
        count: int = 2,
        magnitude: float = 0.5,
        operations: Sequence[str] | None = None,
        field: str = "image",
    ) -> None:
        self.use_field(field)
        require_count("count", count, 0)
        require(0 <= magnitude <= 1, f"magnitude must be from 0 to 1, not {magnitude}.")
        self.count, self.magnitude, self.operations = count, magnitude, self.chosen(operations, list(OPERATIONS))

    def augment(self, image: Array, rng: np.random.Generator) -> Array:
        for which, sign in rng.random((self.count, 2)).tolist():
            operation = OPERATIONS[self.operations[int(which * len(self.operations))]]
            image = operation(image, self.magnitude if sign < 0.5 else -self.magnitude)
        return image
