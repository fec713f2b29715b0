"""What the steps that move pixels share: masks, boxes and points move along, and a stack is treated as one image.

Coordinates are continuous: the pixel in row r and column c covers x from c to c + 1 and y from r to r + 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Field, Job, Sample, Spec, stands_in_for
from ...engine.chain import given_options
from ...errors import ConfigError, DataError, require, require_choice
from ...host.opencv import cv2
from .following import MovingTransform
from .fusion import Fusion, may_fuse
from .left_behind import MASK_NAME, black_and_white, first_samples
from .smooth import smoothly_resized
from .targets import fill_of, move_targets, moved_spec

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


class GeometricTransform(MovingTransform):
    """A step that moves pixels, with their masks, boxes and points. Subclasses define `warp`, and `output_size`
    if they change the size.

    Masks go through the same `warp`, on a copy of the step that has their own `flag` and `fill`.
    """

    #: OpenCV's interpolation, if the step has one, and the name of the one for masks.
    flag: int | None = None
    nearest_flag = "INTER_NEAREST_EXACT"
    #: The filter with which it antialiases, if it does.
    smoothing: str | None = None
    #: The leading axes that `warp` adds.
    added_axes: tuple[int, ...] = ()
    #: Whether its own field is a mask, and whether it is only named like one.
    on_mask = may_be_mask = False
    _asked_to_smooth = False

    def __init__(self, source: ReaderBase, field: str = "image", **targets: Any) -> None:
        """A subclass calls this last, once it has set `flag` and its number of draws."""
        self.use_field(field)
        self.use_targets(**targets)
        roles, random = self.traits.roles, self.traits.chance in ("keys", "rng")
        for name, role in self.targets.items():
            require(
                not (self.batched and role.kind in ("boxes", "points") and name in self.source.spec),
                f"{self.step_name} cannot move the {role.kind} in '{name}' after batch. Put it before batch.",
            )
        self.on_mask = field in roles and roles[field].kind == "mask"
        if self.on_mask and random and roles[field].of in self.source.spec:
            raise ConfigError(
                f"{self.step_name} would move the mask '{field}' by draws of its own, so it would not fit "
                f"'{roles[field].of}'. Remove this step: the mask follows that image's steps by itself."
            )
        smooth = self.flag not in (None, cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT)
        self._asked_to_smooth = smooth and bool(self.smoothing or "interpolation" in given_options(self))
        self.may_be_mask = smooth and field not in roles and bool(MASK_NAME.search(field))

    def for_masks(self, fill: Sequence[int]) -> "GeometricTransform":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), flag=getattr(cv2, self.nearest_flag), smoothing=None, fill=fill)
        return twin

    def moves_other_fields(self, fields: Mapping[str, Any]) -> bool:
        """Whether any of these fields follows the image, so that a fast path for images alone must decline."""
        if self.on_mask or self.may_be_mask:
            return True
        return self.moves_polygons(fields) or any(name in fields for name in (*self.targets, *self.unnamed))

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
        return moved_spec(self, spec, self.targets, resized[at : at + 2], self.added_axes)

    def apply(self, sample: Sample, draws: Sequence[float] = ()) -> Sample:
        image = self.image_of(sample)
        warped, matrix = self._for_own_field(image)._warp_any(image, draws)
        self.follow(sample, size_of(image), size_of(warped), matrix, draws)
        sample[self.field] = warped
        return sample

    def _for_own_field(self, image: Array) -> "GeometricTransform":
        ids = image.dtype.kind != "f"
        if ids and (self._asked_to_smooth if self.on_mask else self.may_be_mask and image.shape[2:] in ((), (1,))):
            raise ConfigError(
                f"{self.step_name} would smooth '{self.field}', which invents ids between those of a mask. Name it in "
                "the `masks` of the step that resizes its image, or set interpolation: nearest."
                + f" If it is no mask, write `spec: {{{self.field}: {{role: image}}}}` in the section."
                * self.may_be_mask
            )
        if not (self.on_mask and ids):
            return self
        fill = fill_of(self.field, image.dtype, self.traits.roles[self.field], self.mask_fill).tolist()
        return self.for_masks(vars(self)["fill"] if "fill" in given_options(self) else fill)

    def follow(
        self, sample: Sample, before: tuple[int, int], after: tuple[int, int], matrix: Matrix, draws: Sequence[float]
    ) -> None:
        """Do to the sample's other fields what `warp` did to its image, which had and has these sizes."""
        self.refuse_unnamed(sample, before)
        if self.moves_polygons(sample):
            sample["polygons"] = move_polygons(sample["polygons"], matrix)
        if not self.targets:
            return
        unchecked = self.mask_fill is None and "fill checked" not in self.facts.known
        if unchecked and any(role.kind == "mask" for role in self.targets.values()) and _pads(before, after, matrix):
            self._refuse_filling_with_the_object(sample)

        def warp(plane: Array, fill: Sequence[int]) -> Array:
            return self.for_masks(fill)._warp_any(plane, draws)[0]

        move_targets(sample, self.targets, before, after, matrix, warp, self.mask_fill, self.min_visibility)

    def _refuse_filling_with_the_object(self, sample: Sample) -> None:
        for name, role in self.targets.items() if getattr(self, "padding_mode", "constant") == "constant" else ():
            if role.kind != "mask" or role.per_object or role.fill is not None or name not in sample:
                continue
            if not np.any(mask := np.asarray(sample[name])):
                return  # The next one may tell.
            if black_and_white([mask]) and black_and_white(
                [mask, *(np.asarray(other[name]) for other in first_samples(self.source) if name in other)]
            ):
                raise ConfigError(
                    f"The masks in '{name}' hold only 0 and 255, and {self.step_name} would fill its padding with 255. "
                    "If that is the object, set mask_fill: 0. If it is the id to ignore, set mask_fill: 255."
                )
        self.facts.known["fill checked"] = True

    def _warp_any(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        if image.ndim > 3:
            results = [self._warp_any(inner, draws) for inner in image]
            return np.stack([warped for warped, _ in results]), results[0][1]
        warped, matrix = self.warp(image if image.ndim == 3 else image[..., None], draws)
        if warped.ndim == 2:  # OpenCV drops the axis of a single channel.
            warped = warped[..., None]
        return warped[..., 0] if image.ndim == 2 and warped.ndim == 3 else warped, matrix

    def places_field(self, field: str) -> bool:
        """Whether its `place` says all that it does to the pixels of this field."""
        own = type(self).load_rows is GeometricTransform.load_rows
        return own and self.field == field and not (self.on_mask or self.may_be_mask)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if hasattr(self, "place") and may_fuse(self, job):
            return Fusion(self, normalizes=False).load_rows(tickets, job)
        return super().load_rows(tickets, job)

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if self.moves_other_fields(chunk.columns) or not stands_in_for(self, "warp_stack", "warp"):
            return None
        images = self.stack_of(chunk)
        warped = None if images is None else self.warp_stack(images, draws)
        return None if warped is None else chunk.updated({self.field: warped})

    def use_interpolation(self, name: str, antialias: bool = False) -> None:
        self.flag, self.smoothing = interpolation_flag(name), name if antialias else None
        require(
            self.smoothing in (None, "bilinear", "bicubic"), f"antialias needs bilinear or bicubic, and not {name}."
        )

    def resized(self, image: Array, height: int, width: int) -> Array:
        if not image.size:
            return np.empty((height, width, 0), image.dtype)
        if self.smoothing:
            return smoothly_resized(self.interpolable(image), height, width, self.smoothing)
        return np.atleast_3d(cv2.resize(self.interpolable(image), (width, height), interpolation=self.flag))

    def interpolable(self, image: Array) -> Array:
        if image.dtype not in _INTERPOLABLE:
            raise ConfigError(f"{self.step_name} cannot work on {image.dtype}. Cast the image to uint8 or float32.")
        return image

    def fill_for(self, image: Array, fill: Sequence[float]) -> Array:
        return fill_pixel(self, image, fill)


def fill_pixel(step: ReaderBase, image: Array, fill: Sequence[float]) -> Array:
    """The option `fill` as one pixel of this image."""
    if not image.shape[-1]:
        return np.zeros(1, image.dtype)
    if len(fill) not in (1, image.shape[-1]):
        raise ConfigError(f"{step.step_name} has {len(fill)} fill values for {image.shape[-1]} channels.")
    with np.errstate(invalid="ignore"):
        pixel = np.array(fill).astype(image.dtype)
    if image.dtype.kind != "f" and pixel.tolist() != list(fill):
        raise ConfigError(f"{step.step_name} cannot fill an image of {image.dtype} with {list(fill)}.")
    return pixel


def _pads(before: tuple[int, int], after: tuple[int, int], matrix: Matrix) -> bool:
    """Whether a corner of the result lies outside the image."""
    move = np.asarray(matrix, np.float64)
    if move.ndim > 2:
        return False
    corners = (np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * after[::-1] - move[:, 2]) @ np.linalg.inv(move[:, :2]).T
    return bool(((corners < -0.5) | (corners - 0.5 > before[::-1])).any())


def size_of(image: Array) -> tuple[int, int]:
    height, width = image.shape[-3:][:2]
    return height, width


def interpolation_flag(name: str) -> int:
    require_choice("interpolation", name, _FLAGS)
    return int(getattr(cv2, _FLAGS[name]))
