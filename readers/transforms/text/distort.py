"""Distortions of text lines."""

from collections.abc import Callable, Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Spec
from ...errors import require
from ...host.opencv import cv2
from .augment import Augmentation, chosen
from .warp import warp

#: Which way is inward from the top left, top right, bottom right and bottom left corner, as x + iy.
INWARD = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
#: OpenCV's remap takes no longer side.
LONGEST_WARPED = 32766


def _corners(image: Array) -> Array:
    height, width = image.shape[:2]
    return np.array([0, width, width + 1j * height, 1j * height])


def cuts(image: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """The corners, then the top and then the bottom ends of the cuts between 3 to 6 slices; and a slice's width."""
    slices = int(rng.integers(3, 7))
    width = image.shape[1] // slices
    tops = np.arange(1, slices) * width
    return np.concatenate([_corners(image), tops, tops + 1j * image.shape[0]]), width


def _bend(image: Array, rng: np.random.Generator) -> Array:
    points, width = cuts(image, rng)
    # Limited by the height as well, or the top of a long line would cross its bottom.
    across, down = width // 3, min(width // 3, image.shape[0] // 2)
    x, y = rng.random((2, len(points))) * [[across], [down]]
    moves = x - across / 2 + 1j * (y - down / 2)
    moves[:4] = x[:4] * INWARD.real + 1j * y[:4] * INWARD.imag
    return warp(image, points, moves)


def _stretch(image: Array, rng: np.random.Generator) -> Array:
    points, width = cuts(image, rng)
    moves = rng.uniform(-0.5, 0.5, len(points) // 2 - 2) * (4 * width // 5)
    return warp(image, points, np.concatenate([np.zeros(4), moves, moves]))


def _perspective(image: Array, rng: np.random.Generator) -> Array:
    return warp(image, _corners(image), 1j * INWARD.imag * rng.uniform(0, image.shape[0] // 2, 4))


def crop(image: Array, rng: np.random.Generator) -> Array:
    rows = int(rng.integers(1, 9))
    return image[rows:] if rng.random() < 0.5 else image[:-rows]


def blur(image: Array, rng: np.random.Generator) -> Array:
    return np.asarray(cv2.GaussianBlur(image, (5, 5), 1))


def _color(image: Array, rng: np.random.Generator) -> Array:
    return np.asarray(cv2.convertScaleAbs(image, alpha=1 + rng.choice((-1, 1)) * rng.uniform(0.1, 0.3)))


def _jitter(image: Array, rng: np.random.Generator) -> Array:
    down, right = rng.integers(1, max(1, min(image.shape[:2]) // 10) + 1, 2).tolist()
    return np.asarray(cv2.copyMakeBorder(image[:-down, :-right], down, 0, right, 0, cv2.BORDER_REPLICATE))


def _noise(image: Array, rng: np.random.Generator) -> Array:
    noise = rng.standard_normal(image.shape, np.float32) * rng.uniform(4, 12)
    return np.asarray(np.clip(np.rint(noise + image), 0, 255), np.uint8)


def invert(image: Array, rng: np.random.Generator) -> Array:
    return ~image


#: In the order in which they run, each with the shortest side that it is applied to.
_OPERATIONS: dict[str, tuple[Callable[[Array, np.random.Generator], Array], int]] = {
    "bend": (_bend, 20),
    "stretch": (_stretch, 20),
    "perspective": (_perspective, 2),
    "crop": (crop, 20),
    "blur": (blur, 11),
    "color": (_color, 1),
    "jitter": (_jitter, 11),
    "noise": (_noise, 1),
    "invert": (invert, 1),
}


class DistortText(Augmentation):
    """Distorts a text line, before it is resized. Each of the `operations` happens with the probability `prob`.

    They are, in order: `bend`, `stretch` and `perspective` (smooth warps), `crop` (1 to 8 rows), `blur`, `color`
    (10 to 30% brighter or darker), `jitter` (a shift by up to a tenth of the shorter side), `noise` (sigma 4 to 12)
    and `invert`. Images too small for an operation are spared it.

    Args:
        prob: The probability of each operation.
        operations: Those to use. By default all.
        field: The image.

    Example:
        - distort_text: {prob: 0.4}
    """

    def __init__(
        self,
        source: ReaderBase,
        prob: float = 0.4,
        operations: Sequence[str] | None = None,
        field: str = "image",
    ) -> None:
        self.use_field(field)
        require(0 <= prob <= 1, f"prob must be from 0 to 1, not {prob}.")
        self.prob, self.operations = prob, chosen(operations, list(_OPERATIONS))
        if not {"blur", "color", "noise", "invert"}.issuperset(self.operations):
            self.require_nothing_follows("Keep to the operations blur, color, noise and invert, or drop that field.")

    def output_spec(self, spec: Spec) -> Spec:
        spec = super().output_spec(spec)
        image = spec[self.field]
        at = max(len(image.shape) - 3, 0)
        cropped = Field(image.dtype, (*image.shape[:at], None, *image.shape[at + 1 :]))
        return {**spec, self.field: cropped} if "crop" in self.operations else spec

    def augment(self, image: Array, rng: np.random.Generator) -> Array:
        shortest, longest = sorted(image.shape[:2])
        for name, draw in zip(self.operations, rng.random(len(self.operations)).tolist(), strict=True):
            operation, least = _OPERATIONS[name]
            if draw < self.prob and least <= shortest and longest <= LONGEST_WARPED:
                image = operation(image, rng)
        return image
