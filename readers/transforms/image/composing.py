"""What the steps share that make one image of several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine import Array, Field, Sample, Spec
from ...errors import DataError, require
from ...host.opencv import cv2
from ..partners import PartnerTransform
from .following import MovingTransform
from .geometry import move_polygons, size_of
from .targets import Size, move_targets, moved_spec

#: Beside polygons, these have a value for each.
_TEXT_FIELDS = ("polygons", "texts", "ignore")


class Tile(NamedTuple):
    """A sample whose targets have been moved to where its image lies on a canvas."""

    sample: Sample
    #: The rows and columns of the canvas that it covers, and its pixels there.
    window: tuple[slice, slice]
    pixels: Array


class Composing(PartnerTransform, MovingTransform):
    def use_composing(self, field: str, partners: int, prob: float, bypass: int, targets: dict[str, Any]) -> None:
        self.use_field(field)
        self.use_partners(partners, prob, bypass)
        self.use_targets(**targets)

    def composed_spec(self, spec: Spec, size: Sequence[int | None]) -> Spec:
        image = self.image_field(spec)
        at = max(len(image.shape) - 3, 0)
        spec = {**spec, self.field: Field(image.dtype, (*image.shape[:at], *size, *image.shape[at + 2 :]))}
        spec = moved_spec(self, spec, self.targets, size)
        for name in self.listed(spec):
            field = spec[name]
            dtype = np.float32 if name == "polygons" else field.dtype
            spec[name] = Field(dtype, (None, *field.shape[1:]), field.lod_level)
        return spec

    def listed(self, fields: Any) -> list[str]:
        """The fields that have a row for each of something in the image, so that two images' rows join."""
        names = [name for name, role in self.targets.items() if role.per_object or role.kind in ("boxes", "points")]
        names += _TEXT_FIELDS if "polygons" in fields else ()
        return [name for name in dict.fromkeys(names) if name in fields]

    def id_masks(self, sample: Sample) -> list[str]:
        return [
            name
            for name, role in self.targets.items()
            if role.kind == "mask" and not role.per_object and name in sample
        ]

    def tile(self, sample: Sample, canvas: Size, top: int, left: int, scaled: Size) -> Tile:
        """Scale the image to `scaled`, and lay it on the canvas, over whose edges it may reach."""
        image, sample = self.image_of(sample), dict(sample)
        before = size_of(image)
        self.refuse_unnamed(sample, before)
        rows, columns = (
            slice(min(max(start, 0), side), min(max(start + length, 0), side))
            for start, length, side in zip((top, left), scaled, canvas, strict=True)
        )

        def shown(pixels: Array, flag: int) -> Array:
            if pixels.ndim > 3:
                return np.stack([shown(frame, flag) for frame in pixels])
            if before != scaled:
                pixels = cv2.resize(pixels, scaled[::-1], interpolation=flag).reshape(*scaled, *pixels.shape[2:])
            return pixels[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]

        def laid(plane: Array, fill: Sequence[int]) -> Array:
            whole = np.full((*canvas, plane.shape[2]), fill, plane.dtype)
            whole[rows, columns] = shown(plane, cv2.INTER_NEAREST_EXACT)
            return whole

        matrix = (scaled[1] / before[1], 0, left), (0, scaled[0] / before[0], top)
        if "polygons" in sample:
            sample["polygons"] = move_polygons(sample["polygons"], matrix)
        move_targets(sample, self.targets, before, canvas, matrix, laid, self.mask_fill, self.min_visibility)
        return Tile(sample, (rows, columns), shown(np.atleast_3d(image), cv2.INTER_LINEAR))

    def require_alike(self, sample: Sample, partner: Sample) -> None:
        for name in (self.field, *self.listed(sample), *self.id_masks(sample)):
            require(name in partner, f"{self.step_name} got a partner without '{name}'. Lower bypass.")
        ours, theirs = (np.atleast_3d(self.image_of(each)) for each in (sample, partner))
        if (ours.dtype, ours.shape[:-3], ours.shape[-1]) != (theirs.dtype, theirs.shape[:-3], theirs.shape[-1]):
            raise DataError(
                f"its partner is {theirs.dtype} {theirs.shape}, and it is {ours.dtype} {ours.shape}. Make them alike.",
                "partner of another kind",
            )


def joined(values: Sequence[Any]) -> Any:
    """Rows end to end, as an array if they all are such."""
    filled = [rows for rows in values if len(rows)] or values[:1]
    if all(isinstance(rows, np.ndarray) for rows in filled) and len({rows.shape[1:] for rows in filled}) == 1:
        return np.concatenate(filled)
    return [row for rows in filled for row in rows]


def fitted(size: Size, height: float, width: float) -> Size:
    """The largest size of these proportions within a frame."""
    scale = min(height / size[0], width / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
