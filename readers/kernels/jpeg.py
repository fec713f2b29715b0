"""The decoder of baseline JPEG."""

from functools import cache

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from .. import kernels


def decodes() -> bool:
    return kernels.for_pixels and _agrees_with_libjpeg()


def decode(
    data: bytes, color: str, top: int, left: int, height: int, width: int, shrink: int = 1
) -> NDArray[np.uint8] | None:
    """A window of the image, or None if the library has to judge the file."""
    image = np.empty((height, width, 1 if color == "gray" else 3), np.uint8)
    done = kernels.native.decode_jpeg(data, kernels.COLORS.index(color), shrink, (top, left, height, width), image)
    return image if done else None


@cache
def _agrees_with_libjpeg() -> bool:
    """simplejpeg may have been built with another libjpeg, which rounds or upsamples in its own way."""
    noise = (np.arange(35 * 37 * 3) ** 2 % 251).astype(np.uint8).reshape(35, 37, 3)
    for subsampling in ("444", "422", "420"):
        data = simplejpeg.encode_jpeg(noise, colorsubsampling=subsampling)
        for shrink in (1, 2, 4, 8):
            height, width = (-(-side // shrink) for side in noise.shape[:2])
            image = decode(data, "rgb", 0, 0, height, width, shrink)
            expected = simplejpeg.decode_jpeg(data, min_height=height, min_width=width)
            if image is None or not np.array_equal(image, expected):
                return False
    return True
