"""RecAug, BaseDataAugmentation and RandAugment, at the strengths that PaddleOCR's models were trained with."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from ....readers import ReaderBase
from ....readers.engine import Array, Sample
from ....readers.errors import require, require_count
from ....readers.host.opencv import cv2
from ....readers.transforms.text import distort, rand_augment
from ....readers.transforms.text.warp import shifted, shifts
from .layout import ColorImageStep

#: The warps are worked out only at every so many pixels, which is what makes them gentle.
_CELL = 100


@lru_cache(maxsize=2048)
def _grid(side: int) -> tuple[Array, Array, Array]:
    """The nodes along one axis, each pixel's cell, and how far into that it lies."""
    cells, within = np.divmod(np.arange(side), _CELL)
    onward = within / np.minimum(_CELL, side - cells * _CELL)
    return np.minimum(np.arange(cells[-1] + 2) * _CELL, side - 1), cells, onward.astype(np.float32)


def warp(image: Array, points: Array, moves: Array) -> Array:
    (y, rows, down), (x, columns, across) = _grid(image.shape[0]), _grid(image.shape[1])
    shift = shifts(x + 1j * y[:, None], points, moves)
    # Not by a product of matrices, whose rounding depends on the CPU.
    nodes = np.array([shift.real, shift.imag], np.float32)
    lines = nodes[..., columns] + (nodes[..., 1:] - nodes[..., :-1])[..., columns] * across
    along = (lines[:, 1:] - lines[:, :-1]).take(rows, axis=1)
    along *= down[:, None]
    along += lines.take(rows, axis=1)
    return shifted(image, *along)


def _warps(image: Array, rng: np.random.Generator) -> Array:
    if min(image.shape[:2]) < 20 or max(image.shape[:2]) > distort.LONGEST_WARPED:
        return image
    points, width = distort.cuts(image, rng)
    x, y = rng.integers(width // 3, size=(2, len(points)))
    moves = x + 1j * y - (width // 3) * (0.5 + 0.5j)
    moves[:4] = x[:4] * distort.INWARD.real + 1j * y[:4] * distort.INWARD.imag
    image = warp(image, points, moves)
    points, width = distort.cuts(image, rng)
    moves = rng.integers(4 * width // 5, size=len(points) // 2 - 2) - (4 * width // 5) / 2
    image = warp(image, points, np.concatenate([np.zeros(4), moves, moves]))
    return warp(image, points[:4], 1j * distort.INWARD.imag * rng.integers(image.shape[0] // 2, size=4))


def _crop(image: Array, rng: np.random.Generator) -> Array:
    return distort.crop(image, rng) if min(image.shape[:2]) >= 20 else image


def _value(image: Array, rng: np.random.Generator) -> Array:
    """A change by under a thousandth, truncated, leaves V as it is or lowers it by one."""
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    return np.asarray(cv2.cvtColor(cv2.subtract(hsv, (0, 0, 1, 0)) if rng.random() < 0.5 else hsv, cv2.COLOR_HSV2BGR))


def _jitter(image: Array, rng: np.random.Generator) -> Array:
    moved = image
    for shift in range(1, int(rng.random() * min(image.shape[:2]) / 100)):
        moved = moved.copy()
        moved[shift:, shift:] = image[:-shift, :-shift]
    return moved


def _noise(image: Array, rng: np.random.Generator) -> Array:
    """Noise of sigma 0.158, truncated, lowers each value by one or not at all."""
    bits = rng.bit_generator.random_raw(image.size // 64 + 1).astype("<u8").view(np.uint8)
    return np.asarray(cv2.subtract(image, np.unpackbits(bits, count=image.size).reshape(image.shape)))


#: In the order in which they run, by the keys of their chances.
EFFECTS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "tia_prob": _warps,
    "crop_prob": _crop,
    "blur_prob": distort.blur,
    "hsv_aug_prob": _value,
    "jitter_prob": _jitter,
    "noise_prob": _noise,
    "reverse_prob": distort.invert,
}


class AugmentLine(ColorImageStep):
    def __init__(self, source: ReaderBase, chances: Mapping[str, float]) -> None:
        super().__init__(source)
        self.chances = [chances[key] for key in EFFECTS]

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image = self.image_of(sample)
        for effect, chance, draw in zip(EFFECTS.values(), self.chances, rng.random(len(EFFECTS)).tolist(), strict=True):
            if draw < chance:
                image = effect(image, rng)
        return {**sample, "image": image}


class RandomOperations(ColorImageStep):
    """`rand_augment`'s operations, but with a chance, a fill colour, Pillow's sampling, and turns in one direction."""

    def __init__(self, source: ReaderBase, prob: float, count: int, magnitude: float, fill: Sequence[int]) -> None:
        super().__init__(source)
        require_count("num_layers", count, 0)
        require(0 <= magnitude <= 10, f"magnitude must be from 0 to 10, not {magnitude}.")
        self.prob, self.count, self.level, self.fill = prob, count, magnitude / 10, tuple(fill)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image, names = self.image_of(sample), list(rand_augment.OPERATIONS)
        for which, sign in rng.random((self.count if rng.random() < self.prob else 0, 2)).tolist():
            image = self._operated(image, names[int(which * len(names))], self.level if sign < 0.5 else -self.level)
        return {**sample, "image": image}

    def _operated(self, image: Array, name: str, level: float) -> Array:
        height, width = image.shape[:2]
        matrix, sampling, fill = np.eye(2, 3), cv2.INTER_NEAREST, self.fill
        kind, _, axis = name.partition("_")
        if kind == "shear":
            matrix[int(axis == "y"), int(axis == "x")], sampling = 0.3 * level, cv2.INTER_CUBIC
        elif kind == "translate":
            matrix[int(axis == "y"), 2] = round(0.453 * level * (width if axis == "x" else height))
        elif kind == "rotate":
            matrix, fill = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 30 * self.level, 1), (128,) * 3
        elif kind == "posterize":
            return image & np.uint8(256 - (256 >> int(4 * self.level)))
        else:
            return np.asarray(rand_augment.OPERATIONS[name](image, level))
        return np.asarray(cv2.warpAffine(image, matrix, (width, height), flags=sampling, borderValue=fill))
