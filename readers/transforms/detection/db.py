"""The training targets of DB: text detection by differentiable binarization."""

import math
from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine.chunk import Array, Sample
from ...engine.job import note
from ...engine.spec import Field, Spec
from ...errors import require
from ...host.opencv import cv2
from ..image.base import ImageTransform
from .polygons import clipper, polygons_of

MAPS = ("shrink_map", "shrink_mask", "threshold_map", "threshold_mask")


class DBTargets(ImageTransform):
    """Draws `shrink_map`, `shrink_mask`, `threshold_map` and `threshold_mask`, float32 at the image's size.

    Put it before `normalize`. Each polygon is clipped to the image, and offset by area x (1 - `shrink_ratio`²) /
    perimeter. One that is less than `min_size` wide or high, or that shrinks away, is counted and set in `ignore`.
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
        self.needs = (field, "polygons")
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
        polygons, ignore = polygons_of(sample)
        polygons = [np.clip(points, 0, np.array([width - 1, height - 1], np.float32)) for points in polygons]
        shrink_map, threshold_mask = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
        shrink_mask, threshold_map = np.ones_like(shrink_map), np.full_like(shrink_map, self.low)
        for at, points in enumerate(polygons):
            if ignore[at] or not self._draw(points, shrink_map, threshold_map, threshold_mask):
                if not ignore[at]:
                    note("polygon ignored: it is too small")
                ignore[at] = True
                cv2.fillPoly(shrink_mask, [points.astype(np.int32)], 0)
        maps = zip(MAPS, (shrink_map, shrink_mask, threshold_map, threshold_mask), strict=True)
        return {**sample, "polygons": polygons, "ignore": ignore, **dict(maps)}

    def _draw(self, points: Array, shrink_map: Array, threshold_map: Array, threshold_mask: Array) -> bool:
        """Add a polygon to the maps, unless it is too small."""
        corners = points.tolist()
        edges = [(a, b) for a, b in zip(corners, corners[1:] + corners[:1], strict=True) if a != b]
        area = abs(sum(a[0] * b[1] - a[1] * b[0] for a, b in edges)) / 2
        if area < 1 or np.ptp(points, axis=0).min() < self.min_size:
            return False
        distance = area * (1 - self.shrink_ratio**2) / sum(math.dist(*edge) for edge in edges)
        offsetter = clipper().PyclipperOffset()
        offsetter.AddPath(points.astype(np.int64).tolist(), clipper().JT_ROUND, clipper().ET_CLOSEDPOLYGON)
        cores = offsetter.Execute(-distance)
        if not cores:
            return False
        for core in cores:
            cv2.fillPoly(shrink_map, [np.array(core, np.int32)], 1)
        outline = np.array(offsetter.Execute(distance)[0], np.int32)
        cv2.fillPoly(threshold_mask, [outline], 1)
        (left, top), (right, bottom) = np.maximum(outline.min(axis=0), 0).tolist(), outline.max(axis=0).tolist()
        region = threshold_map[top : bottom + 1, left : right + 1]
        for (ax, ay), (bx, by) in edges:
            self._draw_edge(region, ax - left, ay - top, bx - left, by - top, distance)
        return True

    def _draw_edge(self, region: Array, ax: float, ay: float, bx: float, by: float, reach: float) -> None:
        """Raise the thresholds within reach of the edge from A to B."""
        top, left = max(0, math.ceil(min(ay, by) - reach)), max(0, math.ceil(min(ax, bx) - reach))
        near = region[top : int(max(ay, by) + reach) + 1, left : int(max(ax, bx) + reach) + 1]
        x = np.arange(left, left + near.shape[1], dtype=np.float32)
        y = np.arange(top, top + near.shape[0], dtype=np.float32)[:, None]
        length = math.hypot(bx - ax, by - ay)
        to_a, to_b = (x - ax) ** 2 + (y - ay) ** 2, (x - bx) ** 2 + (y - by) ** 2
        to_line = np.abs((x - ax) * ((by - ay) / length) - (y - ay) * ((bx - ax) / length))
        # DB's own rule, and not quite the distance to the segment: the nearer end wherever A-pixel-B is acute.
        acute = (x - ax) * (x - bx) > (ay - y) * (y - by)
        distance = np.where(acute, np.sqrt(np.minimum(to_a, to_b)), to_line)
        np.maximum(near, self.high - distance * ((self.high - self.low) / reach), out=near)
