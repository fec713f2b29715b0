"""Text lines to one size."""

import math
from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...chunk import Sample
from ...errors import DataError, require
from ...opencv import cv2
from ...spec import Field, Spec
from .base import ImageTransform, height_and_width


class ResizePad(ImageTransform):
    """Scales an image to the height in `size`, keeping its proportions, and pads it on the right with `fill`.

    An image that would come out too wide is squeezed, never cut. Adds `valid_width`, the width without padding.
    """

    def __init__(self, source: ReaderBase, size: Sequence[int], fill: int = 0, field: str = "image") -> None:
        self.use_field(field)
        self.height, self.width = height_and_width(size)
        require(0 <= fill <= 255, f"fill must be from 0 to 255, not {fill}.")
        self.fill = fill

    def output_spec(self, spec: Spec) -> Spec:
        image = spec[self.field]
        resized = Field(image.dtype, (self.height, self.width, *image.shape[2:]))
        return {**spec, self.field: resized, "valid_width": Field(np.int64)}

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        if not image.size:
            raise DataError(f"the image is empty: its shape is {image.shape}.", "empty image")
        width = min(self.width, math.ceil(self.height * (image.shape[1] / image.shape[0])))
        padded = np.full((self.height, self.width, *image.shape[2:]), self.fill, image.dtype)
        cv2.resize(image, (width, self.height), dst=padded[:, :width])
        sample[self.field], sample["valid_width"] = padded, width
        return sample
