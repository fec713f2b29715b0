"""Mirror images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Traits
from ...errors import require
from ...host.opencv import cv2
from .geometry import IDENTITY, GeometricTransform, Matrix
from .placements import Placements


def mirrored(image: Array, vertical: bool) -> tuple[Array, Matrix]:
    """A copy, since OpenCV and NumPy are both slow on a view that runs backwards."""
    height, width, channels = image.shape
    if vertical:
        return image[::-1].copy(), ((1, 0, 0), (0, -1, height))
    quick = image.dtype == np.uint8 and 0 < channels <= 4
    flipped = cv2.flip(image, 1).reshape(image.shape) if quick else image[:, ::-1].copy()
    return flipped, ((-1, 0, width), (0, 1, 0))


class _RandomFlip(GeometricTransform):
    traits = Traits(draws=1)
    vertical: bool

    def __init__(self, source: ReaderBase, prob: float = 0.5, field: str = "image", **targets: Any) -> None:
        require(0 <= prob <= 1, f"prob must be from 0 to 1, not {prob}.")
        self.prob = prob
        super().__init__(source, field, **targets)

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        return mirrored(image, self.vertical) if draws[0] < self.prob else (image, IDENTITY)

    def place(self, places: Placements, draws: Array) -> None:
        places.flip(draws[:, 0] < self.prob, self.vertical)

    def warp_stack(self, images: Array, draws: Array) -> Array:
        rows = np.flatnonzero(draws[:, 0] < self.prob)
        if not len(rows):
            return images
        chosen, result = images.take(rows, axis=0), images.copy()
        if self.vertical:
            result[rows] = chosen[:, ::-1]
        else:  # One below the other, they are a single tall image.
            result[rows] = mirrored(chosen.reshape(-1, *images.shape[2:]), False)[0].reshape(chosen.shape)
        return result


class RandomHorizontalFlip(_RandomFlip):
    """Mirrors an image left to right, with the probability `prob`.

    Args:
        prob: The share of images that are mirrored.
        field: The image.

    Example:
        - random_horizontal_flip: {prob: 0.5}
    """

    vertical = False


class RandomVerticalFlip(_RandomFlip):
    """Mirrors an image top to bottom, with the probability `prob`.

    Args:
        prob: The share of images that are mirrored.
        field: The image.

    Example:
        - random_vertical_flip: {prob: 0.5}
    """

    vertical = True
