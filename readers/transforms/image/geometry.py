"""What the steps that move pixels share: masks, boxes and points move along, and a stack is treated as one image.

Coordinates are continuous: the pixel in row r and column c covers x from c to c + 1 and y from r to r + 1.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...engine.chunk import Array, Chunk, Sample
from ...engine.job import Job, note
from ...engine.marks import Marks
from ...engine.overrides import stands_in_for
from ...engine.spec import Field, Spec
from ...errors import ConfigError, DataError, require, require_choice, warn_once
from ...host.opencv import cv2
from .base import ImageTransform
from .targets import MASKS, move_targets, moved_spec
from .tracing import Names, marks_for

#: ((a, b, c), (d, e, f)) takes the point x, y to a * x + b * y + c, d * x + e * y + f.
Matrix = Sequence[Sequence[float]] | Array
Interpolation = Literal["nearest", "bilinear", "bicubic", "area", "lanczos"]

IDENTITY: Matrix = ((1, 0, 0), (0, 1, 0))
_FLAGS = {
    "nearest": "INTER_NEAREST_EXACT",
    "bilinear": "INTER_LINEAR",
    "bicubic": "INTER_CUBIC",
    "area": "INTER_AREA",
    "lanczos": "INTER_LANCZOS4",
}
_INTERPOLABLE = frozenset(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))
_MASK_NAME = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|labels?|labelmap|annotations?)(?![a-z])", re.IGNORECASE)
_USUAL_BOXES_AND_POINTS = frozenset(("boxes", "bboxes", "keypoints"))
_USUAL_MASKS = frozenset(("mask", "masks"))
_SMOOTHED = "a smooth interpolation invents ids between those of a mask"
_REMEDY = "Name it in the `masks` of the step that resizes its image, or set interpolation: nearest"


def move_polygons(polygons: Any, matrix: Matrix) -> Any:
    """New float32 polygons: a list of (k, 2) arrays for a list, and an array for an array.

    With n matrices, as an (n, 2, 3) array, each polygon becomes (n, k, 2).
    """
    try:
        if isinstance(polygons, np.ndarray) and polygons.dtype != object:
            return _moved(polygons, np.asarray(matrix, np.float64))
        return [move_polygons(p if _nested(p) else np.asarray(p, np.float64), matrix) for p in polygons]
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise DataError(f"polygons must be a list of (k, 2) arrays of x, y ({error}).", "bad polygon") from None


def _nested(item: Any) -> bool:
    """Whether this is one sample's polygons within a batch."""
    return isinstance(item, list) and (not item or np.ndim(item[0]) > 1)


def _moved(points: Array, matrix: Array) -> Array:
    if not points.size and points.shape[-1] != 2:
        points = points.reshape(0, 2)
    if points.ndim < 2 or points.shape[-1] != 2:
        raise ValueError(f"one has the shape {points.shape}")
    if matrix.ndim == 3:
        points = points[..., None, :, :]
    along_x, along_y, offset = (matrix[..., None, :, column] for column in range(3))
    return np.asarray(points[..., :1] * along_x + points[..., 1:] * along_y + offset, np.float32)


