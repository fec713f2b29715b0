"""Random rectangles blanked out."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Job, Sample, Spec, Traits, describe
from ...errors import ConfigError, require
from ...transform import Transform
from .base import finite_numbers, interval
from .layout import channels_first, is_fresh

_ATTEMPTS = 10


class RandomErasing(Transform):
    """With the probability `prob`, sets a rectangle of the image to `value`: a number, one per channel, or `random`.

    The rectangle's share of the area is uniform in `scale`, and its height over its width is log-uniform in `ratio`.
    It usually follows `normalize`, where 0 is the mean colour and `random` is normal noise. Masks and boxes stay.

    Args:
        prob: The share of images that get a rectangle.
        scale: [min, max] of its share of the area.
        ratio: [min, max] of its height over its width.
        value: A number, one for each channel, or `random`.
        field: The image.

    Example:
        - random_erasing: {prob: 0.1}
    """

    traits = Traits(draws=4 + 2 * _ATTEMPTS, lets_go=True)

    def __init__(
        self,
        source: ReaderBase,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Literal["random"] | Sequence[float] = 0,
        field: str = "image",
    ) -> None:
        require(not self.batched, "random_erasing draws for each sample. Put it before `batch`.")
        require(0 <= prob <= 1, f"prob must be from 0 to 1, not {prob}.")
        self.field, self.prob = field, prob
        self.set_traits(needs=(field,))
        self.scale, self.ratio = interval("scale", scale, 0, 1), interval("ratio", ratio, 0)
        require(self.ratio[0] > 0, f"ratio must be above 0, not {ratio!r}.")
        self.value = None if isinstance(value, str) and value == "random" else np.array(finite_numbers("value", value))
        self.fresh = is_fresh(source, field)

    def output_spec(self, spec: Spec) -> Spec:
        return spec

    def apply(self, sample: Sample, draws: Sequence[float]) -> Sample:
        image = sample[self.field]
        if not isinstance(image, np.ndarray) or image.ndim < 2 or image.dtype.kind not in "uif":
            raise ConfigError(f"{self.step_name} needs a decoded image in '{self.field}', not {describe(image)}.")
        if draws[0] < self.prob:
            sample[self.field] = self._erase(image.copy(), draws)
        return sample

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if not self.fresh:
            return None
        for row in np.flatnonzero(draws[:, 0] < self.prob).tolist():
            self._erase(chunk.columns[self.field][row], draws[row].tolist())
        return chunk

    def _erase(self, image: Array, draws: Sequence[float]) -> Array:
        pixels = np.atleast_3d(image)
        if image.ndim > 2 and channels_first(self.source, self.field, image.shape):
            pixels = np.moveaxis(image, -3, -1)
        height, width, channels = pixels.shape[-3:]
        if self.value is not None and len(self.value) not in (1, channels):
            raise ConfigError(f"{self.step_name} has {len(self.value)} values for {channels} channels.")
        (least, most), (flattest, tallest) = self.scale, self.ratio
        for at in range(4, self.traits.draws, 2):
            area = height * width * (least + (most - least) * draws[at])
            ratio = flattest * (tallest / flattest) ** draws[at + 1]
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                top, left = int(draws[1] * (height - rows + 1)), int(draws[2] * (width - columns + 1))
                part = pixels[..., top : top + rows, left : left + columns, :]
                part[...] = _noise(part, draws[3]) if self.value is None else self.value
                break
        return image


def _noise(part: Array, draw: float) -> Array:
    rng = np.random.default_rng(int(draw * 2**53))
    if part.dtype.kind == "f":
        return rng.standard_normal(part.shape[-3:], np.float32)
    return rng.integers(256, size=part.shape[-3:])
