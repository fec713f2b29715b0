"""Decoded frames into an upright RGB clip."""

import struct
from typing import Any

import numpy as np

from ...engine import Array
from ...host.imports import optional


class Pixels:
    """Converts the frames of one file. All get the size and the turn of the first, as in FFmpeg."""

    def __init__(self) -> None:
        self.reformatter = optional("av.video.reformatter", "decode_video", "av").VideoReformatter()
        self.size: tuple[int, int] | None = None
        self.matrix: tuple[int, ...] = (1, 0, 0, 1)

    def __call__(self, frame: Any) -> Array:
        if self.size is None:
            self.size = frame.width, frame.height
            if (display := frame.side_data.get("DISPLAYMATRIX")) is not None:
                self.matrix = struct.unpack_from("=2i4x2i", bytes(display))
        rgb = self.reformatter.reformat(frame, *self.size, "rgb24", interpolation="BICUBIC", threads=1)
        image: Array = rgb.to_ndarray()
        # The matrix shows the stored point (x, y) at (a x + c y, b x + d y).
        a, b, c, d = self.matrix
        if abs(b) > abs(a):
            image, a, d = np.swapaxes(image, 0, 1), c, b
        return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
