"""An annotation's outline and keypoints as arrays."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine import Array, note
from ...errors import DataError
from ...host.imports import optional

#: pycocotools takes about 80 bytes for each pixel along a polygon's edges, and does not check that it gets them.
_LONGEST_OUTLINE = 2_000_000
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def box_of(annotation: dict[str, Any]) -> tuple[float, ...]:
    """x, y, width and height of the upright box. Without a `bbox` it lies around the outline or the keypoints."""
    if not annotation.get("bbox"):
        return _box_around(annotation)
    x, y, width, height = map(float, annotation["bbox"])
    attributes = annotation.get("attributes")
    if not (isinstance(attributes, dict) and attributes.get("rotation")):
        return x, y, width, height
    angle = math.radians(float(attributes["rotation"]))  # CVAT stores a turned box as it was before the turn.
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    across, down = width * cos + height * sin, width * sin + height * cos
    return x + (width - across) / 2, y + (height - down) / 2, across, down


def _box_around(annotation: dict[str, Any]) -> tuple[float, ...]:
    outline = annotation.get("segmentation")
    if isinstance(outline, dict):
        return tuple(run_length_tools().toBbox(_run_lengths(outline, *outline["size"])).tolist())
    if outline:
        points = np.concatenate([np.ravel(part) for part in outline]).astype(np.float64).reshape(-1, 2)
    else:
        marks = np.array(annotation.get("keypoints") or (), np.float64).reshape(-1, 3)
        points = marks[marks[:, 2] > 0, :2]
    return (*points.min(axis=0), *np.ptp(points, axis=0)) if len(points) else (math.nan,) * 4


def run_length_tools() -> Any:
    return optional("pycocotools.mask", "coco with masks", "pycocotools")


def instance_masks(annotations: Sequence[dict[str, Any]], height: int, width: int) -> Array:
    """Objects x height x width, of 0 and 1."""
    masks = np.zeros((len(annotations), height, width), np.uint8)
    for mask, annotation in zip(masks, annotations, strict=True):
        try:
            runs = _run_lengths(annotation.get("segmentation"), height, width)
            if runs is None:
                note("object without an outline, whose mask is empty")
                continue
            tools = run_length_tools()
            left, top, columns, rows = tools.toBbox(runs).astype(int).tolist()
            window = np.s_[top : top + rows, left : left + columns]  # The library's array is stored by columns.
            mask[window] = tools.decode(runs)[window]
            if mask[window].sum() != tools.area(runs):
                raise ValueError("its runs do not cover the image")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise _bad(annotation, "segmentation", error) from None
    return masks


def _run_lengths(outline: Any, height: int, width: int) -> Any:
    tools = run_length_tools()
    if isinstance(outline, dict):
        counts = outline["counts"]
        if list(outline["size"]) != [height, width]:
            raise ValueError(f"its size is {outline['size']}, and the image's is {[height, width]}")
        if isinstance(counts, str):
            return {"size": [height, width], "counts": counts.encode("ascii")}
        if sum(counts) != height * width or min(counts) < 0:
            raise ValueError(f"its runs cover {sum(counts)} of {height * width} pixels")
        return tools.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    nested = outline and isinstance(outline[0], list)
    polygons: list[Array] = [
        np.array(polygon, np.float64).reshape(-1, 2) for polygon in (outline if nested else [outline or []])
    ]
    # The library would take two points for a box, and it needs memory for each pixel along an edge.
    polygons = [polygon.ravel() for polygon in polygons if len(polygon) > 2]
    if not all(np.abs(polygon).max() < 10 * max(height, width) for polygon in polygons):
        raise ValueError("a point lies far outside the image")
    steps = (np.abs(np.diff(p.reshape(-1, 2), axis=0, append=p[None, :2])).max(axis=1).sum() for p in polygons)
    if sum(steps) > _LONGEST_OUTLINE:
        raise ValueError(f"its edges are over {_LONGEST_OUTLINE:,} pixels long")
    return tools.merge(tools.frPyObjects([p.tolist() for p in polygons], height, width)) if polygons else None


def keypoints(annotations: Sequence[dict[str, Any]], count: int) -> Array:
    """Objects x count x (x, y, visibility). An object with fewer has zeros for the rest."""
    points = np.zeros((len(annotations), count, 3), np.float32)
    for rows, annotation in zip(points, annotations, strict=True):
        try:
            given = np.array(annotation.get("keypoints") or (), np.float32).reshape(-1, 3)
            if len(given) > count:
                raise ValueError(f"it has {len(given)} points, and the categories name at most {count}")
            rows[: len(given)] = given
        except (TypeError, ValueError) as error:
            raise _bad(annotation, "keypoints", error) from None
    return points


def mirror_order(names: Sequence[str]) -> tuple[int, ...]:
    """For each keypoint, the one whose name has `right` for `left` or the reverse; or else itself."""
    # A lone l or r counts, also as the start of LShoulder or lShoulder.
    lower = [re.sub(r"^([LRlr])(?=[A-Z][a-z])", r"\1 ", str(name)).lower() for name in names]
    others = (re.sub("left|right|(?<![a-z])[lr](?![a-z])", lambda side: _OTHER_SIDE[side[0]], name) for name in lower)
    return tuple(lower.index(other) if other in lower and other != lower[at] else at for at, other in enumerate(others))


def _bad(annotation: dict[str, Any], member: str, error: Exception) -> DataError:
    return DataError(f"annotation {annotation.get('id')} has a bad `{member}` ({error}). Correct it.", f"bad {member}")
