"""Decoding of the formats other than JPEG, whose depth, colour model and transparency vary."""

import numpy as np

from ...engine import Array, note
from ...engine.failures import is_out_of_memory
from ...errors import DataError
from ...host.opencv import cv2
from .headers import Header
from .tiff import PREMULTIPLIED, STRAIGHT, TiffLayout

#: Resampling leaves floats this far above white.
_OVERSHOOT = 1.25


def decode_raster(data: bytes, header: Header, color: str, background: tuple[int, ...] | None) -> Array:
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
    image = _eight_bits(image, header)
    if image.ndim == 3 and image.shape[2] == 2:
        image = image[..., [0, 0, 0, 1]]
    if image.ndim == 3 and image.shape[2] == 4:
        # The fourth byte of a BMP's pixels is often unused, and then zero.
        if background is None or (header.format == "BMP" and not image[..., 3].any()):
            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
        else:
            image = _blended(image, background[::-1], extra == PREMULTIPLIED)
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


def _eight_bits(image: Array, header: Header) -> Array:
    white = header.white
    if white is None and image.dtype.kind == "u":
        bits = max(header.bits or 8 * image.itemsize, 8)
        return image if image.itemsize == 1 else (image >> bits - 8).astype(np.uint8)
    if white == 255:
        return image
    scale = 255 / max(_white_of(image) if white is None else white, 1)
    return np.rint(np.clip(image * scale, 0, 255)).astype(np.uint8)  # type: ignore[no-any-return]


def _white_of(image: Array) -> int:
    """Signed and floating-point pixels have no agreed range, so take the narrowest usual one that holds them."""
    low, high = image.min(), image.max()
    floats = image.dtype.kind == "f"
    whites = (1, 255, 65535) if floats else (255, 65535, 2**31 - 1)
    whole = not floats or np.array_equal(image, np.rint(image))
    for white in whites:
        # Resampling leaves fractions, so whole numbers above white belong to the next range, if there is one.
        most = white * _OVERSHOOT if floats and (not whole or white == whites[-1]) else white
        if low >= -white / 512 * floats and high <= most:
            # Just past one range and nearly black in the next, it may as well be an overexposed image of the first.
            if white != whites[0] and high < white / 32 and not (whole and white == 255 and low >= 0):
                if low < 0:  # Such as -1 to 1.
                    break
                note(f"nearly black {image.dtype} image, with {white} as white. For another scale, decode with `map`")
            return white
    raise DataError(
        f"the image's {image.dtype} values run from {low} to {high}, which fits no usual scale "
        f"(0 to {whites[0]}, {whites[1]} or {whites[2]}). Convert it, or decode it with `map`.",
        "unusual depth",
    )


def _blended(bgra: Array, background: tuple[int, ...], premultiplied: bool) -> Array:
    if bgra[..., 3].min() == 255:
        return cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR)  # type: ignore[no-any-return]
    alpha = bgra[..., 3:].astype(np.uint32 if premultiplied else np.uint16)
    front = bgra[..., :3] * (np.full_like(alpha, 255) if premultiplied else alpha)
    total = front + (255 - alpha) * np.array(background, np.uint16) + 127
    return np.minimum(total // 255, 255).astype(np.uint8)  # type: ignore[no-any-return]
