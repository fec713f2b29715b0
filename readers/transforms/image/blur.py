"""Blurred images."""

import math
from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Traits
from ...errors import require
from ...host.opencv import cv2
from .base import finite_numbers, interval
from .recolor import Recoloring


class GaussianBlur(Recoloring):
    """Blurs a uint8 image with a Gaussian that reaches three times `sigma` to each side. The edges are mirrored.

    Args:
        sigma: In pixels: [min, max], in which it is uniform, or one number.
        prob: The share of images that are blurred.
        field: The image.

    Example:
        - gaussian_blur: {sigma: [0.1, 2.0], prob: 0.5}
    """

    traits = Traits(draws=2)

    def __init__(
        self, source: ReaderBase, sigma: float | Sequence[float] = (0.1, 2.0), prob: float = 1.0, field: str = "image"
    ) -> None:
        self.use_field(field, prob)
        given = finite_numbers("sigma", sigma)
        self.least, self.most = interval("sigma", given * 2 if len(given) == 1 else given, 0, 1000)
        require(self.least > 0, f"sigma must be above 0, not {sigma!r}.")

    def changed(self, image: Array, draws: Sequence[float]) -> Array:
        sigma = self.least + (self.most - self.least) * draws[0]
        side = 2 * math.ceil(3 * sigma) + 1
        return np.asarray(cv2.GaussianBlur(np.ascontiguousarray(image), (side, side), sigma))
