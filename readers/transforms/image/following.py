"""Which fields follow an image: those whose roles say so, and those that a step's options name."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Role, Roles, Sample, Traits, probe, roles_of
from ...engine.roles import Kind, first_boxes
from ...engine.spec import names_in
from ...errors import ConfigError, require
from .base import ImageTransform
from .left_behind import USUAL_NAMES, refuse_unnamed

Names = Sequence[str]
#: Beside boxes, fields of these names always have one value for each.
_OBJECT_FIELDS = ("labels", "crowd")


class MovingTransform(ImageTransform):
    """A step that moves pixels. Its `__init__` ends in `**targets`, which stands for the options of `use_targets`."""

    traits = Traits(unsaved=("masks", "boxes", "points", "per_object", "mask_fill"))
    #: The fields that belong to its image.
    targets: Roles
    mask_fill: float | None = None
    min_visibility = 0.0
    #: Names that suggest that a field should follow the image, though nobody has said so.
    unnamed: frozenset[str] = frozenset()
    #: Whether it scales the whole image, and does nothing else.
    only_scales = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        init: Any = vars(cls).get("__init__")
        if init is not None and (own := [*inspect.signature(init).parameters.values()])[-1].name == "targets":
            shared = [*inspect.signature(MovingTransform.use_targets).parameters.values()][1:]
            init.__signature__ = inspect.Signature([*own[:-1], *shared])
            init.__annotations__ = {**MovingTransform.use_targets.__annotations__, **init.__annotations__}

    def use_targets(
        self,
        *,
        masks: Names = (),
        boxes: Names = (),
        points: Names = (),
        per_object: Names | None = None,
        mask_fill: float | None = None,
        min_visibility: float = 0.0,
    ) -> None:
        """Call it after `use_field`. Later steps know the named fields by their roles.

        Args:
            masks: Fields that hold masks of the image, and have no role yet.
            boxes: The same for boxes: x0, y0, x1, y1 in pixels.
            points: The same for points: x, y or x, y, visibility.
            per_object: Fields with a value for each box, which goes when the box does.
            mask_fill: What this step pads masks with.
            min_visibility: A box goes if this step leaves less than this share of it.
        """
        field, roles = self.field, roles_with_image(self, self.field)
        kinds: dict[Kind, Names] = {"mask": masks, "boxes": boxes, "points": points}
        named = [(name, kind) for kind, names in kinds.items() for name in names_in(names)]
        require(
            len({field, *dict(named)}) > len(named), "A field may be in only one of field, masks, boxes and points."
        )
        for name, kind in named:
            if name not in roles or roles[name].kind != kind:
                _refuse_if_left_behind(self, name, kind)
                roles[name] = Role(kind)
            roles[name] = replace(roles[name], of=field)
        for role in roles.values():
            if role.moves and role.of == field:
                note_labels_on(self.source, field, sized=role.kind == "mask")
        require(0 <= min_visibility <= 1, f"min_visibility is a share of a box, so it cannot be {min_visibility}.")
        self.min_visibility = min_visibility
        values = names_in(per_object or ())
        require(not values or first_boxes(roles), "per_object lists values that go with boxes. Name `boxes` too.")
        needs = (*self.traits.needs, *dict(named), *values)
        if deciding := first_boxes(roles):
            usual = [name for name in _OBJECT_FIELDS if name not in roles or roles[name].kind == "class"]
            for name in (*values, *usual):
                roles[name] = replace(roles.get(name, Role("value")), of=roles[deciding].of, per_object=True)
        if boxes and not self.batched and "polygons" not in roles and _boxes_lie_around_polygons(self.source, boxes):
            roles["polygons"] = Role("value", of=field, per_object=True)
        self.targets, self.mask_fill = targets_of(roles, field), mask_fill
        require_corners(self, self.targets)
        self.set_traits(needs=needs, moves=field, roles=roles)
        if self.targets and not self.batched and (boxes or _after_users_code(self.source)):
            _require_declared(self, roles, objects_listed=per_object is not None)
        if field == "image" or (field in roles and roles[field].kind == "image" and "image" not in roles):
            random = self.traits.chance in ("keys", "rng")  # Without draws, a second step can do the same to a mask.
            self.unnamed = frozenset(name for name in USUAL_NAMES if random or USUAL_NAMES[name] != "masks") - set(
                roles
            )

    def refuse_unnamed(self, sample: Sample, size: tuple[int, int]) -> None:
        for name in sorted(self.unnamed.intersection(sample)):
            refuse_unnamed(self, name, sample[name], size)


def roles_with_image(step: ImageTransform, field: str) -> dict[str, Role]:
    """The roles so far. Those whose image is not there belong to this one: it has another name, such as `jpg`."""
    roles = roles_of(step)
    if field in roles and roles[field].moves:
        return roles
    others = [name for name, role in roles.items() if role.follows_image and role.of != field]
    orphans = [name for name in others if roles[name].of not in step.source.spec]
    return {**roles, **{name: replace(roles[name], of=field) for name in orphans}}


def targets_of(roles: Roles, field: str) -> Roles:
    return {name: role for name, role in roles.items() if role.follows_image and role.of == field and name != field}


def require_corners(step: ReaderBase, targets: Roles) -> None:
    for name, role in targets.items():
        require(
            role.format == "xyxy" and not role.shares,
            f"{step.step_name} needs the boxes in '{name}' as x0, y0, x1, y1 in pixels. Put `box_format: xyxy` before "
            "it, and convert them for the model after the last step that moves the image.",
        )


def note_labels_on(source: ReaderBase, field: str, sized: bool = False) -> None:
    """Tell the steps so far that something was drawn on this image, so that its decoder minds which way up it is.

    `sized`: as a mask does, it has the image's size.
    """
    source.facts.known.setdefault(f"labels on {field}", set()).add("sized" if sized else "drawn")
    old = {new: old for old, new in source.traits.renames.items()}.get(field, field)
    for reader in source.upstream:
        note_labels_on(reader, old, sized)


def steps_that_move(source: ReaderBase, field: str) -> list[Any]:
    """The steps so far that move the pixels of this image, under whatever name it had then."""
    old = {new: old for old, new in source.traits.renames.items()}.get(field, field)
    earlier = [step for reader in source.upstream for step in steps_that_move(reader, old)]
    return earlier + [source] * (source.traits.moves == field)


def _refuse_if_left_behind(step: MovingTransform, name: str, kind: Kind) -> None:
    """A mask that missed a step without draws either has another size, which is refused, or was made to fit."""
    for earlier in steps_that_move(step.source, step.field):
        if (earlier.traits.chance != "none" or kind != "mask") and name in earlier.source.spec:
            remedy = "Remove its min_size" if earlier.traits.only_needs else "Name it there"
            raise ConfigError(
                f"{step.step_name} names '{name}', but the earlier {earlier.step_name} moves the image without it, so "
                f"the two would not fit. {remedy}. If a `map` between them makes it anew, give it its role in that "
                f"step's `spec`: `{name}: {{role: {kind}}}`."
            )


def _boxes_lie_around_polygons(source: ReaderBase, boxes: Names) -> bool:
    """Then each polygon is its box's object, and goes when that does."""
    if "polygons" not in source.spec:
        return False
    try:
        pairs = [
            (np.r_[np.min(points, axis=0), np.max(points, axis=0)], box)
            for sample in probe(source)
            for points, box in zip(sample["polygons"], sample[names_in(boxes)[0]], strict=True)
        ]
        return bool(pairs) and all(np.allclose(around, box, atol=1.5) for around, box in pairs)
    except (KeyError, TypeError, ValueError):
        return False


