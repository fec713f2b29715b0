"""IaaAugment, RandomPerspective and ColorJitter: the operators that change a whole page."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....readers import Field, ReaderBase
from ....readers.engine.chunk import Array, Sample
from ....readers.engine.spec import Spec
from ....readers.errors import require
from ....readers.host.opencv import cv2
from ....readers.transforms.detection.outline import Outline, stacked
from .layout import ColorImageStep


class PageStep(ColorImageStep):
    """A random operator on a page and its polygons."""

    random = True

    def __init__(self, source: ReaderBase) -> None:
        super().__init__(source)
        self.needs = ("image", "polygons", "texts", "ignore")

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), "polygons": Field(np.float32, (None, None, 2))}

    def changed(self, sample: Sample, image: Array, polygons: Array, kept: Array | None = None) -> Sample:
        """The sample with a new image and new polygons, of which a mask may keep only some."""
        if kept is not None:
            polygons = polygons[kept]
            sample["texts"] = [text for text, stays in zip(sample["texts"], kept.tolist(), strict=True) if stays]
            sample["ignore"] = np.asarray(sample["ignore"], bool)[kept]
        return {**sample, "image": image, "polygons": polygons.astype(np.float32)}


def _moved(points: Array, matrix: Array) -> Array:
    projected = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(projected[..., :2] / projected[..., 2:])


def _shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], np.float64)


def _turn(centre: tuple[float, float], degrees: float, scale: float = 1) -> Array:
    return np.vstack([cv2.getRotationMatrix2D(centre, degrees, scale), [0, 0, 1]])


def _fitted(matrix: Array, width: int, height: int) -> tuple[Array, int, int]:
    """The matrix that brings the whole warped image into view, and its extent."""
    corners = _moved(np.array([[0, 0], [width, 0], [width, height], [0, height]]), matrix)
    low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
    return _shift(*-low) @ matrix, int(high[0] - low[0]), int(high[1] - low[1])


class Move(NamedTuple):
    """One of `augmenter_args`: Fliplr, Flipud, Affine or Resize, with the range of its angle or factor."""

    kind: str
    prob: float
    low: float = 0
    high: float = 0
    fit_output: bool = False


class MovePage(PageStep):
    def __init__(self, source: ReaderBase, moves: Sequence[Move]) -> None:
        super().__init__(source)
        self.moves, self.needs = moves, ("image", "polygons")

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image, polygons = self.image_of(sample), stacked(sample["polygons"])
        for move, (chance, draw) in zip(self.moves, rng.random((len(self.moves), 2)).tolist(), strict=True):
            if chance < move.prob:
                image, matrix = self._made(image, move, move.low + draw * (move.high - move.low))
                polygons = _moved(polygons, matrix)
        return self.changed(sample, image, polygons)

    def _made(self, image: Array, move: Move, amount: float) -> tuple[Array, Array]:
        height, width = image.shape[:2]
        if move.kind == "Fliplr":
            return cv2.flip(image, 1), _shift(width - 1, 0) @ np.diag([-1, 1, 1])
        if move.kind == "Flipud":
            return cv2.flip(image, 0), _shift(0, height - 1) @ np.diag([1, -1, 1])
        if move.kind == "Resize":
            size = max(1, int(width * amount)), max(1, int(height * amount))
            return cv2.resize(image, size), np.diag([amount, amount, 1])
        matrix = _turn(((width - 1) / 2, (height - 1) / 2), amount)
        if move.fit_output:
            matrix, width, height = _fitted(matrix, width, height)
        return cv2.warpAffine(image, matrix[:2], (width + move.fit_output, height + move.fit_output)), matrix


class WarpPage(PageStep):
    def __init__(
        self,
        source: ReaderBase,
        prob: float = 0.3,
        degrees: float = 0,
        scale: float = 0.2,
        shear: float = 5,
        perspective: float = 0.0002,
        fit_output: bool = True,
        fill_value: Sequence[float] = (123.675, 116.28, 103.53),
        min_area_ratio: float = 0.1,
    ) -> None:
        super().__init__(source)
        # From there on the horizon can cross the page, and its picture has no bounds.
        require(abs(perspective) < 1 / 640, f"perspective must be below 0.00156, not {perspective}.")
        self.prob, self.fit_output, self.min_area_ratio = prob, fit_output, min_area_ratio
        self.ranges, self.fill = [perspective, perspective, degrees, scale, shear, shear], tuple(fill_value)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image, polygons = self.image_of(sample), stacked(sample["polygons"])
        if rng.random() >= self.prob:
            return self.changed(sample, image, polygons)
        height, width = image.shape[:2]
        a, b, degrees, zoom, *shears = (rng.uniform(-1, 1, 6) * self.ranges).tolist()
        tilt, shear = np.eye(3), np.eye(3)
        tilt[2, :2] = np.array([a, b]) * 640 / max(height, width)
        shear[0, 1], shear[1, 0] = (math.tan(math.radians(angle)) for angle in shears)
        matrix = shear @ _turn((0, 0), degrees, 1 + zoom) @ tilt @ _shift(-width / 2, -height / 2)
        if self.fit_output:
            matrix, width, height = _fitted(matrix, width, height)
        else:
            matrix = _shift(width / 2, height / 2) @ matrix
        moved = _moved(polygons, matrix)
        centres = moved.mean(axis=1)
        before, after = (np.array([Outline(points).area for points in group]) for group in (polygons, moved))
        kept = ((centres > 0) & (centres < (width, height))).all(axis=1) & (after > self.min_area_ratio * before)
        image = cv2.warpPerspective(image, matrix, (width, height), borderValue=self.fill)
        return self.changed(sample, image, moved, kept)


class JitterColors(ColorImageStep):
    """Paddle's colour jitter, whose contrast turns about the level 74, and whose saturation is drawn twice."""

    random = True

    def __init__(
        self, source: ReaderBase, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__(source)
        self.strengths = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "hue": hue}
        require(min(self.strengths.values()) >= 0 and hue <= 0.5, "No value may be below 0, and hue is 0.5 at most.")

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image, names = self.image_of(sample), [name for name, strength in self.strengths.items() if strength]
        for at in rng.permutation(len(names)).tolist():
            image = self._jittered(image, names[at], self.strengths[names[at]], rng)
        return {**sample, "image": image}

    def _jittered(self, image: Array, name: str, strength: float, rng: np.random.Generator) -> Array:
        levels = np.arange(256)
        if name == "hue":
            table = np.dstack([(levels + int(255 * rng.uniform(-strength, strength))) % 256, levels, levels])
            hsv = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV_FULL), table.astype(np.uint8))
            return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL))
        factor = rng.uniform(max(0, 1 - strength), 1 + strength)
        if name == "saturation":
            kept = rng.uniform(max(0, 1 - factor), 1 + factor)
            mix = kept * np.eye(3) + (1 - kept) * np.array([0.114, 0.587, 0.299])
            return np.asarray(cv2.transform(image, np.column_stack([mix, [-0.499] * 3])))  # Rounding then truncates.
        pivot = 74 if name == "contrast" else 0
        return np.asarray(cv2.LUT(image, ((levels - pivot) * factor + pivot).clip(0, 255).astype(np.uint8)))
