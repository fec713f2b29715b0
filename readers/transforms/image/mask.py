"""Mask files into arrays of ids."""

import contextlib
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Role, Sample, Spec, Traits, describe, pixels_of, probed_spec, roles_of
from ...engine.spec import missing_field
from ...errors import ConfigError, DataError, require, require_count
from ...host.imports import optional
from ...host.opencv import cv2, load_opencv
from ...storage.image_headers import jpeg_header, read_header
from ...storage.locations import PathName, is_url, shown
from ...storage.roots import Root
from ...transform import Transform
from .decode import file_bytes, thinned
from .following import note_labels_on, steps_that_move
from .jpeg import upright
from .left_behind import black_and_white, first_samples
from .raster import is_pillow
from .targets import channels_last, fill_of
from .tiff import TiffLayout


def _pillow() -> Any:
    return optional("PIL.Image", "decode_mask", "pillow")


class DecodeMask(Transform):
    """Turns a mask file into a height x width array of the ids that it stores: palette, grey or 16-bit.

    Geometric steps then move it with its image. A mask of another size than that is a bad sample.

    Args:
        field: Holds the file's bytes or its path. Without it, the mask is the PNG in `root` that is named like the
            sample's `path`.
        root: Where the paths start.
        colors: For a colour mask: [red, green, blue] for each id, as a list or by id.
        classes: Their number or their names. An id beyond them, other than `fill`, is a bad sample.
        fill: The id to ignore, and to pad with. By default 255, or 65535 for 16 bits. Masks that hold only 0 and 255
            need it, or `colors`.
        image: The field of its image.
        max_pixels: A larger mask is a bad sample.

    Example:
        - decode_mask: {root: data/masks, classes: [background, road, car]}
    """

    traits = Traits(unsaved=("root", "max_pixels", "fill", "colors"))

    def __init__(
        self,
        source: ReaderBase,
        field: str = "mask",
        root: PathName | None = None,
        colors: Sequence[Sequence[int]] | Mapping[int, Sequence[int]] | None = None,
        classes: int | Sequence[str] | None = None,
        fill: int | None = None,
        image: str = "image",
        max_pixels: int = 100_000_000,
    ) -> None:
        load_opencv()
        _pillow()
        require(not self.batched, "decode_mask works on single samples. Put it before `batch`.")
        for step in steps_that_move(source, image):
            require(
                step.traits.chance == "none" or field in step.traits.roles,
                f"{step.step_name} has already moved '{image}' at random, so the mask would not fit it. "
                "Put decode_mask before that step.",
            )
        require_count("max_pixels", max_pixels)
        self.field, self.image, self.max_pixels = field, image, max_pixels
        self.root = (
            None if root is None else os.fspath(root) if is_url(root) else os.path.abspath(os.path.expanduser(root))
        )
        self.files = Root(self.root or "")
        self.table = None if colors is None else _color_table(colors)
        names = tuple(map(str, classes)) if isinstance(classes, Sequence) else ()
        self.count = len(classes) if isinstance(classes, Sequence) else classes
        if self.count is not None:
            require_count("The number of classes", self.count)
        self.role = Role("mask", image, fill=fill, classes=names)
        self.set_traits(needs=(field,) if root is None else (), roles={field: self.role})
        pixels = pixels_of(roles_of(self), image)
        self.shrinks, self.exif = (2, 4, 8) if pixels.reduced else (), pixels.exif is not False
        note_labels_on(source, image, sized=True)

    def output_spec(self, spec: Spec) -> Spec:
        dtype = probed_spec(self)[self.field].dtype if self.table is None else self.table[1].dtype
        return {**spec, self.field: Field(dtype, (None, None))}

    def apply(self, sample: Sample) -> Sample:
        mask = self._mask_of(sample)
        if self.role.fill is None and self.table is None and "has ids" not in self.facts.known and mask.any():
            require(
                not (black_and_white([mask]) and black_and_white([mask, *self._first_masks()])),
                f"The first masks in '{self.field}' hold only 0 and 255, and by default 255 is padding that losses "
                "ignore. If it is the object, set `colors: [[0, 0, 0], [255, 255, 255]]` in decode_mask to get the ids "
                "0 and 1, or `fill: 0` to keep 255. If it is to be ignored, set `fill: 255`.",
            )
            self.facts.known["has ids"] = True
        sample[self.field] = mask
        return sample

    def _first_masks(self) -> list[Array]:
        masks = []
        for sample in first_samples(self.source):
            with contextlib.suppress(DataError):
                masks.append(self._mask_of(sample))
        return masks

    def _mask_of(self, sample: Sample) -> Array:
        value: Any = sample[self.field] if self.field in sample else self._named_like_the_image(sample)
        if is_pillow(value):
            value = np.asarray(value if self.table is None else value.convert("RGB"))
        if isinstance(value, (str, os.PathLike)):
            entry = os.fspath(value)
            try:
                path, data = self.files.read(entry) or (self.files.located(entry), None)
                mask = None if data is None else self._fitted(self._decoded(data), sample)
            except DataError as error:
                raise DataError(f"{shown(self.files.located(entry))!r}: {error}", error.reason) from None
            if mask is None:
                raise DataError(f"no mask file at {shown(path)!r}. Correct its name or `root`.", "missing file")
        elif isinstance(value, np.ndarray) and value.ndim > 1 and value.dtype.kind in "biu":
            mask = self._fitted(self._ids(value), sample)
        elif (data := file_bytes(value, self.field)) is not None:
            mask = self._fitted(self._decoded(data), sample)
        else:
            raise ConfigError(
                f"{self.step_name} needs a file's bytes or path in '{self.field}', not {describe(value)}."
            )
        return mask

    def _named_like_the_image(self, sample: Sample) -> str:
        if "path" not in sample or self.root is None:
            raise missing_field(self.field, sample, self.step_name)
        return f"{os.path.splitext(os.path.basename(sample['path']))[0]}.png"

    def _decoded(self, data: bytes) -> Array:
        if data.startswith(b"\xff\xd8"):
            height, width = jpeg_header(data)[:2]
            raise DataError(
                f"the {height} x {width} mask is a JPEG, whose compression changes ids. Save it as a PNG.", "lossy mask"
            )
        header = read_header(data)
        if header.height * header.width > self.max_pixels:
            raise DataError(
                f"the mask is {header.height} x {header.width}, and max_pixels is {self.max_pixels:,}. Raise it.",
                "image too large",
            )
        if header.format == "TIFF":
            data = TiffLayout(data).as_stored()
        try:
            picture = _pillow().open(io.BytesIO(data))
            pixels = np.array(picture.convert("RGB") if self.table is not None else picture)
        except (OSError, SyntaxError, ValueError, _pillow().DecompressionBombError) as error:
            raise DataError(
                f"the {header.format} mask cannot be read ({error}). Replace it.", "damaged image"
            ) from None
        # Pillow stretches greys of fewer than 8 bits, and those of a PNM, to the range of their type.
        white = (1 << header.bits) - 1 if header.bits else header.white
        if white and white not in (255, 65535) and self.table is None and picture.mode not in ("P", "1"):
            pixels = np.rint(pixels * (white / (255 if pixels.itemsize == 1 else 65535))).astype(pixels.dtype)
        ids = self._ids(pixels)
        return upright(ids[..., None], header.orientation)[..., 0] if self.exif and header.orientation > 1 else ids

    def _ids(self, pixels: Array) -> Array:
        if self.table is not None and pixels.shape[2:] >= (3,):
            return _looked_up(pixels, *self.table)
        if pixels.ndim == 3:
            if pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
                raise DataError(
                    "the mask holds colours, and not ids. List each id's colour in `colors`.", "colour mask"
                )
            if pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]) and not np.ptp(pixels[..., 0]):
                raise DataError(
                    "the mask's shape lies only in its transparency (alpha). Save that channel as a grey PNG.",
                    "mask in alpha",
                )
            pixels = np.ascontiguousarray(pixels[..., 0])
        if pixels.dtype.kind == "f":
            raise DataError("the mask holds floats, and not ids. Save it with whole numbers.", "unusual depth")
        return pixels.astype(np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("="), copy=False)

    def _fitted(self, mask: Array, sample: Sample) -> Array:
        if isinstance(image := sample.get(self.image), np.ndarray) and image.ndim in (2, 3):
            size = image.shape[0], image.shape[1]
            shrink = next((by for by in self.shrinks if tuple(-(-side // by) for side in mask.shape) == size), 1)
            mask = thinned(mask, shrink) if shrink > 1 else mask
            channels_last(self.field, mask.shape, self.role, size)
        if self.count is not None and (mask.max() >= self.count or mask.min() < 0):
            ignored = fill_of(
                self.field, np.result_type(mask.dtype, np.min_scalar_type(self.role.fill or 0)), self.role, None
            )[0]
            if (beyond := ((mask >= self.count) | (mask < 0)) & (mask != ignored)).any():
                raise DataError(
                    f"the mask has the ids {np.unique(mask[beyond])[:8].tolist()}, but there are {self.count} classes "
                    f"and {ignored} is the id to ignore. Correct the mask, `classes` or `fill`.",
                    "id beyond the classes",
                )
        return mask


def _color_table(colors: Sequence[Sequence[int]] | Mapping[int, Sequence[int]]) -> tuple[Array, Array]:
    """The colours as sorted numbers, and their ids."""
    ids = {}
    for number, color in colors.items() if isinstance(colors, Mapping) else enumerate(colors):
        valid = str(number).isdecimal() and isinstance(color, (Sequence, np.ndarray)) and len(color) == 3
        require(
            valid and int(number) < 65536 and all(level in range(256) for level in color),
            f"colors needs [red, green, blue] from 0 to 255 for each id, not {color!r} for {number!r}.",
        )
        code = int(color[0]) | int(color[1]) << 8 | int(color[2]) << 16
        require(code not in ids, f"colors has {list(color)} twice.")
        ids[code] = int(number)
    require(ids, "colors is empty.")
    codes = sorted(ids)
    return np.array(codes, np.uint32), np.array([ids[code] for code in codes], np.min_scalar_type(max(ids.values())))


def _looked_up(pixels: Array, codes: Array, ids: Array) -> Array:
    found = cv2.cvtColor(pixels[..., :3].astype(np.uint8), cv2.COLOR_RGB2RGBA).view("<u4")[..., 0] & 0xFFFFFF
    places = np.minimum(np.searchsorted(codes, found), len(codes) - 1)
    if (unknown := codes[places] != found).any():
        raise DataError(
            f"{unknown.sum()} pixels of the mask have colours that `colors` lacks, such as "
            f"{pixels[unknown][0, :3].tolist()}. Add it, or save the mask without smoothing.",
            "unknown colour",
        )
    return ids[places]  # type: ignore[no-any-return]
