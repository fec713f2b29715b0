"""Random changes of colour."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Sample, Spec, Traits, pixels_of, roles_of
from ...errors import ConfigError, require
from ...host.opencv import cv2
from .base import ImageTransform, finite_numbers, interval

_BYTES = np.arange(256)


class ColorJitter(ImageTransform):
    """Changes the brightness, contrast, saturation and hue of a uint8 image by random amounts, in a random order.

    The first three are factors, uniform in [min, max], or in [1 - x, 1 + x] for one number x. `hue` is a shift in
    turns of the colour wheel, uniform in [min, max] or [-x, x], and at most 0.5 either way.
    """

    traits = Traits(draws=8)

    def __init__(
        self,
        source: ReaderBase,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
        field: str = "image",
    ) -> None:
        self.use_field(field)
        self.ranges = [
            _range("brightness", brightness, 1, 0, np.inf),
            _range("contrast", contrast, 1, 0, np.inf),
            _range("saturation", saturation, 1, 0, np.inf),
            _range("hue", hue, 0, -0.5, 0.5),
        ]
        self.bgr = pixels_of(roles_of(self), field).color == "bgr"

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: self.image_field(spec)}

    def apply(self, sample: Sample, draws: Sequence[float]) -> Sample:
        image = self.image_of(sample)
        if image.dtype != np.uint8 or image.shape[2:][-1:] not in ((), (1,), (3,)):
            raise ConfigError(
                f"{self.step_name} needs uint8 with 1 or 3 channels, not {image.dtype} of the shape {image.shape}. "
                "Put it before the step that converts the image."
            )
        sample[self.field] = self._jittered(image, draws)
        return sample

    def _jittered(self, image: Array, draws: Sequence[float]) -> Array:
        if image.ndim > 3:
            return np.stack([self._jittered(inner, draws) for inner in image])
        shape, changes = image.shape, (self._brightness, self._contrast, self._saturation, self._hue)
        for which in sorted(range(4 if shape[2:] == (3,) else 2), key=lambda which: draws[4 + which]):
            least, most = self.ranges[which]
            amount = least + (most - least) * draws[which]
            if amount != (1, 1, 1, 0)[which]:
                image = changes[which](image, amount)
        return image.reshape(shape)

    def _gray(self, image: Array) -> Array:
        if image.shape[2:] != (3,):
            return image
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if self.bgr else cv2.COLOR_RGB2GRAY))

    def _brightness(self, image: Array, factor: float) -> Array:
        return _away_from(0, image, factor)

    def _contrast(self, image: Array, factor: float) -> Array:
        return _away_from(cv2.mean(self._gray(image))[0], image, factor)

    def _saturation(self, image: Array, factor: float) -> Array:
        gray = cv2.cvtColor(self._gray(image), cv2.COLOR_GRAY2RGB)
        return np.asarray(cv2.addWeighted(image, factor, gray, 1 - factor, 0))

    def _hue(self, image: Array, turns: float) -> Array:
        # Swapping red and blue only reverses the wheel. OpenCV's 8-bit wheel has 180 steps.
        table = np.dstack([(_BYTES + round(180 * (-turns if self.bgr else turns))) % 180, _BYTES, _BYTES])
        hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table.astype(np.uint8))
        return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))


def _away_from(level: float, image: Array, factor: float) -> Array:
    table = np.rint(level + (_BYTES - level) * factor).clip(0, 255).astype(np.uint8)
    return np.asarray(cv2.LUT(image, table))


def _range(name: str, value: float | Sequence[float], middle: int, least: float, most: float) -> tuple[float, float]:
    spread, *others = finite_numbers(name, value)
    if others:
        return interval(name, value, least, most)
    require(0 <= spread <= most, f"{name} must be [min, max], or a number from 0 to {most:g}, not {value!r}.")
    return max(middle - spread, least), middle + spread
