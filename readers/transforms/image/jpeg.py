"""JPEG decoding that tells a harmless flaw from missing pixels, which libjpeg would fill with grey."""

import re

import numpy as np
import simplejpeg

from ...engine import Array, note
from ...host.opencv import cv2
from ...kernels import jpeg as kernel
from ...storage.image_headers import FRAMES, PROGRESSIVE_FRAMES, SCAN, JpegHeader, damaged_jpeg

#: For each EXIF orientation, `cv2.flip`'s code. From 5 on, the image is transposed first.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_END, _JFIF = 0xD9, 0xE0
_END_MARKER = b"\xff\xd9"
#: Arbitrary pixel data, with each of the restart markers that a decoder may be waiting for.
_NOISE = b"".join(bytes([*range(85, 255), 0xFF, restart]) for restart in range(0xD0, 0xD8)) + bytes(range(85, 255))
_FLAWED = "JPEG with a harmless flaw"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
#: Complaints that say nothing against the pixels. The last two are about files that only OpenCV decodes.
_HARMLESS = re.compile("extraneous bytes|Adobe color transform|bad ICC|subsampling|precision")


def decode_jpeg(data: bytes, header: JpegHeader, color: str, shrink: int) -> Array:
    """The pixels as stored, with both sides divided by `shrink` (1, 2, 4 or 8) and rounded up."""
    height, width, _, usual = header
    size = {} if shrink == 1 else {"min_height": -(-height // shrink), "min_width": -(-width // shrink)}
    if usual:
        window = 0, 0, -(-height // shrink), -(-width // shrink)
        if kernel.decodes() and (whole := kernel.decode(data, color, *window, shrink)) is not None:
            return whole
        try:
            return simplejpeg.decode_jpeg(data, color, **size)  # type: ignore[no-any-return]
        except ValueError:
            pass
    body, colors, flaw = _mended(data)
    try:
        image: Array = simplejpeg.decode_jpeg(body + _END_MARKER, color, **size)
    except ValueError as error:
        if not _HARMLESS.search(str(error)):
            raise damaged_jpeg(str(error)) from None
        image, flaw = _despite_warnings(body, color, shrink, size), _FLAWED
    else:
        if colors == 4:  # The two libraries round CMYK differently.
            image = _by_opencv(body + _END_MARKER, color, shrink)
    if flaw:
        note(flaw)
    return image


def upright(image: Array, orientation: int) -> Array:
    channels = image.shape[2]
    if orientation > 4:
        image = cv2.transpose(image)
    if orientation in _FLIPS:
        image = cv2.flip(image, _FLIPS[orientation])
    return image.reshape(*image.shape[:2], channels)


def upright_window(
    data: bytes, color: str, window: tuple[int, int, int, int], size: tuple[int, int], orientation: int, shrink: int
) -> Array | None:
    """Top, left, rows and columns of an image that has this size once it is upright. None: the kernel declines."""
    (top, left, rows, columns), flip = window, _FLIPS.get(orientation)
    top, left = size[0] - top - rows if flip in (0, -1) else top, size[1] - left - columns if flip in (1, -1) else left
    stored = (left, top, columns, rows) if orientation > 4 else (top, left, rows, columns)
    part = kernel.decode(data, color, *stored, shrink)
    return None if part is None else upright(part, orientation)


def _mended(data: bytes) -> tuple[bytes, int, str]:
    """The image before its end marker, with tidy headers; its number of colours; and what was wrong with it.

    It also checks that no scan is missing, since a cut between two of them draws no warning from libjpeg.
    """
    parts, at, marker = [data[:2]], 2, 0
    colors, progressive = b"", False
    finished: set[tuple[int, int]] = set()
    while True:
        found = _MARKER.search(data, at)
        start = found.start() if found else len(data)
        if marker == SCAN:
            parts.append(data[at:start])
        if found is None or (marker := data[start + 1]) == _END:
            break
        at = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4], "big"))
        content = data[start + 4 : at]
        if marker in FRAMES:
            colors, progressive = content[6::3], marker in PROGRESSIVE_FRAMES
        elif marker == _JFIF and content.startswith(b"JFIF\0"):
            content = b"JFIF\0\1" + content[6:]
        elif marker == SCAN and len(content) >= 6:
            content = content if progressive else content[:-3] + bytes([0, 63, 0])
            first, last, precision = content[-3:]
            if not precision & 15:
                finished.update((color, k) for color in content[1:-3:2] for k in range(first, last + 1))
        parts.append(data[start : start + 4] + content)
    if len(finished) < 64 * len(set(colors)):
        raise damaged_jpeg("its last scans are missing")
    body = b"".join(parts)
    return body, len(colors), "JPEG without an end marker" if not found else "" if data.startswith(body) else _FLAWED


def _despite_warnings(body: bytes, color: str, shrink: int, size: dict[str, int]) -> Array:
    """libjpeg reports only its first warning, which may hide a cut. But a whole image ignores what follows it."""

    def decode(data: bytes) -> Array:
        try:
            if simplejpeg.decode_jpeg_header(data, strict=False)[2] not in ("CMYK", "YCCK"):
                return simplejpeg.decode_jpeg(data, color, strict=False, **size)  # type: ignore[no-any-return]
        except (ValueError, KeyError):
            pass
        return _by_opencv(data, color, shrink)

    body = body[: len(body.rstrip(b"\0")) + 8]  # An unfinished download may be filled up with zeros.
    image = decode(body + _END_MARKER)
    if not np.array_equal(image, decode(body + _NOISE + _END_MARKER)):
        raise damaged_jpeg("its pixel data ends early")
    return image


def _by_opencv(data: bytes, color: str, shrink: int) -> Array:
    kind = "GRAYSCALE" if color == "gray" else "COLOR"
    flag = getattr(cv2, f"IMREAD_{kind}" if shrink == 1 else f"IMREAD_REDUCED_{kind}_{shrink}")
    image: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flag | cv2.IMREAD_IGNORE_ORIENTATION)
    if image is None:
        raise damaged_jpeg("or it is of a kind that OpenCV cannot decode")
    if color == "gray":
        return image[..., None]
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if color == "rgb" else image  # type: ignore[no-any-return]
