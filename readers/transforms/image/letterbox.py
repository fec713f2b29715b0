"""Images into a frame, whole and with their proportions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec
from ...host.opencv import cv2
from .base import finite_numbers, height_and_width
from .geometry import GeometricTransform, Interpolation, Matrix, interpolation_flag, size_of
from .placements import Placements


class Letterbox(GeometricTransform):
    """Scales an image to fit `size`, keeping its proportions, and pads it with `fill`.

    Adds `letterbox_scale` and `letterbox_offset`, each for x and y: a point came from `(point - offset) / scale`.

    Args:
        size: [height, width], or one number.
        fill: One value, or one for each channel.
        center: Whether it lies in the middle, or top left.
        enlarge: Whether a small image is scaled up.
        interpolation: As in `resize`.
        field: The image.

    Example:
        - letterbox: {size: 640}
    """

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int],
        fill: float | Sequence[float] = 114,
        center: bool = True,
        enlarge: bool = True,
        interpolation: Interpolation = "bilinear",
        field: str = "image",
        **targets: Any,
    ) -> None:
        self.height, self.width = height_and_width(size)
        self.fill, self.center, self.enlarge = finite_numbers("fill", fill), center, enlarge
        self.flag = interpolation_flag(interpolation)
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int, int]:
        return self.height, self.width

    def output_spec(self, spec: Spec) -> Spec:
        pair = Field(np.float32, [2])
        return {**super().output_spec(spec), "letterbox_scale": pair, "letterbox_offset": pair}

    def _place(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Top, left, rows and columns."""
        scale = min(self.height / height, self.width / width, np.inf if self.enlarge else 1)
        rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
        top, left = ((self.height - rows) // 2, (self.width - columns) // 2) if self.center else (0, 0)
        return top, left, rows, columns

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        top, left, rows, columns = self._place(*size_of(image))
        framed = np.empty((self.height, self.width, image.shape[2]), image.dtype)
        line = np.empty_like(framed[0])  # NumPy copies whole lines much faster than pixels.
        line[:] = self.fill_for(image, self.fill)
        framed[:top] = framed[top + rows :] = line
        framed[:, :left], framed[:, left + columns :] = line[:left], line[left + columns :]
        inside = framed[top : top + rows, left : left + columns]
        if image.size:
            cv2.resize(self.interpolable(image), (columns, rows), inside, interpolation=self.flag)
        return framed, ((columns / image.shape[1], 0, left), (0, rows / image.shape[0], top))

    def place(self, places: Placements, draws: Array) -> None:
        (top, left, rows, columns), (height, width) = places.each(self._place), places.size
        places.resize(rows, columns, self.flag)
        places.crop(-top, -left, self.height, self.width, self.fill)
        for name, pair in (("letterbox_scale", (columns / width, rows / height)), ("letterbox_offset", (left, top))):
            places.columns[name] = list(np.broadcast_to(np.transpose(pair), (places.count, 2)).astype(np.float32, "C"))

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        height, width = size_of(self.image_of(sample))
        top, left, rows, columns = self._place(height, width)
        sample = super().apply(sample)
        sample["letterbox_scale"] = np.array([columns / width, rows / height], np.float32)
        sample["letterbox_offset"] = np.array([left, top], np.float32)
        return sample
