"""Refuses a chain that would part an image from its mask, boxes or points, or spoil a mask."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Sample, probe
from ...errors import ConfigError

MASK_NAME = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|labels?|labelmap|annotations?)(?![a-z])", re.IGNORECASE)
_BOXES = ("boxes", "bboxes", "bbox", "gt_boxes", "gt_bboxes")
#: The fields that by their names belong to the image, and the option that would move each.
USUAL_NAMES = {
    **dict.fromkeys((*_BOXES, "objects", "objects.bbox"), "boxes"),
    **dict.fromkeys(("keypoints", "gt_keypoints", "landmarks"), "points"),
    **dict.fromkeys(("mask", "masks", "gt_masks"), "masks"),
}


def refuse_unnamed(step: Any, name: str, value: Any, size: tuple[int, int]) -> None:
    """A field with a usual name and no role. Its format is unknown, so it cannot simply be moved."""
    option = USUAL_NAMES[name]
    remedy = f"set `{option}: [{name}]` in the first step that moves the image"
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, Mapping) or name.startswith("objects"):
        if "." not in name and not (isinstance(first, Mapping) and first.keys() & _BOXES):
            return
        remedy = "put decode_boxes before this step"
    elif not (len(value) if isinstance(value, (list, tuple)) else np.ndim(value) and np.size(value)):
        return
    elif option == "masks":
        shape = np.shape(value[:1]) if isinstance(value, list) and np.ndim(first) > 1 else getattr(value, "shape", ())
        if size not in (shape[:2], shape[-2:], shape[-3:-1]):
            return
    elif step.only_scales and all(np.max(row, initial=0) <= 1 for row in value):  # Shares of the size stay right.
        return
    elif option == "boxes":
        remedy += ", if it holds x0, y0, x1, y1 in pixels, and else use decode_boxes"
    raise ConfigError(
        f"{step.step_name} would move the image and leave '{name}' behind. To move it along, {remedy}. To leave it, "
        f"write `spec: {{{name}: {{role: value}}}}` in the section."
    )


def first_samples(source: ReaderBase) -> list[Sample]:
    """For what one sample cannot show. A stream may be read only in the calling process, so it gives none."""
    return probe(source) if source.indexed else []


def black_and_white(masks: Iterable[Array]) -> bool:
    """Whether these masks hold 255, and besides that only 0. Then 255 is the object, and not the id to ignore."""
    white = False
    for mask in masks:
        if mask.dtype != np.uint8 or ((mask > 0) & (mask < 255)).any():
            return False
        white = white or bool(mask.any())
    return white
