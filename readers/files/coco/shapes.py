"""An annotation's outline and keypoints as arrays."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine import Array, note
from ...errors import DataError
from ...host.imports import optional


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
    lower = [str(name).lower() for name in names]
    others = (re.sub("left|right", lambda side: "left" if side[0] == "right" else "right", name) for name in lower)
    return tuple(lower.index(other) if other in lower and other != lower[at] else at for at, other in enumerate(others))


def _bad(annotation: dict[str, Any], member: str, error: Exception) -> DataError:
    return DataError(f"annotation {annotation.get('id')} has a bad `{member}` ({error}). Correct it.", f"bad {member}")
