"""Turned images."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Traits
from ...errors import require, require_choice
from ...host.opencv import cv2
from .base import finite_numbers, interval
from .geometry import GeometricTransform, Matrix, interpolation_flag


class RandomRotation(GeometricTransform):
    """Turns an image counter-clockwise by an angle that is uniform in `degrees`: [min, max], or d for [-d, d].

    It turns about `center`, which is [x, y] and defaults to the middle. `expand` grows the canvas to hold the whole
    image. The corners get `fill`: one value, or one per channel.

    Args:
        degrees: [min, max], or d for [-d, d].
        interpolation: OpenCV's.
        expand: Grow the canvas.
        center: [x, y] in pixels.
        fill: One value, or one for each channel.
        field: The image.

    Example:
        - random_rotation: {degrees: 10, interpolation: bilinear}
    """

    traits = Traits(draws=1)
    nearest_flag = "INTER_NEAREST"

    def __init__(
        self,
        source: ReaderBase,
        degrees: float | Sequence[float],
        interpolation: Literal["nearest", "bilinear", "bicubic"] = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: float | Sequence[float] = 0,
        field: str = "image",
        **targets: Any,
    ) -> None:
        angles = finite_numbers("degrees", degrees)
        require(len(angles) > 1 or angles[0] >= 0, f"degrees must be [min, max], or 0 or more, not {degrees!r}.")
        self.degrees = interval("degrees", degrees if len(angles) > 1 else (-angles[0], angles[0]))
        require_choice("interpolation", interpolation, ("nearest", "bilinear", "bicubic"))
        self.flag = cv2.INTER_NEAREST if interpolation == "nearest" else interpolation_flag(interpolation)
        self.center = None if center is None else finite_numbers("center", center)
        require(self.center is None or len(self.center) == 2, f"center must be [x, y], not {center!r}.")
        require(center is None or not expand, "With expand the whole image is kept, so center has no effect. Drop one.")
        self.expand, self.fill = expand, finite_numbers("fill", fill)
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return (None, None) if self.expand else (height, width)

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        height, width = image.shape[:2]
        angle = math.radians(self.degrees[0] + (self.degrees[1] - self.degrees[0]) * draws[0])
        cos, sin = math.cos(angle), math.sin(angle)
        x, y = new_x, new_y = self.center or (width / 2, height / 2)
        if self.expand:
            height, width = round(height * abs(cos) + width * abs(sin)), round(width * abs(cos) + height * abs(sin))
            new_x, new_y = width / 2, height / 2
        matrix = np.array([[cos, sin, new_x - cos * x - sin * y], [-sin, cos, new_y + sin * x - cos * y]])
        fill = self.fill_for(self.interpolable(image), self.fill)
        return warp_affine(image, matrix, height, width, self.flag, fill), matrix


def warp_affine(image: Array, matrix: Array, height: int, width: int, flag: int | None, pixel: Array) -> Array:
    between_centres = matrix.copy()  # OpenCV counts from the middle of the first pixel.
    between_centres[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
    fill = np.broadcast_to(pixel, image.shape[2]).tolist()
    parts = [  # OpenCV takes four channels at a time.
        cv2.warpAffine(
            image[..., at : at + 4], between_centres, (width, height), flags=flag, borderValue=fill[at : at + 4]
        )
        for at in range(0, len(fill), 4)
    ]
    return parts[0] if len(parts) == 1 else np.dstack(parts)  # type: ignore[no-any-return]