def _after_users_code(step: ReaderBase) -> bool:
    """Whether fields may have come or gone since a step last asked."""
    if step.traits.moves and not step.traits.only_needs:
        return False
    # A config that gives a reader's roles alone may have missed a field. `coco` has an id, and knows them all.
    complete = step.traits.rows == "drops" or any(role.stated_sizes for role in step.traits.roles.values())
    unasked = step.traits.users_code or (not step.upstream and first_boxes(step.traits.roles))
    return bool(unasked and not complete) or any(map(_after_users_code, step.upstream))


def _require_declared(step: MovingTransform, roles: Roles, objects_listed: bool) -> None:
    """Refuse a field without a role that might have to follow the image."""
    samples = probe(step.source)
    unknown = [name for sample in samples[:1] for name in sample if name not in roles and name != step.field]
    gone = {
        role.kind: name for name, role in step.targets.items() if role.moves and not any(name in s for s in samples)
    }
    boxes = first_boxes(step.targets)
    for name in unknown:
        if kind := next((kind for kind in gone if _has_form(samples[0], name, kind, step.field)), None):
            raise ConfigError(
                f"{step.step_name}: '{gone[kind]}' is gone, and '{name}' may have taken its place. Give it a role in "
                f"the `spec` of the step that makes it: `{name}: {{role: {kind}}}` to move it with the image, or "
                f"`{name}: {{role: value}}` to leave it."
            )
    loose = [name for name, role in step.targets.items() if role.moves and not role.per_object and name != boxes]
    planes = [name for name in loose if roles[name].kind != "mask" or any(np.ndim(s.get(name, 0)) > 2 for s in samples)]
    for name in (*unknown, *planes) if samples else ():
        lengths = [(_length(sample.get(name)), _length(sample.get(boxes or ""))) for sample in samples]
        require(
            objects_listed or not all(b is not None and a == b for a, b in lengths),
            f"{step.step_name}: '{name}' is as long as '{boxes}'. If it has a value for each box, which must go when "
            f"the box leaves the image, set per_object: [{name}]. If not, set per_object to the fields that have, or "
            "to [].",
        )


def _has_form(sample: Sample, name: str, kind: Kind, image: str) -> bool:
    shape: Any = getattr(sample[name], "shape", ())
    if kind == "mask":
        return len(shape) > 1 and np.shape(sample[image])[:2] in (shape[:2], shape[-2:])
    shape = shape or (np.shape(sample[name][:1]) if isinstance(sample[name], list) else ())
    return len(shape) > 1 and shape[-1] in ((4,) if kind == "boxes" else (2, 3))


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0 else None
