"""What the detection steps share."""

from typing import Any

import numpy as np

from ...engine import Array, Sample
from ...errors import DataError
from ...host.imports import optional


def clipper() -> Any:
    return optional("pyclipper", "Working with polygons")


def polygons_of(sample: Sample) -> tuple[list[Array], Array]:
    """A sample's polygons, and a copy of their `ignore` flags."""
    polygons = [np.asarray(points, np.float32) for points in sample["polygons"]]
    ignore = np.array(sample.get("ignore", [False] * len(polygons)), bool)
    if ignore.shape != (len(polygons),) or any(p.ndim != 2 or p.shape[1] != 2 or not len(p) for p in polygons):
        raise DataError(
            "`polygons` must be a list of (points, 2) arrays, with one flag for each in `ignore`.", "bad polygon label"
        )
    return polygons, ignore
