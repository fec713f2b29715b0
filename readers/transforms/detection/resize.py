"""Pages to the sizes that detectors train and run on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, Traits
from ...errors import require, require_count
from ...host.opencv import cv2
from ..image.base import height_and_width, interval
from ..image.geometry import GeometricTransform, Interpolation, Matrix, interpolation_flag
from ..image.placements import Placements


def _resized(step: GeometricTransform, image: Array, height: int, width: int) -> tuple[Array, Matrix]:
    return step.resized(image, height, width), ((width / image.shape[1], 0, 0), (0, height / image.shape[0], 0))


class RandomScale(GeometricTransform):
    """Scales an image by one random factor, with its polygons, masks, boxes and points.

    Args:
        scale: [min, max], in which the factor is uniform.
        interpolation: As in `resize`.
        field: The image.

    Example:
        - random_scale: {scale: [0.5, 2.0]}
    """

    traits = Traits(draws=1)
    only_scales = True

    def __init__(
        self,
        source: ReaderBase,
        scale: Sequence[float] = (0.5, 3.0),
        interpolation: Interpolation = "bilinear",
        field: str = "image",
        **targets: Any,
    ) -> None:
        self.least, self.most = interval("scale", scale, 0)
        require(self.least > 0, f"scale must be above 0, not {scale!r}.")
        self.flag = interpolation_flag(interpolation)
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[None, None]:
        return None, None

    def _target(self, height: int, width: int, draws: Sequence[float]) -> tuple[int, int]:
        factor = self.least + draws[0] * (self.most - self.least)
        return max(1, round(height * factor)), max(1, round(width * factor))

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        return _resized(self, image, *self._target(image.shape[0], image.shape[1], draws))

    def place(self, places: Placements, draws: Array) -> None:
        height, width = places.each(self._target, draws)
        places.resize(height, width, self.flag)


class ResizeForDetection(GeometricTransform):
    """Resizes an image and its `polygons` for a detector. Adds `ratio`: the new height and width over the old.

    Without `size`, the longer side is limited to `max_side`, and both are rounded down to a `multiple`.

    Args:
        size: A fixed [height, width].
        max_side: The most that the longer side may be.
        multiple: What both sides are multiples of.
        field: The image.

    Example:
        - resize_for_detection: {max_side: 960}
    """

    only_scales = True

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int] | None = None,
        max_side: int = 2400,
        multiple: int = 32,
        field: str = "image",
        **targets: Any,
    ) -> None:
        require_count("max_side", max_side)
        require_count("multiple", multiple)
        self.fixed = None if size is None else height_and_width(size)
        self.max_side, self.multiple, self.flag = max_side, multiple, cv2.INTER_LINEAR
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return self.fixed or (None, None)

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), "ratio": Field(np.float64, [2])}

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        scale = min(1, self.max_side / max(image.shape[:2]))
        rounded = (max(1, int(side * scale) // self.multiple) * self.multiple for side in image.shape[:2])
        height, width = self.fixed or rounded
        return _resized(self, image, height, width)

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        before = self.image_of(sample).shape
        sample = super().apply(sample)
        sample["ratio"] = np.divide(sample[self.field].shape[-3:][:2], before[-3:][:2])
        return sample
