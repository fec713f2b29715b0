"""The training targets of DB: text detection by differentiable binarization."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, note
from ...errors import require
from ...host.opencv import cv2
from ..image.base import ImageTransform
from .outline import Outline, why_ignored
from .polygons import clipper, polygons_of

MAPS = ("shrink_map", "shrink_mask", "threshold_map", "threshold_mask")


class DBTargets(ImageTransform):
    """Draws `shrink_map`, `shrink_mask`, `threshold_map` and `threshold_mask`, float32 at the image's size.

    Put it before `normalize`. Each polygon is clipped to the image. One that shrinks away is counted and set in
    `ignore`.

    Args:
        shrink_ratio: A polygon is offset by area x (1 - `shrink_ratio`²) / perimeter.
        min_size: A polygon that is less wide or high is counted and set in `ignore`.
        thresholds: The lowest and the highest value of `threshold_map`.
        field: The image.

    Example:
        - db_targets: {shrink_ratio: 0.4}
    """

    def __init__(
        self,
        source: ReaderBase,
        shrink_ratio: float = 0.4,
        min_size: float = 8,
        thresholds: Sequence[float] = (0.3, 0.7),
        field: str = "image",
    ) -> None:
        self.use_field(field)
        self.set_traits(needs=(field, "polygons"))
        clipper()
        require(0 < shrink_ratio < 1, f"shrink_ratio must lie between 0 and 1, not {shrink_ratio}.")
        require(
            len(thresholds) == 2 and thresholds[0] < thresholds[1], f"thresholds must be [low, high], not {thresholds}."
        )
        self.shrink_ratio, self.min_size, (self.low, self.high) = shrink_ratio, min_size, thresholds

    def output_spec(self, spec: Spec) -> Spec:
        maps = dict.fromkeys(MAPS, Field(np.float32, self.image_field(spec).shape[:2]))
        return {**spec, "ignore": Field(bool, lod_level=1), **maps}

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        require(
            image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4),
            f"{self.step_name} needs height x width x channels, not {image.shape}. Put it before normalize.",
        )
        height, width = image.shape[:2]
        given, ignore = polygons_of(sample)
        polygons = [np.clip(points, 0, np.array([width - 1, height - 1], np.float32)) for points in given]
        shrink_map, threshold_mask = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
        shrink_mask, threshold_map = np.ones_like(shrink_map), np.full_like(shrink_map, self.low)
        for at, points in enumerate(polygons):
            if ignore[at] or not self._draw(points, shrink_map, threshold_map, threshold_mask):
                if not ignore[at]:
                    note(why_ignored(given[at], points, self.min_size))
                ignore[at] = True
                cv2.fillPoly(shrink_mask, [points.astype(np.int32)], 0)
        maps = zip(MAPS, (shrink_map, shrink_mask, threshold_map, threshold_mask), strict=True)
        return {**sample, "polygons": polygons, "ignore": ignore, **dict(maps)}

    def _draw(self, points: Array, shrink_map: Array, threshold_map: Array, threshold_mask: Array) -> bool:
        """Add a polygon to the maps, unless it is too small."""
        outline = Outline(points)
        if outline.area < 1 or np.ptp(points, axis=0).min() < self.min_size:
            return False
        cores = outline.offset(-outline.distance(self.shrink_ratio))
        if not cores:
            return False
        for core in cores:
            cv2.fillPoly(shrink_map, [core], 1)
        outline.draw_border(threshold_map, threshold_mask, self.shrink_ratio, self.low, self.high)
        return True