class GeometricTransform(ImageTransform):
    """Subclasses define `warp`, and `output_size` if they change the size.

    Masks go through the same `warp`, on a copy of the step that has their own `flag` and `fill`.
    """

    #: OpenCV's interpolation, if the step has one, and the name of the one for masks.
    flag: int | None = None
    nearest_flag = "INTER_NEAREST_EXACT"
    #: The leading axes that `warp` adds.
    added_axes: tuple[int, ...] = ()
    _step_targets: Marks = {}  # noqa: RUF012
    _step_mask_fill: float | None = None
    #: Names that suggest that a field should follow the image, though nobody has said so.
    _step_unnamed: frozenset[str] = frozenset()

    def use_field(self, field: str) -> None:
        super().use_field(field)
        self.use_targets()

    def use_targets(
        self,
        masks: Names = (),
        boxes: Names = (),
        points: Names = (),
        per_object: Names | None = None,
        mask_fill: float | None = None,
    ) -> None:
        """Call it after `use_field` and once `flag` is set, with the step's options."""
        self._step_targets, self._step_mask_fill = marks_for(self, masks, boxes, points, per_object), mask_fill
        for name, mark in self._step_targets.items():
            require(
                not (self.batched and mark.role in ("boxes", "points") and name in self.source.spec),
                f"{self.step_name} cannot move the {mark.role} in '{name}' after batch. Put it before batch.",
            )
        marks = vars(self)["_step_all_marks"]
        if self.field == "image":  # Without draws, a second step on the mask can do the same to it.
            self._step_unnamed = (_USUAL_BOXES_AND_POINTS | (_USUAL_MASKS if self.random else set())).difference(marks)
        own = marks.get(self.field)
        if own and own.role in MASKS and self.random and own.image in self.source.spec:
            warn_once(
                (self._step_uid, "alone"),
                f"{self.step_name} moves the mask '{self.field}' by draws of its own, so it no longer fits "
                f"'{own.image}'. Remove this step: the mask follows that image's steps by itself.",
            )
        if self._smooths() and ((own and own.role in MASKS) or _MASK_NAME.search(self.field)):
            warn_once((self._step_uid, "mask"), f"'{self.field}' looks like a mask, and {_SMOOTHED}. {_REMEDY}.")

    def _smooths(self) -> bool:
        return self.flag not in (None, cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT)

    def for_masks(self, fill: Sequence[int]) -> "GeometricTransform":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), flag=getattr(cv2, self.nearest_flag), fill=fill)
        return twin

    def moves_other_fields(self, fields: Mapping[str, Any]) -> bool:
        """Whether any of these fields follows the image, so that a fast path for images alone must decline."""
        self._warn_of_unnamed(fields)
        return self.moves_polygons(fields) or any(name in fields for name in self._step_targets)

    def _warn_of_unnamed(self, fields: Mapping[str, Any]) -> None:
        for name in self._step_unnamed.intersection(fields):
            warn_once(
                (self._step_uid, name),
                f"{self.step_name} moves the image and leaves '{name}' as it is. If that belongs to the image, name it "
                "in the masks, boxes or points of the first step that moves the image. If not, rename it.",
            )

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        """One height x width x channels image as it should become, and where that takes each point."""
        raise NotImplementedError

    def warp_stack(self, images: Array, draws: Array) -> Array | None:
        """An optional fast path that equals `warp` on each of many uint8 images, each with its own row of draws."""
        return None

    def output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return height, width

    def moves_polygons(self, fields: Mapping[str, Any]) -> bool:
        """They belong to `image`, so a second step that resizes a mask does not move them again."""
        return "polygons" in fields and (self.field == "image" or "image" not in fields)

    def output_spec(self, spec: Spec) -> Spec:
        image = self.image_field(spec)
        shape, at = image.shape, max(len(image.shape) - 3, 0)
        resized = (*shape[:at], *self.output_size(shape[at], shape[at + 1]), *shape[at + 2 :])
        spec = {**spec, self.field: Field(image.dtype, resized)}
        if self.moves_polygons(spec):
            spec["polygons"] = Field(np.float32, spec["polygons"].shape, spec["polygons"].lod_level)
        return moved_spec(self, spec, self._step_targets, resized[at : at + 2], self.added_axes)

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        image = self.image_of(sample)
        self._warn_of_unnamed(sample)
        if self.field != "image" and self._smooths() and _holds_ids(image):
            note(f"'{self.field}' has few values, as a mask does, and {_SMOOTHED}. {_REMEDY}")
        sample[self.field], matrix = self._warp_any(image, draws)
        if self.moves_polygons(sample):
            sample["polygons"] = move_polygons(sample["polygons"], matrix)
        if self._step_targets:
            move_targets(
                sample,
                self._step_targets,
                size_of(image),
                size_of(sample[self.field]),
                matrix,
                lambda plane, fill: self.for_masks(fill)._warp_any(plane, draws)[0],
                self._step_mask_fill,
            )
        return sample

    def _warp_any(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        if image.ndim > 3:
            results = [self._warp_any(inner, draws) for inner in image]
            return np.stack([warped for warped, _ in results]), results[0][1]
        warped, matrix = self.warp(image if image.ndim == 3 else image[..., None], draws)
        if warped.ndim == 2:  # OpenCV drops the axis of a single channel.
            warped = warped[..., None]
        return warped[..., 0] if image.ndim == 2 and warped.ndim == 3 else warped, matrix

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if self.moves_other_fields(chunk.columns) or not stands_in_for(self, "warp_stack", "warp"):
            return None
        images = self.stack_of(chunk)
        warped = None if images is None else self.warp_stack(images, draws)
        return None if warped is None else chunk.updated({self.field: warped})

    def interpolable(self, image: Array) -> Array:
        if image.dtype not in _INTERPOLABLE:
            raise ConfigError(f"{self.step_name} cannot work on {image.dtype}. Cast the image to uint8 or float32.")
        return image

    def fill_for(self, image: Array, fill: Sequence[float]) -> Array:
        """The option `fill` as one pixel of this image."""
        if len(fill) not in (1, image.shape[-1]):
            raise ConfigError(f"{self.step_name} has {len(fill)} fill values for {image.shape[-1]} channels.")
        with np.errstate(invalid="ignore"):
            pixel = np.array(fill).astype(image.dtype)
        if image.dtype.kind != "f" and pixel.tolist() != list(fill):
            raise ConfigError(f"{self.step_name} cannot fill an image of {image.dtype} with {list(fill)}.")
        return pixel


def size_of(image: Array) -> tuple[int, int]:
    height, width = image.shape[-3:][:2]
    return height, width


def _holds_ids(image: Array) -> bool:
    if image.dtype.kind not in "iu" or image.shape[2:] not in ((), (1,)):
        return False
    spots = image[:: len(image) // 16 + 1, :: image.shape[1] // 16 + 1]
    return 1 < len(np.unique(spots)) <= min(16, spots.size // 4)


def interpolation_flag(name: str) -> int:
    require_choice("interpolation", name, _FLAGS)
    return int(getattr(cv2, _FLAGS[name]))
