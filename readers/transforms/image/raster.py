"""Decoding of the formats other than JPEG, whose depth, colour model and transparency vary."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...engine import Array
from ...engine.failures import is_out_of_memory
from ...errors import DataError
from ...host.opencv import cv2
from ...storage.image_headers import Header
from .tiff import PREMULTIPLIED, STRAIGHT, TiffLayout

#: Resampling leaves floats this far above white.
_OVERSHOOT = 1.25


#: Takes values of unknown range, and says which of them is white.
White = Callable[[Array], float]


def decode_raster(data: bytes, header: Header, color: str, background: tuple[int, ...] | None, white: White) -> Array:
    """The pixels as stored, in 8 bits. Transparency is blended on the RGB `background`, or dropped if that is None."""
    extra, kind = None, header.format
    as_colours = header.rare or (background is None and header.white is None)
    if header.format == "TIFF":
        layout = TiffLayout(data)
        extra, kind = layout.alpha, f"TIFF ({layout})"
        blend = background is not None
        as_colours, data = layout.needs_conversion(blend), layout.plain(blend)
        background = background if extra else None
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION if as_colours else cv2.IMREAD_UNCHANGED
    image = _by_opencv(data, kind, flags)
    if background is not None and extra in (PREMULTIPLIED, STRAIGHT) and image.shape[2:] != (4,):
        grey = "grey " if "grey" in kind else ""
        raise DataError(
            f"OpenCV cannot read the transparency of a {grey}{kind}. Convert it to PNG, or set alpha: drop.",
            "unreadable alpha",
        )
    if header.clear is not None and image.ndim == 2:
        image = np.dstack([image] * 3 + [(image != header.clear).astype(image.dtype) * np.iinfo(image.dtype).max])
    return _as_color(_eight_bits(image, header, white), header, color, background, extra == PREMULTIPLIED)


def from_pillow(picture: Any, color: str, background: tuple[int, ...] | None, white: White) -> Array:
    """A Pillow image of any mode, as `decode_raster` would give its file."""
    header = Header("Pillow", picture.height, picture.width)
    if picture.mode.startswith(("I", "F")):
        values = np.asarray(picture)
        image = _eight_bits(values.astype(values.dtype.newbyteorder("=")), header, white)
    elif picture.mode in ("RGB", "L") and "transparency" not in picture.info:
        if picture.mode == color.upper():
            return np.asarray(picture)
        image = np.asarray(picture) if picture.mode == "L" else cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR)
    else:
        picture = picture.convert("LA") if picture.mode == "La" else picture
        image = cv2.cvtColor(np.asarray(picture.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
    return _as_color(image, header, color, background, False)


def is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands")


def _as_color(
    image: Array, header: Header, color: str, background: tuple[int, ...] | None, premultiplied: bool
) -> Array:
    if image.ndim == 3 and image.shape[2] == 2:
        image = image[..., [0, 0, 0, 1]]
    if image.ndim == 3 and image.shape[2] == 4:
        # The fourth byte of a BMP's pixels is often unused, and then zero.
        if background is None or (header.format == "BMP" and not image[..., 3].any()):
            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
        else:
            image = _blended(image, background[::-1], premultiplied)
    if color == "gray":
        return (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))[..., None]  # type: ignore[no-any-return]
    if image.ndim == 2:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)  # type: ignore[no-any-return]
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if color == "rgb" else image  # type: ignore[no-any-return]


def _by_opencv(data: bytes, kind: str, flags: int) -> Array:
    try:
        image: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        if is_out_of_memory(error):
            raise
        image = None
    if image is None:
        raise DataError(
            f"the {kind} image is damaged or cut short, or of a kind that OpenCV {cv2.getVersionString()} "
            "cannot decode. Replace or convert it.",
            "damaged image",
        )
    return image


def _eight_bits(image: Array, header: Header, white_of: White) -> Array:
    if header.white == 255 or (header.white is None and image.dtype == np.uint8):
        return image
    unsigned, has_alpha = image.dtype.kind == "u", image.shape[2:] in ((2,), (4,))
    full = (1 << (header.bits or 8 * image.itemsize)) - 1
    stated = header.white or (full if unsigned and full < np.iinfo(image.dtype).max else None)
    white = stated or white_of(image[..., :-1] if has_alpha else image)
    if header.white is None and unsigned and white == full:
        return (image >> max(full.bit_length() - 8, 0)).astype(np.uint8)
    scale = np.full(image.shape[2:], 255 / white)
    if has_alpha and unsigned and not stated and image[..., -1].max() > white:
        scale[-1] = 255 / full
    return np.rint(np.clip(image * scale, 0, 255)).astype(np.uint8)  # type: ignore[no-any-return]


def usual_white(image: Array) -> float:
    """It goes by the type alone, so that all of a set's images get one scale."""
    if image.dtype.kind == "u":
        return int(np.iinfo(image.dtype).max)
    floats, low, high = image.dtype.kind == "f", image.min(), image.max()
    white = 1 if floats else 255
    if not (low >= -floats / 512 and high <= white * (_OVERSHOOT if floats else 1)):
        raise DataError(
            f"the image's {image.dtype} values run from {low} to {high}, outside the range from 0 to {white}. Set "
            "decode_image's `white` to the value that is white, or decode it with `map`.",
            "unusual depth",
        )
    return white


def _blended(bgra: Array, background: tuple[int, ...], premultiplied: bool) -> Array:
    if bgra[..., 3].min() == 255:
        return cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR)  # type: ignore[no-any-return]
    alpha = bgra[..., 3:].astype(np.uint32 if premultiplied else np.uint16)
    front = bgra[..., :3] * (np.full_like(alpha, 255) if premultiplied else alpha)
    total = front + (255 - alpha) * np.array(background, np.uint16) + 127
    return np.minimum(total // 255, 255).astype(np.uint8)  # type: ignore[no-any-return]
