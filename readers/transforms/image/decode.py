"""Encoded bytes into pixels."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Absent, Array, Chunk, Field, Job, Role, Sample, Spec, Traits, describe, note
from ...engine.roles import Pixels
from ...errors import ConfigError, DataError, require, require_choice, require_count
from ...host.opencv import cv2
from .base import ImageTransform, height_and_width
from .following import roles_with_image, targets_of
from .headers import read_header
from .jpeg import decode_jpeg, jpeg_header
from .raster import decode_raster
from .targets import channels_last, move_targets, moved_spec

#: For each EXIF orientation, `cv2.flip`'s code. From 5 on, the image is transposed first.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


class DecodeImage(ImageTransform):
    """Turns an encoded image into a height x width x channels uint8 array. The format is told by content.

    Transparency is blended on `background` (a grey level, or [red, green, blue]), or ignored with `alpha: drop`.
    `exif` turns the image upright, as viewers do; polygons are not turned, so set it as the labelling tool did.
    An image that is damaged, cut short or larger than `max_pixels` is a bad sample. With `min_size`, a JPEG is
    decoded at 1/2, 1/4 or 1/8 scale if it stays that large, and the sample's polygons, masks and boxes follow.
    """

    traits = Traits(only_needs=True, unsaved=("max_pixels",))

    def __init__(
        self,
        source: ReaderBase,
        color: Literal["rgb", "bgr", "gray"] = "rgb",
        field: str = "image",
        alpha: Literal["blend", "drop"] = "blend",
        background: int | Sequence[int] = 255,
        exif: bool = True,
        min_size: int | Sequence[int] | None = None,
        max_pixels: int = 250_000_000,
    ) -> None:
        require_choice("color", color, ("rgb", "bgr", "gray"))
        require_choice("alpha", alpha, ("blend", "drop"))
        require_count("max_pixels", max_pixels)
        levels = tuple(background) if isinstance(background, Sequence) else (background,) * 3
        require(
            len(levels) == 3 and all(level in range(256) for level in levels),
            f"background must be a number from 0 to 255, or three of them, not {background!r}.",
        )
        self.use_field(field)
        self.color, self.exif, self.max_pixels = color, exif, max_pixels
        self.background = levels if alpha == "blend" else None
        self.min_size = None if min_size is None else height_and_width(min_size, "min_size")
        roles = roles_with_image(self, field)
        self.targets = targets_of(roles, field)
        if field not in roles or not roles[field].moves:
            roles[field] = Role("image", pixels=Pixels(color, exif, reduced=bool(self.min_size)))
        self.set_traits(roles=roles, moves=field if self.min_size else None)

    def output_spec(self, spec: Spec) -> Spec:
        spec = {**spec, self.field: Field(np.uint8, (None, None, 1 if self.color == "gray" else 3))}
        return moved_spec(self, spec, self.targets, (None, None)) if self.min_size else spec

    def apply(self, sample: Sample) -> Sample:
        data = sample[self.field]
        sample[self.field], shrink = self._decode(data)
        if self.targets:
            self._fit_targets(sample, data, shrink)
        if shrink > 1 and "polygons" in sample:
            sample["polygons"] = [np.asarray(points, np.float32) / shrink for points in sample["polygons"]]
        return sample

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if self.targets or (self.min_size and "polygons" in chunk.columns):
            return None
        encoded, decode = chunk.columns[self.field], self._decode
        kept, images = job.each(self, chunk, lambda row: decode(encoded[row])[0])
        return kept.updated({self.field: images})

    def _fit_targets(self, sample: Sample, data: Any, shrink: int) -> None:
        """Check that masks and boxes were made for an image of this size, and shrink them with it."""
        size = full = sample[self.field].shape[:2]
        drawn = any(role.kind in ("boxes", "points") and name in sample for name, role in self.targets.items())
        # Where the size stays, nothing shows which way up the image was when they were drawn.
        if drawn and self.exif and 1 < _orientation(self._as_bytes(data)) <= (8 if size[0] == size[1] else 4):
            note("image turned by EXIF without its boxes or points. If they are for the stored pixels, set exif: false")
        if shrink > 1:
            height, width, orientation, _ = jpeg_header(self._as_bytes(data))
            full = (width, height) if self.exif and orientation > 4 else (height, width)
        for name, role in self.targets.items():
            if role.kind == "image_id" and name in sample:
                stated = [found for size_of in role.stated_sizes if (found := size_of(sample[name]))]
                if stated and full not in stated:
                    turned = f" If EXIF turns it, set exif: {str(not self.exif).lower()}." * (full[::-1] in stated)
                    raise DataError(
                        f"image {sample[name]} is {full[0]} x {full[1]} (height x width), but its annotations state "
                        f"{stated[0][0]} x {stated[0][1]}, so they would not fit. Correct one of them.{turned}",
                        "image of another size",
                    )
            elif role.kind == "mask" and name in sample:
                channels_last(name, np.shape(sample[name]), role, full)
        if shrink > 1:
            matrix = (1 / shrink, 0, 0), (0, 1 / shrink, 0)
            move_targets(sample, self.targets, full, size, matrix, lambda plane, _: thinned(plane, shrink))

    def _decode(self, data: Any) -> tuple[Array, int]:
        """The image, and by how much it was shrunk."""
        if type(data) is not bytes:
            data = self._as_bytes(data)
        if data.startswith(b"\xff\xd8"):
            height, width, orientation, _ = jpeg = jpeg_header(data)
            if height * width > self.max_pixels:
                raise self._too_large(height, width)
            shrink = self._shrink(height, width, orientation) if self.min_size else 1
            image = decode_jpeg(data, jpeg, self.color, shrink)
        else:
            header = read_header(data)
            if header.height * header.width > self.max_pixels:
                raise self._too_large(header.height, header.width)
            image, orientation, shrink = decode_raster(data, header, self.color, self.background), header.orientation, 1
        return (upright(image, orientation) if orientation > 1 and self.exif else image), shrink

    def _as_bytes(self, value: Any) -> bytes:
        if (data := file_bytes(value, self.field)) is not None:
            return data
        require(not self.batched, f"{self.step_name} works on single samples. Put it before `batch`.")
        raise ConfigError(
            f"{self.step_name} needs the bytes of an image file in '{self.field}', not {describe(value)}. "
            + ("Read the file first." if isinstance(value, str) else "If these are pixels already, remove the step.")
        )

    def _shrink(self, height: int, width: int, orientation: int) -> int:
        assert self.min_size
        least_height, least_width = self.min_size[::-1] if self.exif and orientation > 4 else self.min_size
        return next((by for by in (8, 4, 2) if height >= by * least_height and width >= by * least_width), 1)

    def _too_large(self, height: int, width: int) -> DataError:
        return DataError(
            f"the image is {height} x {width}, which is {height * width:,} pixels, and max_pixels is "
            f"{self.max_pixels:,}. Raise it, or shrink the image.",
            "image too large",
        )


def _orientation(data: bytes) -> int:
    return jpeg_header(data)[2] if data.startswith(b"\xff\xd8") else read_header(data).orientation


def file_bytes(value: Any, field: str) -> bytes | None:
    """The file that a value holds: as bytes, or as Hugging Face's tables do. None if it is something else."""
    if isinstance(value, Mapping) and "bytes" in value:
        if value["bytes"] is None and value.get("path"):
            raise DataError(
                f"'{field}' holds only the path {value['path']!r}, and not the file. Read it with `map`.",
                "missing file",
            )
        value = value["bytes"]
    if value is None or isinstance(value, Absent):
        raise DataError(f"the sample has nothing in the field '{field}'.", "missing field")
    is_array = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.uint8
    return bytes(value) if is_array or isinstance(value, (bytes, bytearray, memoryview)) else None


def thinned(mask: Array, shrink: int) -> Array:
    """A mask for a JPEG that was decoded at a reduced scale: the middle pixel of each block."""
    rows, columns = (np.minimum(np.arange(0, side, shrink) + shrink // 2, side - 1) for side in mask.shape[:2])
    return np.asarray(mask.take(rows, axis=0).take(columns, axis=1))


def upright(image: Array, orientation: int) -> Array:
    channels = image.shape[2]
    if orientation > 4:
        image = cv2.transpose(image)
    if orientation in _FLIPS:
        image = cv2.flip(image, _FLIPS[orientation])
    return image.reshape(*image.shape[:2], channels)
