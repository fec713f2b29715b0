"""A table's objects into boxes and labels."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from ...base import ReaderBase
from ...engine import Absent, Field, Role, Sample, Spec, probe
from ...engine.roles import BoxFormat
from ...engine.spec import describe, missing_field, widest
from ...errors import ConfigError, DataError, require, require_choice, suggest
from ...transform import Transform
from .box_format import as_corners
from .following import note_labels_on, steps_that_move
from .targets import coordinates


class DecodeBoxes(Transform):
    """Replaces a field of objects, as in Hugging Face's tables, with `boxes` and `labels` that follow the image.

    The field holds a list for each member, as in `objects: {bbox, category}`, or a list of objects, or only boxes.
    `boxes` becomes float32, objects x 4: x0, y0, x1, y1 in pixels.

    Args:
        format: How the boxes are written: `xyxy`, `xywh` as in COCO, or `cxcywh` as in YOLO. No number can tell.
        shares: Whether they are shares of the image's size.
        field: The objects.
        boxes: The member with the boxes.
        labels: The member with the classes, or null for none. Beside a field of only boxes, it is a field.
        keep: Other members to make fields of, each with a value for each box.
        classes: The classes' names, by which names in `labels` become numbers.
        image: The field of the image.

    Example:
        - decode_boxes: {format: xywh, keep: [area]}
    """

    def __init__(
        self,
        source: ReaderBase,
        format: BoxFormat,
        shares: bool = False,
        field: str = "objects",
        boxes: str = "bbox",
        labels: str | None = "category",
        keep: Sequence[str] = (),
        classes: Sequence[str] = (),
        image: str = "image",
    ) -> None:
        require(not self.batched, "decode_boxes works on single samples. Put it before `batch`.")
        require_choice("format", format, get_args(BoxFormat))
        for step in steps_that_move(source, image):
            raise ConfigError(f"{step.step_name} has already moved '{image}'. Put decode_boxes before that step.")
        self.format, self.shares, self.field, self.image = format, shares, field, image
        self.members = {"boxes": boxes, **({"labels": labels} if labels else {}), **{name: name for name in keep}}
        self.numbers = {str(name): number for number, name in enumerate(classes)}
        roles = {name: Role("value", image, per_object=True) for name in keep}
        if labels:
            roles["labels"] = Role("class", image, per_object=True, classes=tuple(map(str, classes)))
        self.set_traits(needs=(field, *[image] * shares), roles={"boxes": Role("boxes", image), **roles})
        note_labels_on(source, image)

    def output_spec(self, spec: Spec) -> Spec:
        samples = probe(self)
        made = {"boxes": Field(np.float32, (None, 4)), "labels": Field(np.int64, [None])}
        for name in self.members.keys() - made.keys():
            seen = widest([describe(sample[name]) for sample in samples] or [Field(object)])
            made[name] = Field(seen.dtype, (None, *seen.shape[1:]), seen.lod_level) if seen.shape else seen
        gone = {self.field, *(name for name in self.members.values() if samples and name not in samples[0])}
        return {
            **{name: spec[name] for name in spec if name not in gone},
            **{name: made[name] for name in self.members},
        }

    def apply(self, sample: Sample) -> Sample:
        found = self._members(sample, sample.pop(self.field))
        boxes = as_corners(np.atleast_2d(coordinates(found, "boxes", (4,), "numbers, four for a box")), self.format)
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise DataError(
                f"a box ends before it starts, so it is not {self.format}. Correct `format`.", "bad coordinates"
            )
        if boxes.size and (boxes.max() > 2 if self.shares else boxes.max() <= 1 and (boxes % 1).any()):
            raise DataError(
                f"the boxes reach {boxes.max():g}, so they need shares: {str(not self.shares).lower()}.",
                "bad coordinates",
            )
        found["boxes"] = (
            boxes * np.array(self._size(sample[self.image])[::-1] * 2, np.float32) if self.shares else boxes
        )
        for name, values in found.items():
            if len(values) != len(boxes):
                raise DataError(
                    f"there are {len(boxes)} boxes, but {len(values)} of '{self.members[name]}'.",
                    "values unlike the boxes",
                )
        if "labels" in found:
            found["labels"] = np.array(list(map(self._number, found["labels"])), np.int64)
        return {**sample, **found}

    def _members(self, sample: Sample, objects: Any) -> dict[str, Any]:
        if objects is None or isinstance(objects, Absent):
            objects = []
        if not isinstance(objects, Mapping):
            if len(objects) and isinstance(objects[0], Mapping):
                objects = {member: [one.get(member) for one in objects] for member in objects[0]}
            else:
                beside = {member: sample.pop(member) for member in list(self.members.values())[1:] if member in sample}
                for member in list(self.members.values())[1:] if len(objects) else ():
                    if member not in beside:
                        raise missing_field(member, sample, self.step_name)
                objects = {**dict.fromkeys(self.members.values()), **beside, self.members["boxes"]: objects}
        for member in self.members.values():
            if member not in objects:
                raise ConfigError(f"'{self.field}' has no member '{member}'. {suggest(member, objects)}")
        return {name: [] if objects[member] is None else objects[member] for name, member in self.members.items()}

    def _number(self, label: Any) -> int:
        if not isinstance(label, str):
            return int(label)
        require(self.numbers, f"The labels are names, such as {label!r:.60}. List them all in decode_boxes' `classes`.")
        if label not in self.numbers:
            raise DataError(
                f"the class {label!r:.60} is not in `classes`. {suggest(label, self.numbers)}", "unknown class"
            )
        return self.numbers[label]

    def _size(self, image: Any) -> tuple[int, int]:
        if isinstance(image, np.ndarray) and image.ndim > 1:
            height, width = image.shape[-3:][:2]
            return height, width
        raise ConfigError(f"{self.step_name} needs the image's size for shares. Put decode_image before it.")
