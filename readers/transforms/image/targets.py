"""Moves an image's masks, boxes and points as a step moved its pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...engine import Array, Field, Role, Roles, Sample, Spec, describe, note, probe
from ...engine.roles import first_boxes
from ...errors import ConfigError, DataError

Size = tuple[int, int]
#: Does to a height x width x channels array what was done to the image, by the nearest pixel and with this fill.
PlaneWarp = Callable[[Array, list[int]], Array]

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])
#: A thinner box is only a rounding error on the image's edge.
_THINNEST = 1e-3


def move_targets(
    sample: Sample,
    roles: Roles,
    before: Size,
    after: Size,
    matrix: Any,
    warp: PlaneWarp,
    mask_fill: float | None = None,
    min_visibility: float = 0,
) -> None:
    """`after` is the size to clip to. With several matrices, as for several crops, each box gets an axis for them."""
    matrix = np.asarray(matrix, np.float64)
    roles = {name: role for name, role in roles.items() if name in sample}
    deciding = first_boxes(roles)
    for name, role in roles.items():
        if role.kind == "boxes":
            whole = _moved_boxes(boxes_in(sample, name, before), matrix)
            sample[name] = boxes = whole.clip(0, after[::-1] * 2).astype(np.float32)
            if boxes.ndim == 2 and (name == deciding or not role.per_object):
                seen = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) > _THINNEST
                if min_visibility:
                    seen &= areas(boxes) >= areas(whole) * min_visibility * (1 - 1e-4)
                stays = np.flatnonzero(seen)
                if name == deciding:
                    keep_objects(sample, roles, len(boxes), stays)
                sample[name] = boxes[stays]
    for name, role in roles.items():
        if role.kind == "points":
            sample[name] = _moved_points(points_in(sample, name), role, matrix, after)
        elif role.kind == "mask":
            sample[name] = _moved_mask(name, np.asarray(sample[name]), role, before, warp, mask_fill)


def keep_objects(sample: Sample, roles: Roles, count: int, stays: Array) -> None:
    """Of the values for `count` objects, keep those in the rows `stays`."""
    for name, role in roles.items():
        if role.per_object and name in sample and name != first_boxes(roles):
            values = sample[name]
            if not hasattr(values, "__len__") or len(values) != count:
                raise DataError(
                    f"there are {count} boxes, but '{name}' is {describe(values)}. It needs one value for each box.",
                    "values unlike the boxes",
                )
            if len(stays) != count or (stays != np.arange(count)).any():
                sample[name] = [values[at] for at in stays] if isinstance(values, (list, tuple)) else values[stays]


def coordinates(sample: Sample, name: str, widths: Sequence[int], form: str) -> Array:
    try:
        values = np.asarray(sample[name], np.float32)
    except (TypeError, ValueError):
        values = np.empty((), np.float32)
    if not values.size and values.shape[-1] not in widths:
        return values.reshape(0, widths[0])
    if values.ndim < 1 or values.shape[-1] not in widths or not np.isfinite(values).all():
        raise DataError(f"'{name}' must be rows of finite {form}, but it is {sample[name]!r:.80}.", "bad coordinates")
    return values


def points_in(sample: Sample, name: str) -> Array:
    return coordinates(sample, name, (2, 3), "x, y or x, y, visibility")


def boxes_in(sample: Sample, name: str, size: Size) -> Array:
    boxes = np.atleast_2d(coordinates(sample, name, (4,), "x0, y0, x1, y1"))
    if (boxes[..., 2:] < boxes[..., :2]).any():
        raise DataError(
            f"a box in '{name}' ends before it starts. Boxes are x0, y0, x1, y1, and not x, y, width, height.",
            "bad coordinates",
        )
    if outside := int(((boxes[..., :2] < -1) | (boxes[..., 2:] - 1 > size[::-1])).any(axis=-1).sum()):
        note("box outside its image, clipped", outside)
    return boxes


def _moved(points: Array, matrix: Array) -> Array:
    """Several matrices add their axis before that of x and y."""
    axes = "...j,cij->...ci" if matrix.ndim == 3 else "...j,ij->...i"
    return np.asarray(np.einsum(axes, points, matrix[..., :2]) + matrix[..., 2])


def _moved_boxes(boxes: Array, matrix: Array) -> Array:
    corners, axis = _moved(boxes[..., _CORNERS], matrix), boxes.ndim - 1
    return np.concatenate([corners.min(axis), corners.max(axis)], axis=-1)


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def _moved_points(points: Array, role: Role, matrix: Array, size: Size) -> Array:
    if matrix.ndim == 3:
        return np.stack([_moved_points(points, role, one, size) for one in matrix], axis=max(points.ndim - 2, 0))
    return settled_points(points, _moved(points[..., :2], matrix), size, role, np.linalg.det(matrix[:, :2]) < 0)


def settled_points(points: Array, places: Array, size: Size, role: Role, mirrored: bool) -> Array:
    """Points at their new places. If they have a visibility, those outside become 0, 0, 0, as COCO writes them."""
    moved = points.copy()
    moved[..., :2] = places
    if points.shape[-1] == 3:
        moved[(points[..., 2] == 0) | ((places < 0) | (places > size[::-1])).any(axis=-1)] = 0
    return moved[..., role.mirror, :] if mirrored and role.mirror and moved.shape[-2] == len(role.mirror) else moved


def channels_last(name: str, shape: Sequence[int], role: Role, size: Size) -> bool:
    """Whether a mask ends in height x width x channels. If not, it ends in height x width."""
    planes = tuple(shape[-2:]) == size
    if tuple(shape[-3:-1]) == size and len(shape) > 2 and not (planes and (role.per_object or len(shape) > 3)):
        return not planes or shape[-1] <= 4
    if not planes:
        turned = " If the image is stored turned, set exif: false." if tuple(shape[-2:]) == size[::-1] else ""
        raise DataError(
            f"the mask '{name}' has the shape {tuple(shape)}, but its image is {size[0]} x {size[1]}. "
            f"Correct one of them.{turned}",
            "mask of another size",
        )
    return False


def fill_of(name: str, dtype: "np.dtype[Any]", role: Role, mask_fill: float | None) -> Array:
    """One pixel of padding."""
    fill = role.padding(dtype) if mask_fill is None or role.per_object else mask_fill
    pixel = np.array([fill]).astype(dtype)
    if dtype.kind != "f" and pixel[0] != fill:
        raise ConfigError(f"The mask '{name}' is {dtype}, so it cannot be filled with {fill}. Cast it first.")
    return pixel


def _moved_mask(name: str, mask: Array, role: Role, size: Size, warp: PlaneWarp, mask_fill: float | None) -> Array:
    if mask.dtype.kind not in "biuf":
        raise ConfigError(f"The mask '{name}' is {describe(mask)}, and not an array. Put decode_mask before this step.")
    last = channels_last(name, mask.shape, role, size)
    planes = np.moveaxis(mask, -1, 0) if last else mask
    # Seen as channels of these, a mask of any dtype can go through OpenCV, and is rounded as an image is.
    # It rounds two channels, and 16 bits on some CPUs, another way. So a pixel of two bytes goes twice, as four.
    twice = 2 if mask.itemsize == 2 else 1
    fill = fill_of(name, mask.dtype, role, mask_fill).view(np.uint8).tolist() * twice
    stack = planes.reshape(-1, *size) if planes.size else np.zeros((1, *size), mask.dtype)
    pixels = stack[..., None] if twice == 1 else np.stack([stack, stack], axis=-1)
    moved = [np.ascontiguousarray(warp(plane.view(np.uint8), fill).view(mask.dtype)[..., 0]) for plane in pixels]
    if planes.ndim == 2:
        return moved[0]
    result = np.stack(moved)[: planes.size].reshape(*planes.shape[:-2], *moved[0].shape)
    return np.ascontiguousarray(np.moveaxis(result, 0, -1)) if last else result


def moved_spec(step: Any, spec: Spec, roles: Roles, size: Sequence[int | None], crops: Sequence[int] = ()) -> Spec:
    """The spec of these fields after `move_targets`, where the image gets this height and width."""
    spec = dict(spec)
    for name in roles.keys() & spec.keys():
        role, field = roles[name], spec[name]
        dtype, shape = field.dtype, field.shape
        if role.kind == "mask":
            first = probe(step.source)[0] if len(shape) != 2 and not role.per_object and not step.batched else None
            last = 0
            if first is not None:
                mask, image = np.asarray(first[name]), np.atleast_3d(first[step.field])
                dtype, last = mask.dtype, channels_last(name, mask.shape, role, image.shape[-3:-1])  # type: ignore[arg-type]
                shape = shape or mask.shape
            shape = (*shape[: -2 - last], *crops, *size, *shape[len(shape) - last :])
        elif role.kind == "boxes":
            dtype, shape = np.dtype(np.float32), (None, *shape[1:-1], *crops, 4)
        elif role.kind == "points":
            dtype, shape = np.dtype(np.float32), (*shape[:-2], *crops, *shape[-2:])
        if role.per_object and field.lod_level < 2:
            shape = (None, *shape[1:])
        spec[name] = Field(dtype, shape, field.lod_level)
    return spec
