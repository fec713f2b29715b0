"""Smooth warps from a few moved points."""

import numpy as np

from ...engine import Array
from ...host.opencv import cv2

#: The warp is worked out once for each cell of about this many pixels a side, and interpolated in between.
_CELL = 8


def warp(image: Array, points: Array, moves: Array) -> Array:
    """Move each point, given as x + iy, and let the pixels follow."""
    height, width = image.shape[:2]
    x, y = ((np.arange(cells := side // _CELL + 2) + 0.5) * (side / cells) - 0.5 for side in (width, height))
    shift = shifts(x + 1j * y[:, None], points, moves)
    return shifted(image, *(cv2.resize(part.astype(np.float32), (width, height)) for part in (shift.real, shift.imag)))


def shifts(places: Array, points: Array, moves: Array) -> Array:
    """How far from each place of the result its source lies: moving least squares, with similarities."""
    # Each place in the result looks up its source, so the fit goes from the moved points to the old ones.
    offsets = points + moves - places[..., None]
    weights = 1 / (offsets.real**2 + offsets.imag**2 + 1e-6)
    weights /= weights.sum(axis=-1, keepdims=True)
    centre = (weights * offsets).sum(axis=-1)
    offsets -= centre[..., None]
    weighted = weights * offsets.conj()
    turn = (weighted * moves).sum(axis=-1) / ((weighted * offsets).real.sum(axis=-1) + 1e-9)
    return np.asarray(turn * centre - (weights * moves).sum(axis=-1))


def shifted(image: Array, along_x: Array, along_y: Array) -> Array:
    """The image with each pixel taken from that far away. The two float32 arrays are used up."""
    along_x += np.arange(image.shape[1], dtype=np.float32)
    along_y += np.arange(image.shape[0], dtype=np.float32)[:, None]
    return np.asarray(cv2.remap(image, along_x, along_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
