"""MakeBorderMap and MakeShrinkMap. Unlike in `db_targets`, each judges the polygons for itself."""

import numpy as np

from ....readers import Field, ReaderBase
from ....readers.engine import Array, Sample, Spec
from ....readers.errors import require
from ....readers.host.opencv import cv2
from ....readers.transforms.detection.outline import Outline, stacked
from ....readers.transforms.detection.polygons import clipper
from ....readers.transforms.image.base import ImageTransform


class _Maps(ImageTransform):
    makes: tuple[str, str]

    def __init__(self, source: ReaderBase, shrink_ratio: float, total_epoch: int | None) -> None:
        self.use_field("image")
        self.set_traits(needs=("image", "polygons", "ignore"))
        clipper()
        require(0 < shrink_ratio < 1, f"shrink_ratio must lie between 0 and 1, not {shrink_ratio}.")
        self.shrink_ratio, self.total_epoch = shrink_ratio, total_epoch

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, **dict.fromkeys(self.makes, Field(np.float32, self.image_field(spec).shape[:2]))}

    def _ratio(self, sample: Sample) -> float:
        return self.shrink_ratio + (0.2 * sample.get("epoch", 0) / self.total_epoch if self.total_epoch else 0.0)


class BorderMap(_Maps):
    makes = ("threshold_map", "threshold_mask")

    def __init__(
        self,
        source: ReaderBase,
        shrink_ratio: float = 0.4,
        thresh_min: float = 0.3,
        thresh_max: float = 0.7,
        total_epoch: int | None = None,
    ) -> None:
        super().__init__(source, shrink_ratio, total_epoch)
        require(thresh_min <= thresh_max, f"thresh_min is {thresh_min}, which is above thresh_max.")
        self.low, self.high = thresh_min, thresh_max

    def apply(self, sample: Sample) -> Sample:
        size, ratio = self.image_of(sample).shape[:2], self._ratio(sample)
        thresholds, mask = np.full(size, self.low, np.float32), np.zeros(size, np.float32)
        for points in stacked(sample["polygons"])[~np.asarray(sample["ignore"], bool)]:
            if (outline := Outline(points)).area > 0:
                outline.draw_border(thresholds, mask, ratio, self.low, self.high)
        return {**sample, "threshold_map": thresholds, "threshold_mask": mask}


class ShrinkMap(_Maps):
    makes = ("shrink_map", "shrink_mask")

    def __init__(
        self, source: ReaderBase, min_text_size: float = 8, shrink_ratio: float = 0.4, total_epoch: int | None = None
    ) -> None:
        super().__init__(source, shrink_ratio, total_epoch)
        self.min_size = min_text_size

    def apply(self, sample: Sample) -> Sample:
        (height, width), ratio = self.image_of(sample).shape[:2], self._ratio(sample)
        cores, mask = np.zeros((height, width), np.float32), np.ones((height, width), np.float32)
        polygons = stacked(sample["polygons"]).clip(0, np.array([width - 1, height - 1], np.float32))
        ignore = np.asarray(sample["ignore"], bool) | (np.ptp(polygons, axis=1).min(axis=1) < self.min_size)
        for at, points in enumerate(polygons):
            outline = Outline(points)
            if outline.signed_area < 0:
                points[...] = points[::-1].copy()
            parts = _shrunk(outline, ratio) if not ignore[at] and outline.area >= 1 else []
            for part in parts:
                cv2.fillPoly(cores, [part], 1)
            ignore[at] = not parts
            if not parts and not np.isnan(outline.area):
                cv2.fillPoly(mask, [points.astype(np.int32)], 0)
        return {**sample, "polygons": polygons, "ignore": ignore, "shrink_map": cores, "shrink_mask": mask}


def _shrunk(outline: Outline, ratio: float) -> list[Array]:
    """A polygon that vanishes or falls apart is shrunk by less."""
    parts: list[Array] = []
    for multiple in np.arange(ratio, 1, ratio).tolist():
        if len(parts := outline.offset(-outline.distance(multiple))) == 1:
            break
    return parts
