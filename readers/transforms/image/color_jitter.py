"""Random changes of colour."""

from collections.abc import Sequence

import numpy as np

from ... import kernels
from ...base import ReaderBase
from ...engine import Array, Traits
from ...host.opencv import cv2
from .base import around
from .recolor import Recoloring

_BYTES = np.arange(256)


class ColorJitter(Recoloring):
    """Changes the brightness, contrast, saturation and hue of a uint8 image by random amounts, in a random order.

    Args:
        brightness: A factor that is uniform in [min, max], or in [1 - x, 1 + x] for one number x.
        contrast: The same.
        saturation: The same.
        hue: A shift in turns of the colour wheel, uniform in [min, max] or [-x, x], and at most 0.5 either way.
        field: The image.
        prob: The share of images that are changed.

    Example:
        - color_jitter: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1, prob: 0.8}
    """

    traits = Traits(draws=9)

    def __init__(
        self,
        source: ReaderBase,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
        field: str = "image",
        prob: float = 1.0,
    ) -> None:
        self.use_field(field, prob)
        self.ranges = [
            around("brightness", brightness, 1, 0, np.inf),
            around("contrast", contrast, 1, 0, np.inf),
            around("saturation", saturation, 1, 0, np.inf),
            around("hue", hue, 0, -0.5, 0.5),
        ]

    def changed(self, image: Array, draws: Sequence[float]) -> Array:
        shape, changes = image.shape, (self._brightness, self._contrast, self._saturation, self._hue)
        for which in sorted(range(4 if shape[2:] == (3,) else 2), key=lambda which: draws[4 + which]):
            least, most = self.ranges[which]
            amount = least + (most - least) * draws[which]
            if amount != (1, 1, 1, 0)[which]:
                image = changes[which](image, amount)
        return image

    def _brightness(self, image: Array, factor: float) -> Array:
        return _away_from(0, image, factor)

    def _contrast(self, image: Array, factor: float) -> Array:
        return _away_from(cv2.mean(self.gray(image))[0], image, factor)

    def _saturation(self, image: Array, factor: float) -> Array:
        gray = cv2.cvtColor(self.gray(image), cv2.COLOR_GRAY2RGB)
        return np.asarray(cv2.addWeighted(image, factor, gray, 1 - factor, 0))

    def _hue(self, image: Array, turns: float) -> Array:
        # Swapping red and blue only reverses the wheel. OpenCV's 8-bit wheel has 180 steps.
        table = ((_BYTES + round(180 * (-turns if self.bgr else turns))) % 180).astype(np.uint8)
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        if kernels.enabled:
            kernels.native.look_up(hsv, 3, table, hsv)
        else:
            hsv = cv2.LUT(hsv, np.dstack([table, _BYTES, _BYTES]).astype(np.uint8))
        return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def _away_from(level: float, image: Array, factor: float) -> Array:
    table = np.rint(level + (_BYTES - level) * factor).clip(0, 255).astype(np.uint8)
    if not kernels.for_pixels:
        return np.asarray(cv2.LUT(image, table))
    out = np.empty(image.shape, np.uint8)
    kernels.native.look_up(np.ascontiguousarray(image), 1, table, out)
    return out
