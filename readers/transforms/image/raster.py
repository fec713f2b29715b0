"""Decoding of the formats other than JPEG, whose depth, colour model and transparency vary."""

import struct

import numpy as np

from ...engine.chunk import Array
from ...errors import DataError
from ...host.opencv import cv2
from .headers import EXTRA_SAMPLES, ORIENTATION, Header, tiff_tags

_PREMULTIPLIED, _STRAIGHT = 1, 2


def decode_raster(data: bytes, header: Header, color: str, background: tuple[int, ...] | None) -> Array:
    """The pixels as stored, in 8 bits. Transparency is blended on the RGB `background`, or dropped if that is None."""
    extra = None
    if header.format == "TIFF":
        data, extra = _plain_tiff(data, blend=background is not None)
    if background is None and header.white is None and header.format != "TIFF":
        image = _by_opencv(data, header, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    else:
        image = _by_opencv(data, header, cv2.IMREAD_UNCHANGED)
        if background is None and header.format == "TIFF" and image.dtype == np.uint16:
            image = _by_opencv(data, header, cv2.IMREAD_COLOR)
    if background is not None and extra in (_PREMULTIPLIED, _STRAIGHT) and image.ndim == 2:
        raise DataError(
            "OpenCV cannot read the transparency of a grey TIFF. Convert it to PNG, or set alpha: drop.",
            "unreadable alpha",
        )
    if header.clear is not None and image.ndim == 2:
        image = np.dstack([image] * 3 + [(image != header.clear).astype(image.dtype) * np.iinfo(image.dtype).max])
    image = _eight_bits(image, header.white)
    if image.ndim == 3 and image.shape[2] == 2:
        image = image[..., [0, 0, 0, 1]]
    if image.ndim == 3 and image.shape[2] == 4:
        # The fourth byte of a BMP's pixels is often unused, and then zero.
        if background is None or (header.format == "BMP" and not image[..., 3].any()):
            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
        else:
            image = _blended(image, background[::-1], extra == _PREMULTIPLIED)
    if color == "gray":
        return (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))[..., None]  # type: ignore[no-any-return]
    if image.ndim == 2:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)  # type: ignore[no-any-return]
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if color == "rgb" else image  # type: ignore[no-any-return]


def _by_opencv(data: bytes, header: Header, flags: int) -> Array:
    try:
        image: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise DataError(
            f"the {header.format} image is damaged or cut short, or of a kind that OpenCV {cv2.getVersionString()} "
            "cannot decode. Replace or convert it.",
            "damaged image",
        )
    return image


def _plain_tiff(data: bytes, blend: bool) -> tuple[bytes, int | None]:
    """A TIFF whose pixels OpenCV hands over as stored, and the kind of alpha that they have.

    Whatever the flags, it would turn the image, and multiply by alpha at some depths but not at others.
    """
    tags = tiff_tags(data)
    extra = tags[EXTRA_SAMPLES].value if EXTRA_SAMPLES in tags else None
    wanted = {ORIENTATION: 1, **({EXTRA_SAMPLES: _PREMULTIPLIED} if blend and extra == _STRAIGHT else {})}
    for code, value in wanted.items():
        if (tag := tags.get(code)) and tag.value != value:
            packed = struct.pack(tag.layout, value)
            data = data[: tag.offset] + packed + data[tag.offset + len(packed) :]
    return data, extra


def _eight_bits(image: Array, white: int | None) -> Array:
    if white is None and image.dtype.kind == "u":
        return image if image.itemsize == 1 else (image >> 8 * (image.itemsize - 1)).astype(np.uint8)
    if white == 255:
        return image
    if white is None:
        # Signed and floating-point pixels have no agreed range, so take the narrowest usual one that holds them.
        low, high = image.min(), image.max()
        whites = (1, 255, 65535) if image.dtype.kind == "f" else (255, 65535, 2**31 - 1)
        white = next((top for top in whites if low >= 0 and high <= top), None)
        if white is None:
            raise DataError(
                f"the image's {image.dtype} values run from {low} to {high}, which fits no usual scale. "
                "Convert it, or decode it with `map`.",
                "unusual depth",
            )
    return np.rint(np.minimum(image * (255 / max(white, 1)), 255)).astype(np.uint8)  # type: ignore[no-any-return]


def _blended(bgra: Array, background: tuple[int, ...], premultiplied: bool) -> Array:
    if bgra[..., 3].min() == 255:
        return cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR)  # type: ignore[no-any-return]
    alpha = bgra[..., 3:].astype(np.uint32 if premultiplied else np.uint16)
    front = bgra[..., :3] * (np.full_like(alpha, 255) if premultiplied else alpha)
    total = front + (255 - alpha) * np.array(background, np.uint16) + 127
    return np.minimum(total // 255, 255).astype(np.uint8)  # type: ignore[no-any-return]
