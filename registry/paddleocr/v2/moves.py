"""IaaAugment's flips, turns and zooms, worked out only for the part of the page that a crop will keep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....readers.engine import Array
from ....readers.host.opencv import cv2

#: By how many pixels a part that is zoomed by itself may lie off its place in the whole.
_TOLERANCE = 0.02


class Move(NamedTuple):
    """One of `augmenter_args`: Fliplr, Flipud, Affine or Resize, with the range of its angle or factor."""

    kind: str
    prob: float
    low: float = 0
    high: float = 0
    fit_output: bool = False


def moved(points: Array, matrix: Array) -> Array:
    projected = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(projected[..., :2] / projected[..., 2:])


def shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def turn(centre: Sequence[float], degrees: float, scale: float = 1) -> Array:
    return np.vstack([cv2.getRotationMatrix2D(centre, degrees, scale), [0, 0, 1]])


def _corners(low: Array, high: Array) -> Array:
    return np.array([low, [high[0], low[1]], high, [low[0], high[1]]])


def fitted(matrix: Array, size: Array) -> tuple[Array, Array]:
    """The matrix that brings the whole warped image into view, and its extent."""
    corners = moved(_corners(0 * size, size), matrix)
    low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
    return shift(*-low) @ matrix, (high - low).astype(int)


class MovedPage:
    """An image after the moves that chance picks. Each move still samples the result of the one before it.

    `size` is its width and height, and `matrix` takes points there.
    """

    def __init__(self, image: Array, moves: Sequence[Move], rng: np.random.Generator) -> None:
        self.image, self.size, self.matrix = image, np.array(image.shape[1::-1]), np.eye(3)
        #: Each move's kind and matrix, and the sizes before and after it.
        self.stages: list[tuple[str, Array, Array, Array]] = []
        for move, (chance, draw) in zip(moves, rng.random((len(moves), 2)).tolist(), strict=True):
            if chance < move.prob:
                matrix, size = self._planned(move, move.low + draw * (move.high - move.low))
                self.stages.append((move.kind, matrix, self.size, size))
                self.size, self.matrix = size, matrix @ self.matrix

    def _planned(self, move: Move, amount: float) -> tuple[Array, Array]:
        if move.kind == "Resize":
            return np.diag([amount, amount, 1]), np.maximum(1, (self.size * amount).astype(int))
        if move.kind == "Affine":
            matrix = turn(((self.size - 1) / 2).tolist(), amount)
            if not move.fit_output:
                return matrix, self.size
            matrix, extent = fitted(matrix, self.size)
            return matrix, extent + 1
        matrix, axis = np.eye(3), int(move.kind == "Flipud")
        matrix[axis, axis], matrix[axis, 2] = -1, self.size[axis] - 1
        return matrix, self.size

    def part(self, low: Array, high: Array, count: int | None = None) -> Array:
        """The pixels from one corner up to another, after all moves or the first `count`."""
        count = len(self.stages) if count is None else count
        if not count:
            return self.image[low[1] : high[1], low[0] : high[0]]
        kind, matrix, before, after = self.stages[count - 1]
        if kind == "Resize":
            factors = after / before
            first = np.array(list(map(_aligned_start, low.tolist(), factors.tolist())))
            last = np.minimum(before, (high / factors).astype(int) + 2)
            zoomed = cv2.resize(self.part(first, last, count - 1), None, None, *factors.tolist())
            (left, top), (right, bottom) = np.array([low, high]) - np.rint(first * factors).astype(int)
            return np.asarray(zoomed[top:bottom, left:right])
        needed = moved(_corners(low, high - 1), np.linalg.inv(matrix))
        if kind != "Affine":
            needed = np.rint(needed).astype(int)
            part = self.part(needed.min(axis=0), needed.max(axis=0) + 1, count - 1)
            return np.asarray(cv2.flip(part, int(kind == "Fliplr")))
        first = (needed.min(axis=0).astype(int) - 1).clip(0, before - 1)
        last = (needed.max(axis=0).astype(int) + 3).clip(first + 1, before)
        local = shift(*-low) @ matrix @ shift(*first)
        return np.asarray(cv2.warpAffine(self.part(first, last, count - 1), local[:2], (high - low).tolist()))


def _aligned_start(wanted: int, factor: float) -> int:
    """The last pixel before the source of `wanted` that the zoom takes to a whole number. 0 always is one."""
    places = np.arange(max(0, int(wanted / factor) - 2) + 1) * factor
    return int(np.flatnonzero(np.abs(places - np.rint(places)) < _TOLERANCE)[-1])
