"""Finds the masks, boxes and points among a chain's fields, through renames and users' functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine.chunk import Sample
from ...engine.marks import Mark, Marks
from ...errors import require, warn_once

Names = Sequence[str]
#: Beside named boxes, fields of these names always have one value for each.
_OBJECT_FIELDS = ("labels", "crowd")


def marks_of(reader: ReaderBase) -> Marks:
    """The marked fields of a reader's rows. Some of them may have been left out since."""
    if (known := vars(reader).get("_step_all_marks")) is not None:
        return dict(known)
    marks: Marks = {}
    for source in reader.upstream:
        for name, mark in marks_of(source).items():
            other = marks.get(name, Mark("id"))
            if mark.names and other.names and mark.names != other.names:
                warn_once(
                    (reader._step_uid, name),
                    f"The sources of {reader.step_name} list other classes for '{name}', so one number may stand for "
                    "two. Give them the same `classes`.",
                )
            marks[name] = mark._replace(stated_sizes=mark.stated_sizes + other.stated_sizes)
    if marks and len(reader.upstream) == 1 and not reader.batched and _runs_users_code(reader):
        before, after = reader.upstream[0].probe(), reader.probe()
        marks = _renamed(marks, _renames_seen(marks, before, after, reader))
        if before and after:
            marks = _with_per_object(marks, _as_many_as_boxes(marks, after, after[0].keys() - before[0].keys(), reader))
        vars(reader)["_step_all_marks"] = marks = {**marks, **getattr(reader, "_step_marks", {})}
        return dict(marks)
    return {**_renamed(marks, getattr(reader, "_step_renames", {})), **getattr(reader, "_step_marks", {})}


def marks_for(
    step: Any, masks: Names = (), boxes: Names = (), points: Names = (), per_object: Names | None = None
) -> Marks:
    """The fields that belong to the image of a step: those marked so far, and those that its options name.

    Later steps then know them too.
    """
    marks, field = marks_of(step.source), step.field
    orphans = [name for name, mark in marks.items() if mark.image != field and field not in marks]
    for name in orphans:
        if marks[name].image not in step.source.spec:  # The image has another name, such as `jpg`.
            marks[name] = marks[name]._replace(image=field)
    named = {"mask": _listed(masks), "boxes": _listed(boxes), "points": _listed(points)}
    names = [name for listed in named.values() for name in listed]
    require(len({field, *names}) > len(names), "A field may be in only one of field, masks, boxes and points.")
    for role, listed in named.items():
        for name in listed:
            known = name in marks and marks[name].role in (role, "instances" if role == "mask" else role)
            if not known:
                _warn_if_left_behind(step, name, role)
            marks[name] = marks[name]._replace(image=field) if known else Mark(role, field)  # type: ignore[arg-type]
    step.needs = (*step.needs, *names, *_listed(per_object or ()))
    if per_object is not None:
        require(not per_object or first_boxes(marks), "per_object lists values that go with boxes. Name `boxes` too.")
        marks = _with_per_object(marks, _listed(per_object))
    elif names and first_boxes(marks) and not step.batched and (samples := step.source.probe()):
        usual = [name for name in _OBJECT_FIELDS if name in samples[0]]
        marks = _with_per_object(marks, usual)
        marks = _with_per_object(marks, _as_many_as_boxes(marks, samples, samples[0].keys() - {field}, step))
    step._step_all_marks, step._step_moves = marks, field
    return {name: mark for name, mark in marks.items() if mark.image == field and name != field}


def steps_that_move(source: ReaderBase, field: str) -> list[Any]:
    """The steps so far that move the pixels of this image, under whatever name it had then."""
    steps: list[Any] = [source] if getattr(source, "_step_moves", None) == field else []
    old = {new: old for old, new in getattr(source, "_step_renames", {}).items()}.get(field, field)
    return [step for earlier in source.upstream for step in steps_that_move(earlier, old)] + steps


def _warn_if_left_behind(step: Any, name: str, role: str) -> None:
    """A mask that missed a step without draws either has another size, which is refused, or was made to fit."""
    for earlier in steps_that_move(step.source, step.field):
        if (earlier.random or role != "mask") and name in earlier.source.spec:
            remedy = "Remove its min_size" if hasattr(earlier, "min_size") else "Name it there"
            warn_once(
                (step._step_uid, name),
                f"{step.step_name} names '{name}', but the earlier {earlier.step_name} moves the image without it, so "
                f"the two no longer fit. {remedy}.",
            )


def first_boxes(marks: Marks) -> str | None:
    """The boxes that decide which objects stay."""
    return next((name for name, mark in marks.items() if mark.role == "boxes"), None)


def _listed(names: str | Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _runs_users_code(step: ReaderBase) -> bool:
    if not type(step).__module__.startswith("feedline."):
        return not hasattr(step, "_step_renames")
    return "function" in vars(step) and not getattr(step, "drops", False)


def _renamed(marks: Marks, renames: dict[str, str]) -> Marks:
    return {
        renames.get(name, name): mark._replace(image=renames.get(mark.image, mark.image))
        for name, mark in marks.items()
        if name in renames or name not in renames.values()
    }


def _renames_seen(marks: Marks, before: list[Sample], after: list[Sample], step: ReaderBase) -> dict[str, str]:
    """A marked field that a function took away lives on in the new field with its values, or else its shape."""
    renames: dict[str, str] = {}
    if not before or not after:
        return renames
    new = [name for name in after[0] if name not in before[0]]
    for old in (name for name in marks if name in before[0] and name not in after[0]):
        tests = np.array_equal, lambda one, other: np.shape(one) == np.shape(other)
        for alike in tests[:1] if marks[old].role == "id" else tests:  # Any number has the shape of an id.
            heirs = [name for name in new if name not in renames.values() and _always(alike, old, name, before, after)]
            if len(heirs) == 1 or (heirs and alike is np.array_equal):
                renames[old] = heirs[0]
                break
        else:
            if new and marks[old].role not in ("id", "value"):
                warn_once(
                    (step._step_uid, old),
                    f"{step.step_name} takes '{old}' away and makes {new}. If one of them is to move with the image, "
                    "name it in the next geometric step's masks, boxes or points.",
                )
    return renames


def _always(alike: Any, old: str, new: str, before: list[Sample], after: list[Sample]) -> bool:
    try:
        return all(alike(one[old], other[new]) for one, other in zip(before, after, strict=False))
    except (KeyError, ValueError):
        return False


def _as_many_as_boxes(marks: Marks, samples: list[Sample], candidates: set[str], step: ReaderBase) -> list[str]:
    boxes = first_boxes(marks)
    if boxes is None or not all(boxes in sample for sample in samples):
        return []
    counts = [_length(sample[boxes]) for sample in samples]
    unknown = [
        name for name in samples[0] if name in candidates - {boxes} and not marks.get(name, Mark("id")).per_object
    ]
    found = [name for name in unknown if [_length(sample.get(name)) for sample in samples] == counts]
    if found and len(set(counts)) == 1:
        warn_once(
            (step._step_uid, "per_object"),
            f"{step.step_name}: {found} seem to have one value for each box, so they lose it when the box leaves the "
            "image. To be sure, list such fields in per_object.",
        )
    return found


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0 else None


def _with_per_object(marks: Marks, names: Names) -> Marks:
    if not names:
        return marks
    value = Mark("value", marks[first_boxes(marks) or ""].image)
    return {**marks, **{name: marks.get(name, value)._replace(per_object=True) for name in names}}
