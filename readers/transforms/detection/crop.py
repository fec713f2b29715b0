"""A crop that cuts no text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec
from ...errors import require, require_count
from ...host.opencv import cv2
from ..image.base import height_and_width
from ..image.following import MovingTransform
from ..image.geometry import size_of
from ..image.targets import move_targets, moved_spec
from .polygons import polygons_of

_TEXT_FIELDS = ("polygons", "texts", "ignore")


class RandomTextCrop(MovingTransform):
    """Crops between the `polygons` that are not ignored, scales the crop to fit `size`, and pads it with black.

    The crop holds some text, and its sides are at least `min_side` of the image's. After `tries` failures it is
    the whole image. Polygons follow, and those outside are removed together with their `texts` and `ignore`.

    Args:
        size: [height, width], or one number.
        min_side: The least share of each side that the crop has.
        tries: How many crops are tried.
        field: The image.

    Example:
        - random_text_crop: {size: 640}
    """

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int],
        min_side: float = 0.1,
        tries: int = 10,
        field: str = "image",
        **targets: Any,
    ) -> None:
        self.use_field(field)
        self.set_traits(needs=(field, "polygons"))
        self.height, self.width = height_and_width(size)
        require(0 < min_side <= 1, f"min_side is a share of the image, above 0 and at most 1, not {min_side}.")
        require_count("tries", tries, 0)
        self.min_side, self.tries = min_side, tries
        self.use_targets(**targets)

    def output_spec(self, spec: Spec) -> Spec:
        image = self.image_field(spec)
        spec = {**spec, self.field: Field(image.dtype, (self.height, self.width, *image.shape[2:]))}
        return moved_spec(self, spec, self.targets, (self.height, self.width))

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image = self.image_of(sample)
        self.refuse_unnamed(sample, size_of(image))
        polygons, ignore = polygons_of(sample)
        boxes = np.array([(*points.min(axis=0), *points.max(axis=0)) for points in polygons]).reshape(-1, 4)
        left, top, right, bottom = window = self._window(boxes[~ignore], image.shape[0], image.shape[1], rng)
        scale = min(self.width / (right - left), self.height / (bottom - top))
        height, width = max(1, int((bottom - top) * scale)), max(1, int((right - left) * scale))

        def fitted(pixels: Array, fill: Any, flag: int = cv2.INTER_NEAREST_EXACT) -> Array:
            canvas = np.full((self.height, self.width, *pixels.shape[2:]), fill, pixels.dtype)
            cv2.resize(pixels[top:bottom, left:right], (width, height), canvas[:height, :width], interpolation=flag)
            return canvas

        sample[self.field] = fitted(image, 0, cv2.INTER_LINEAR)
        if self.targets:
            across, down = width / (right - left), height / (bottom - top)
            matrix = (across, 0, -left * across), (0, down, -top * down)
            # The polygons, which this step sorts out itself, are not among the values of the boxes.
            marks = {name: mark for name, mark in self.targets.items() if name not in _TEXT_FIELDS}
            move_targets(
                sample, marks, size_of(image), (height, width), matrix, fitted, self.mask_fill, self.min_visibility
            )
        kept = np.flatnonzero(_touching(boxes, window)).tolist()
        origin = np.array([left, top], np.float32)
        sample["polygons"] = [(polygons[at] - origin) * np.float32(scale) for at in kept]
        if "ignore" in sample:
            sample["ignore"] = ignore[kept]
        if "texts" in sample:
            sample["texts"] = [sample["texts"][at] for at in kept]
        return sample

    def _window(self, boxes: Array, height: int, width: int, rng: np.random.Generator) -> tuple[int, int, int, int]:
        columns, rows = _free_runs(boxes[:, 0::2], width), _free_runs(boxes[:, 1::2], height)
        for _ in range(self.tries if columns and rows and len(boxes) else 0):
            (left, right), (top, bottom) = _two_cuts(columns, rng), _two_cuts(rows, rng)
            large = right - left >= self.min_side * width and bottom - top >= self.min_side * height
            if large and _touching(boxes, (left, top, right, bottom)).any():
                return left, top, right, bottom
        return 0, 0, width, height


def _touching(boxes: Array, window: tuple[int, int, int, int]) -> Array:
    return np.asarray(((boxes[:, 2:] >= window[:2]) & (boxes[:, :2] <= window[2:])).all(axis=1))


def _free_runs(extents: Array, side: int) -> list[Array]:
    """The runs of coordinates along one axis that no text covers."""
    free = np.ones(side, bool)
    for first, end in np.clip(np.rint(extents), 0, side).astype(int).tolist():
        free[first:end] = False
    places = np.flatnonzero(free)
    return np.split(places, np.flatnonzero(np.diff(places) > 1) + 1) if len(places) else []


def _two_cuts(runs: list[Array], rng: np.random.Generator) -> list[int]:
    # As in PaddleOCR, whose models were tuned on these crops: among three or more runs, the last is never chosen.
    choices = runs[:-1] if len(runs) > 2 else [np.concatenate(runs)]
    chosen = (choices[at] for at in rng.integers(len(choices), size=2))
    return sorted(int(run[rng.integers(len(run))]) for run in chosen)
