"""Encoded bytes into pixels."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Absent, Array, Chunk, Field, Job, Role, Sample, Spec, Traits, describe, pixels_of
from ...engine.roles import Pixels
from ...errors import ConfigError, DataError, require, require_choice, require_count
from ...storage.image_headers import jpeg_header, read_header, size_and_orientation
from .base import ImageTransform, height_and_width, was_given
from .following import require_corners, roles_with_image, targets_of
from .jpeg import decode_jpeg, upright
from .left_behind import MASK_NAME, first_samples
from .raster import decode_raster, from_pillow, is_pillow, usual_white
from .targets import channels_last, move_targets, moved_spec

#: Scanners store 12 bits in 16. With 65535 as white, such an image would keep 16 levels.
_TWELVE_BITS = 4095


class DecodeImage(ImageTransform):
    """Turns an encoded image, or a Pillow image, into a height x width x channels uint8 array.

    The format is told by content. An image that is damaged or cut short is a bad sample.

    Args:
        color: The channels of the result.
        field: The image.
        alpha: Whether transparency is blended on `background`, or ignored.
        background: A grey level, or [red, green, blue].
        exif: Whether to turn the image upright, as viewers do. Unless this is given, a turned image with boxes,
            points, polygons or a mask is refused unless a size shows that they were drawn that way up.
        min_size: Decode a JPEG at 1/2, 1/4 or 1/8 scale if it stays this large. Polygons, masks and boxes follow.
        max_pixels: A larger image is a bad sample.
        white: The value that is white in images of more than 8 bits, such as 4095 for 12 bits stored in 16. By default
            it is 65535 for 16 bits, 1 for floats and 255 for signed numbers.

    Example:
        - decode_image: {color: gray, white: 4095}
    """

    traits = Traits(only_needs=True, unsaved=("max_pixels", "white"))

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
        white: float | None = None,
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
        require(white is None or 0 < white < np.inf, f"white must be above 0, not {white}.")
        self.color, self.max_pixels, self.white = color, max_pixels, white
        self.background = levels if alpha == "blend" else None
        self.min_size = None if min_size is None else height_and_width(min_size, "min_size")
        roles = roles_with_image(self, field)
        self.targets = targets_of(roles, field)
        require_corners(self, self.targets if self.min_size else {})
        stated, asked = pixels_of(roles, field).exif, exif if not exif or was_given(self, "exif") else None
        require(
            None in (asked, stated) or asked == stated,
            f"The labels of '{field}' were read for exif: {str(stated).lower()}. Set `exif` in the reader instead.",
        )
        known = stated if asked is None else asked
        self.exif, self.exif_is_given = known is not False, known is not None
        if field not in roles or not roles[field].moves:
            roles[field] = Role("image", pixels=Pixels(color, known, reduced=bool(self.min_size)))
        self.set_traits(roles=roles, moves=field if self.min_size else None)

    def output_spec(self, spec: Spec) -> Spec:
        spec = {**spec, self.field: Field(np.uint8, (None, None, 1 if self.color == "gray" else 3))}
        return moved_spec(self, spec, self.targets, (None, None)) if self.min_size else spec

    def apply(self, sample: Sample) -> Sample:
        data = sample[self.field]
        sample[self.field], shrink = self._decode(data)
        self.check_labels(sample, data, sample[self.field].shape[:2], shrink)
        return sample

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        if self.has_labels(chunk.columns):
            return None
        encoded, decode = chunk.columns[self.field], self._decode
        kept, images = job.each(self, chunk, lambda row: decode(encoded[row])[0])
        return kept.updated({self.field: images})

    def has_labels(self, fields: Mapping[str, Any]) -> bool:
        """Whether `check_labels` may have anything to do."""
        later = not self.exif_is_given and f"labels on {self.field}" in self.facts.known
        return bool(self.targets) or later or "polygons" in fields

    def check_labels(self, sample: Sample, data: Any, size: tuple[int, int], shrink: int = 1) -> None:
        """Check that masks and boxes were made for an image of this size and this way up, and shrink them with it."""
        if not self.has_labels(sample):
            return
        full = size
        if shrink > 1:
            height, width, orientation, _ = jpeg_header(self._as_bytes(data))
            full = (width, height) if self.exif and orientation > 4 else (height, width)
        unknown = not (self.exif_is_given or is_pillow(data))
        if unknown and (turn := size_and_orientation(self._as_bytes(data))[2]) > 1:
            self._refuse_unknown_way_up(sample, full, turn)
        for name, role in self.targets.items():
            if role.kind == "image_id" and name in sample:
                stated = _stated_sizes(role, sample[name])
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
            if "polygons" in sample:
                sample["polygons"] = [np.asarray(points, np.float32) / shrink for points in sample["polygons"]]

    def _refuse_unknown_way_up(self, sample: Sample, size: tuple[int, int], orientation: int) -> None:
        present = {name: role for name, role in self.targets.items() if name in sample}
        later = self.facts.known.get(f"labels on {self.field}", ())
        if not (later or "polygons" in sample or any(role.moves for role in present.values())):
            return
        sizes = [found for name, role in present.items() for found in _stated_sizes(role, sample[name])]
        for shape in (np.shape(sample[name]) for name, role in present.items() if role.kind == "mask"):
            sizes += [shape[:2], shape[-2:]]
        # A quarter turn shows in a size. That of a later mask is compared when it is decoded.
        if orientation < 5 or size[0] == size[1] or not (size in sizes if sizes else "sized" in later):
            raise ConfigError(
                "EXIF turns this image, and nothing shows which way up its boxes, polygons or mask were drawn. In "
                "decode_image, set exif: true if the labelling tool showed it upright, or exif: false if it showed the "
                "pixels as they are stored. `feedline preview` shows whether they fit."
            )

    def _white_of(self, values: Array) -> float:
        known = self.facts.known
        if self.white is None and values.dtype == np.uint16 and "uses 16 bits" not in known and (most := values.max()):
            if most <= _TWELVE_BITS and (most := max([most, *self._first_peaks()])) <= _TWELVE_BITS:
                raise ConfigError(
                    f"The first 16-bit images in '{self.field}' reach only {most} of 65535, so they would be nearly "
                    "black. Set decode_image's `white` to the value that is white, such as 4095 for 12 bits, or to "
                    "65535 if they are just dark. For a mask, use decode_mask."
                )
            known["uses 16 bits"] = True
        return self.white or usual_white(values)

    def _first_peaks(self) -> list[int]:
        peaks: list[int] = []

        def noted(values: Array) -> float:
            peaks.append(int(values.max()))
            return 65535

        for value in (sample.get(self.field) for sample in first_samples(self.source)):
            with contextlib.suppress(DataError):
                if is_pillow(value):
                    from_pillow(value, "gray", None, noted)
                elif not (data := self._as_bytes(value)).startswith(b"\xff\xd8"):
                    header = read_header(data)
                    if header.height * header.width <= self.max_pixels:
                        decode_raster(data, header, "gray", (0, 0, 0), noted)
        return peaks

    def _decode(self, data: Any) -> tuple[Array, int]:
        """The image, and by how much it was shrunk."""
        if type(data) is not bytes:
            if is_pillow(data):
                return from_pillow(data, self.color, self.background, self._white_of), 1
            data = self._as_bytes(data)
        if data.startswith(b"\xff\xd8"):
            height, width, orientation, _ = jpeg = jpeg_header(data)
            if height * width > self.max_pixels:
                raise self._too_large(height, width)
            shrink = self.shrink_for(height, width, orientation)
            image = decode_jpeg(data, jpeg, self.color, shrink)
        else:
            header = read_header(data)
            if header.height * header.width > self.max_pixels:
                raise self._too_large(header.height, header.width)
            if (
                header.format == "PNG"
                and data[25:26] == b"\3"
                and self.color == "gray"
                and MASK_NAME.search(self.field)
            ):
                raise ConfigError(f"'{self.field}' has a palette, whose ids would become greys. Use decode_mask.")
            image = decode_raster(data, header, self.color, self.background, self._white_of)
            orientation, shrink = header.orientation, 1
        return (upright(image, orientation) if orientation > 1 and self.exif else image), shrink

    def _as_bytes(self, value: Any) -> bytes:
        if (data := file_bytes(value, self.field)) is not None:
            return data
        require(not self.batched, f"{self.step_name} works on single samples. Put it before `batch`.")
        raise ConfigError(
            f"{self.step_name} needs the bytes of an image file in '{self.field}', not {describe(value)}. "
            + ("Read the file first." if isinstance(value, str) else "If these are pixels already, remove the step.")
        )

    def shrink_for(self, height: int, width: int, orientation: int) -> int:
        if not self.min_size:
            return 1
        least_height, least_width = self.min_size[::-1] if self.exif and orientation > 4 else self.min_size
        return next((by for by in (8, 4, 2) if height >= by * least_height and width >= by * least_width), 1)

    def _too_large(self, height: int, width: int) -> DataError:
        return DataError(
            f"the image is {height} x {width}, which is {height * width:,} pixels, and max_pixels is "
            f"{self.max_pixels:,}. Raise it, or shrink the image.",
            "image too large",
        )


def _stated_sizes(role: Role, image_id: Any) -> list[tuple[int, int]]:
    return [found for size_of in role.stated_sizes if (found := size_of(image_id))]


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
