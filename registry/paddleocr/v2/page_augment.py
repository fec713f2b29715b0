"""IaaAugment, RandomPerspective and ColorJitter: the operators that change a whole page."""

import math
from collections.abc import Sequence

import numpy as np

from ....readers import Field, ReaderBase
from ....readers.engine import Array, Sample, Spec
from ....readers.errors import require
from ....readers.host.opencv import cv2
from ....readers.transforms.detection.outline import Outline, stacked
from .layout import ColorImageStep
from .moves import Move, MovedPage, fitted, moved, shift, turn


class PageStep(ColorImageStep):
    """A random operator on a page and its polygons."""

    def __init__(self, source: ReaderBase) -> None:
        super().__init__(source)
        self.set_traits(needs=("image", "polygons", "texts", "ignore"))

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), "polygons": Field(np.float32, (None, None, 2))}

    def changed(self, sample: Sample, image: Array, polygons: Array, kept: Array | None = None) -> Sample:
        """The sample with a new image and new polygons, of which a mask may keep only some."""
        if kept is not None:
            polygons = polygons[kept]
            sample["texts"] = [text for text, stays in zip(sample["texts"], kept.tolist(), strict=True) if stays]
            sample["ignore"] = np.asarray(sample["ignore"], bool)[kept]
        return {**sample, "image": image, "polygons": polygons.astype(np.float32)}


class MovePage(PageStep):
    def __init__(self, source: ReaderBase, moves: Sequence[Move]) -> None:
        super().__init__(source)
        self.moves = moves
        self.set_traits(needs=("image", "polygons"))

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        page = MovedPage(self.image_of(sample), self.moves, rng)
        polygons = moved(stacked(sample["polygons"]), page.matrix)
        return self.changed(sample, np.ascontiguousarray(page.part(0 * page.size, page.size)), polygons)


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
        matrix = shear @ turn((0, 0), degrees, 1 + zoom) @ tilt @ shift(-width / 2, -height / 2)
        if self.fit_output:
            matrix, extent = fitted(matrix, np.array([width, height]))
            width, height = extent.tolist()
        else:
            matrix = shift(width / 2, height / 2) @ matrix
        warped = moved(polygons, matrix)
        centres = warped.mean(axis=1)
        before, after = (np.array([Outline(points).area for points in group]) for group in (polygons, warped))
        kept = ((centres > 0) & (centres < (width, height))).all(axis=1) & (after > self.min_area_ratio * before)
        image = cv2.warpPerspective(image, matrix, (width, height), borderValue=self.fill)
        return self.changed(sample, image, warped, kept)


class JitterColors(ColorImageStep):
    """Paddle's colour jitter, whose contrast turns about the level 74, and whose saturation is drawn twice."""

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
