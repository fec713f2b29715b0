"""TrivialAugment, with the wide ranges of its paper (Müller and Hutter, 2021)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Sample, Traits, pixels_of, roles_of
from ...errors import ConfigError, require_choice, require_count
from ...host.opencv import cv2
from .base import finite_numbers
from .geometry import IDENTITY, GeometricTransform, Matrix, interpolation_flag
from .rotation import warp_affine

_BYTES = np.arange(256, dtype=np.float32)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _turn(level: float, height: int, width: int) -> Matrix:
    cos, sin, x, y = math.cos(math.radians(135 * level)), math.sin(math.radians(135 * level)), width / 2, height / 2
    return (cos, sin, x - cos * x - sin * y), (-sin, cos, y + sin * x - cos * y)


#: Each takes a level from -1 to 1, and the image's height and width.
MOVES: dict[str, Callable[[float, int, int], Matrix]] = {
    "shear_x": lambda level, *_: ((1, -0.99 * level, 0), (0, 1, 0)),
    "shear_y": lambda level, *_: ((1, 0, 0), (-0.99 * level, 1, 0)),
    "translate_x": lambda level, *_: ((1, 0, int(32 * level)), (0, 1, 0)),
    "translate_y": lambda level, *_: ((1, 0, 0), (0, 1, int(32 * level))),
    "rotate": _turn,
}


def _mapped(image: Array, table: Array) -> Array:
    return np.asarray(cv2.LUT(image, table.clip(0, 255).astype(np.uint8)))


def _away_from(image: Array, plain: Array, level: float) -> Array:
    return np.asarray(cv2.addWeighted(image, 1 + 0.99 * level, plain, -0.99 * level, 0))


def _sharpness(image: Array, level: float) -> Array:
    smooth = cv2.filter2D(image, -1, _SMOOTH).reshape(image.shape)
    smooth[[0, -1]], smooth[:, [0, -1]] = image[[0, -1]], image[:, [0, -1]]
    return _away_from(image, smooth, level)


def _by_histogram(image: Array, table_for: Callable[[Array, Array], Array]) -> Array:
    """`table_for` gets a channel's histogram and the values that occur, if there are several."""
    tables = []
    for channel in range(image.shape[2]):
        counts = cv2.calcHist([image], [channel], None, [256], [0, 256]).ravel().astype(np.int64)
        present = np.flatnonzero(counts)
        tables.append(table_for(counts, present) if len(present) > 1 else _BYTES)
    return _mapped(image, np.dstack(tables))


def _stretched(counts: Array, present: Array) -> Array:
    return (_BYTES - present[0]) * 255 / (present[-1] - present[0])  # type: ignore[no-any-return]


def _equalized(counts: Array, present: Array) -> Array:
    step = (counts.sum() - counts[present[-1]]) // 255
    return (np.cumsum(counts) - counts + step // 2) // step if step else _BYTES


#: Each takes the image, a level from -1 to 1, and a function that makes an image grey.
COLOURS: dict[str, Callable[[Array, float, Callable[[Array], Array]], Array]] = {
    "identity": lambda image, *_: image,
    "brightness": lambda image, level, _: _mapped(image, _BYTES * (1 + 0.99 * level)),
    "color": lambda image, level, grey: _away_from(image, cv2.merge([grey(image)] * image.shape[2]), level),
    "contrast": lambda image, level, grey: _mapped(image, _BYTES + (_BYTES - cv2.mean(grey(image))[0]) * 0.99 * level),
    "sharpness": lambda image, level, _: _sharpness(image, level),
    "posterize": lambda image, level, _: image & np.uint8(256 - (1 << round(6 * abs(level)))),
    "solarize": lambda image, level, _: _mapped(
        image, np.where(255 * (1 - abs(level)) - 1e-9 > _BYTES, _BYTES, 255 - _BYTES)
    ),
    "autocontrast": lambda image, *_: _by_histogram(image, _stretched),
    "equalize": lambda image, *_: _by_histogram(image, _equalized),
}
OPERATIONS = (*MOVES, *COLOURS)


class TrivialAugment(GeometricTransform):
    """Applies one of 14 operations to a uint8 image, at one of `bins` strengths, as torchvision's TrivialAugmentWide.

    They are: none, shear along x or y (up to 0.99), shift along x or y (32 pixels), rotation (135°), brightness,
    colour, contrast and sharpness (99%), posterize (to 2 bits), solarize, autocontrast and equalize. Those that move
    the image leave `fill` behind, and take masks, boxes and points along.

    Args:
        bins: The number of strengths.
        interpolation: OpenCV's.
        fill: One value, or one for each channel.
        field: The image.

    Example:
        - trivial_augment: {interpolation: bilinear}
    """

    traits = Traits(draws=3)
    nearest_flag = "INTER_NEAREST"
    changes_colours = True

    def __init__(
        self,
        source: ReaderBase,
        bins: int = 31,
        interpolation: Literal["nearest", "bilinear", "bicubic"] = "nearest",
        fill: float | Sequence[float] = 0,
        field: str = "image",
        **targets: Any,
    ) -> None:
        require_count("bins", bins, 2)
        require_choice("interpolation", interpolation, ("nearest", "bilinear", "bicubic"))
        self.flag = cv2.INTER_NEAREST if interpolation == "nearest" else interpolation_flag(interpolation)
        self.bins, self.fill = bins, finite_numbers("fill", fill)
        self.to_grey = cv2.COLOR_BGR2GRAY if pixels_of(roles_of(self), field).color == "bgr" else cv2.COLOR_RGB2GRAY
        super().__init__(source, field, **targets)

    def for_masks(self, fill: Sequence[int]) -> GeometricTransform:
        twin = super().for_masks(fill)
        vars(twin)["changes_colours"] = False
        return twin

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        image = self.image_of(sample)
        if image.dtype != np.uint8 or image.shape[2:][-1:] not in ((), (1,), (3,)):
            raise ConfigError(
                f"{self.step_name} needs uint8 with 1 or 3 channels, not {image.dtype} of the shape {image.shape}. "
                "Put it before the step that converts the image."
            )
        return super().apply(sample, draws)

    def _grey(self, image: Array) -> Array:
        return np.asarray(cv2.cvtColor(image, self.to_grey)) if image.shape[2] == 3 else image[..., 0]

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        name = OPERATIONS[int(draws[0] * len(OPERATIONS))]
        level = int(draws[1] * self.bins) / (self.bins - 1) * (1 if draws[2] < 0.5 else -1)
        if name in COLOURS:
            return COLOURS[name](image, level, self._grey) if self.changes_colours else image, IDENTITY
        height, width = image.shape[:2]
        matrix = np.array(MOVES[name](level, height, width), np.float64)
        return warp_affine(image, matrix, height, width, self.flag, self.fill_for(image, self.fill)), matrix
