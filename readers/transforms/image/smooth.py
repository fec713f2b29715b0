"""The resize that smooths what it shrinks, with Pillow's filters. kernels/src/render_smooth.c gives the same bytes."""

import numpy as np

from ... import kernels
from ...engine import Array
from ...kernels import render

#: Weights for bytes are whole numbers of this many bits.
_BITS = 22


def smoothly_resized(image: Array, height: int, width: int, interpolation: str) -> Array:
    """`image` is height x width x channels, and `interpolation` is bilinear or bicubic."""
    compiled = kernels.enabled and image.dtype == np.uint8 and image.shape[2] in render.CHANNELS
    if compiled and (resized := render.smoothed(image, height, width, interpolation)) is not None:
        return resized
    fewer_rows = len(image) - height
    if fewer_rows > max(0, 2 * (image.shape[1] - width)):  # Pillow's order, which shows in the rounding.
        image = _along_first_axis(image, height, interpolation)
    across = _along_first_axis(np.ascontiguousarray(image.swapaxes(0, 1)), width, interpolation)
    return _along_first_axis(np.ascontiguousarray(across.swapaxes(0, 1)), height, interpolation)


def _weights(length: int, size: int, cubic: bool) -> tuple[Array, Array]:
    """For each new pixel: the old ones that it takes, and their weights."""
    scale = length / size
    stretch = max(scale, 1)
    reach, centres = (2 if cubic else 1) * stretch, (np.arange(size)[:, None] + 0.5) * scale
    low, high = (np.clip((centres + side + 0.5).astype(np.intp), 0, length) for side in (-reach, reach))
    places = low + np.arange((high - low).max())
    x = np.abs((places - centres + 0.5) * (1 / stretch))
    if cubic:
        heights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2))
    else:
        heights = np.maximum(1 - x, 0)
    heights *= places < high
    return np.minimum(places, length - 1), heights / np.cumsum(heights, axis=1)[:, -1:]  # Added in the kernel's order.


def _along_first_axis(image: Array, size: int, interpolation: str) -> Array:
    if size == len(image):
        return image
    places, weights = _weights(len(image), size, interpolation == "bicubic")
    one, is_bytes = 1 << _BITS, image.dtype == np.uint8
    if is_bytes:
        weights = (weights * one + np.copysign(0.5, weights)).astype(np.int32)
    total = np.zeros((size, *image.shape[1:]), weights.dtype)
    for tap in range(places.shape[1]):
        total += image[places[:, tap]] * weights[:, tap, None, None]
    if image.dtype.kind != "f":
        limits = np.iinfo(image.dtype)
        total = np.clip((total + one // 2) >> _BITS if is_bytes else np.rint(total), limits.min, limits.max)
    return total.astype(image.dtype)
