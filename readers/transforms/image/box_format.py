"""Boxes in the form that a model wants."""

from dataclasses import replace
from typing import get_args

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, roles, roles_of
from ...engine.roles import first_boxes
from ...errors import ConfigError, DataError, require, require_choice
from ...transform import Transform
from .layout import image_size
from .targets import coordinates


def as_corners(boxes: Array, form: roles.BoxFormat) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if form == "xyxy":
        return boxes
    return np.concatenate([first, first + second] if form == "xywh" else [first - second / 2, first + second / 2], -1)


def _written_as(corners: Array, form: roles.BoxFormat) -> Array:
    low, high = corners[..., :2], corners[..., 2:]
    return corners if form == "xyxy" else np.concatenate([low if form == "xywh" else (low + high) / 2, high - low], -1)


class BoxFormat(Transform):
    """Converts boxes between corners, xywh and centres, in pixels or in shares of the image's size.

    It converts from the form that their role states, which by default is corners in pixels. Steps that move the image
    need that form, so put this one after them.

    Args:
        format: `xyxy` is x0, y0, x1, y1; `xywh` is x0, y0, width, height; `cxcywh` has the centre for x0, y0.
        shares: Divide by the image's width and height.
        field: The boxes. By default the first field that has that role.

    Example:
        - box_format: {format: cxcywh, shares: true}
    """

    def __init__(
        self, source: ReaderBase, format: roles.BoxFormat, shares: bool = False, field: str | None = None
    ) -> None:
        require(not self.batched, "box_format works on single samples. Put it before `batch`.")
        require_choice("format", format, get_args(roles.BoxFormat))
        known = roles_of(source)
        self.field = field or first_boxes(known) or "boxes"
        require(
            self.field in known and known[self.field].kind == "boxes",
            f"box_format cannot know how '{self.field}' is written. Put decode_boxes before it, or state that in the "
            f"section: `spec: {{{self.field}: {{role: boxes, format: xywh}}}}`.",
        )
        self.before = known[self.field]
        self.after = replace(self.before, format=format, shares=shares)
        self.rescales = shares != self.before.shares
        self.set_traits(needs=(self.field, *[self.before.of] * self.rescales), roles={self.field: self.after})

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.float32, (None, *spec[self.field].shape[1:-1], 4))}

    def apply(self, sample: Sample) -> Sample:
        boxes = np.atleast_2d(coordinates(sample, self.field, (4,), "numbers, four for a box")).astype(np.float64)
        boxes = as_corners(boxes, self.before.format)
        if (boxes[..., 2:] < boxes[..., :2]).any():
            raise DataError(
                f"a box in '{self.field}' is not {self.before.format}: it ends before it starts.", "bad coordinates"
            )
        if self.rescales:
            if not isinstance(image := sample[self.before.of], np.ndarray):
                raise ConfigError(f"{self.step_name} needs the image's size. Put decode_image before it.")
            sides = image_size(self.source, self.before.of, image.shape)[::-1] * 2
            boxes = boxes / sides if self.after.shares else boxes * sides
        sample[self.field] = _written_as(boxes, self.after.format).astype(np.float32)
        return sample
