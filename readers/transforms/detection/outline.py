"""The geometry of text polygons: their boxes, and the offsets and borders that DB's maps are drawn from."""

import math
from collections.abc import Sequence

import numpy as np

from ...engine import Array
from ...host.opencv import cv2
from .polygons import clipper


class Outline:
    """One polygon, measured on its exact points and offset on whole pixels."""

    def __init__(self, points: Array) -> None:
        corners = points.tolist()
        self.points = points
        self.edges = [(a, b) for a, b in zip(corners, corners[1:] + corners[:1], strict=True) if a != b]
        #: Positive if the points go clockwise on the screen.
        self.signed_area: float = sum(a[0] * b[1] - a[1] * b[0] for a, b in self.edges) / 2
        self.area = abs(self.signed_area)

    def distance(self, shrink_ratio: float) -> float:
        return self.area * (1 - shrink_ratio**2) / sum(math.dist(*edge) for edge in self.edges)

    def offset(self, distance: float) -> list[Array]:
        library = clipper()
        offsetter = library.PyclipperOffset()
        offsetter.AddPath(self.points.astype(np.int64).tolist(), library.JT_ROUND, library.ET_CLOSEDPOLYGON)
        return [np.array(path, np.int32) for path in offsetter.Execute(distance)]

    def draw_border(self, thresholds: Array, mask: Array, shrink_ratio: float, low: float, high: float) -> None:
        """Mark the grown polygon in `mask`, and raise `thresholds` to `high` on the edges, falling to `low`."""
        reach = self.distance(shrink_ratio)
        for grown in self.offset(reach)[:1] if reach > 0 else ():
            cv2.fillPoly(mask, [grown], 1)
            left, top = np.maximum(grown.min(axis=0), 0).tolist()
            right, bottom = np.maximum(grown.max(axis=0) + 1, 0).tolist()
            region = thresholds[top:bottom, left:right]
            for (ax, ay), (bx, by) in self.edges:
                _draw_edge(region, ax - left, ay - top, bx - left, by - top, reach, low, high)


def _draw_edge(
    region: Array, ax: float, ay: float, bx: float, by: float, reach: float, low: float, high: float
) -> None:
    """Raise the thresholds within reach of the edge from A to B."""
    top, left = max(0, math.ceil(min(ay, by) - reach)), max(0, math.ceil(min(ax, bx) - reach))
    near = region[top : max(0, int(max(ay, by) + reach) + 1), left : max(0, int(max(ax, bx) + reach) + 1)]
    if not near.size:
        return
    x = np.arange(left, left + near.shape[1], dtype=np.float32)
    y = np.arange(top, top + near.shape[0], dtype=np.float32)[:, None]
    xa, xb, ya, yb, length = x - ax, x - bx, y - ay, y - by, math.hypot(bx - ax, by - ay)
    distance = xa * ((by - ay) / length) - ya * ((bx - ax) / length)
    np.abs(distance, out=distance)
    # DB's own rule, and not quite the distance to the segment: the nearer end wherever A-pixel-B is acute.
    to_end = xa * xa + ya * ya
    np.minimum(to_end, xb * xb + yb * yb, out=to_end)
    np.sqrt(to_end, out=distance, where=xa * xb > -ya * yb)
    distance *= (low - high) / reach
    distance += high
    np.maximum(near, distance, out=near)


def why_ignored(given: Array, clipped: Array, min_size: float) -> str:
    """The note on a polygon that cannot be drawn once it is clipped to the image."""
    if (given != clipped).all(axis=0).any() and not np.ptp(clipped, axis=0).all():
        return "polygon ignored: it lies outside the image (was it labelled at another size, or turned by EXIF?)"
    if np.ptp(clipped, axis=0).min() < min_size <= np.ptp(given, axis=0).min():
        return "polygon ignored: it reaches beyond the image, and little of it is inside"
    return "polygon ignored: it is too small"


def stacked(polygons: Sequence[Array] | Array) -> Array:
    """Polygons as one array of n x points x 2, in which the shorter ones repeat their last point."""
    if isinstance(polygons, np.ndarray) and polygons.ndim == 3:
        return polygons
    if not len(polygons):
        return np.empty((0, 4, 2), np.float32)
    most = max(map(len, polygons))
    return np.array([p if len(p) == most else np.asarray(p)[np.arange(most).clip(0, len(p) - 1)] for p in polygons])


def touching(polygons: Array, low: Array, high: Array) -> Array:
    """Which of the stacked polygons' boxes meet the rectangle between two corners. Several rectangles: for each."""
    meets = (polygons.max(axis=1) >= low[..., None, :]) & (polygons.min(axis=1) <= high[..., None, :])
    return np.asarray(meets[..., 0] & meets[..., 1])
