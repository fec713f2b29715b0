"""Text lines to one size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Field, Job, Sample, Spec, stands_in_for
from ...errors import require
from ...host.opencv import cv2
from .base import height_and_width
from .geometry import GeometricTransform, Matrix
from .placements import Placements


class ResizePad(GeometricTransform):
    """Scales an image to the height in `size`, keeping its proportions, and pads it on the right with `fill`.

    An image that would come out too wide is squeezed, never cut. Adds `valid_width`, the width without padding.

    Args:
        size: [height, width].
        fill: A level from 0 to 255.
        field: The image.

    Example:
        - resize_pad: {size: [32, 320]}
    """

    def __init__(
        self, source: ReaderBase, size: Sequence[int], fill: int = 0, field: str = "image", **targets: Any
    ) -> None:
        self.height, self.width = height_and_width(size)
        require(0 <= fill <= 255, f"fill must be from 0 to 255, not {fill}.")
        self.fill, self.flag = fill, cv2.INTER_LINEAR
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int, int]:
        return self.height, self.width

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), "valid_width": Field(np.int64)}

    def _valid_width(self, height: int, width: int) -> int:
        return min(self.width, math.ceil(self.height * (width / height)))

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        width = self._valid_width(*image.shape[:2])
        padded = np.full((self.height, self.width, image.shape[2]), self.fill, image.dtype)
        padded[:, :width] = self.resized(image, self.height, width)
        return padded, ((width / image.shape[1], 0, 0), (0, self.height / image.shape[0], 0))

    def place(self, places: Placements, draws: Array) -> None:
        widths = places.each(self._valid_width)
        places.resize(self.height, widths, self.flag)
        places.crop(0, 0, self.height, self.width, (self.fill,))
        places.columns["valid_width"] = np.broadcast_to(widths, places.count).tolist()

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        sample["valid_width"] = self._valid_width(*self.image_of(sample).shape[-3:][:2])
        return super().apply(sample)

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        images = chunk.columns[self.field]
        if not stands_in_for(self, "apply_chunk", "warp") or not all(type(image) is np.ndarray for image in images):
            return None
        channels = images[0].shape[2:]
        alike = all(image.shape[2:] == channels and image.dtype == np.uint8 for image in images)
        if not alike or channels not in ((1,), (3,), (4,)) or self.batched or self.moves_other_fields(chunk.columns):
            return None
        padded = np.full((len(images), self.height, self.width, *channels), self.fill, np.uint8)
        widths = [self._valid_width(*image.shape[:2]) for image in images]
        for row, width in enumerate(widths):
            cv2.resize(images[row], (width, self.height), padded[row, :, :width])
        return chunk.updated({self.field: padded, "valid_width": widths})
