"""What an image file says about itself, read without decoding it."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..errors import DataError

FORMATS = "JPEG, PNG, WebP, TIFF, BMP, GIF, PNM, JPEG 2000 or AVIF"
WIDTH, HEIGHT, BITS, ORIENTATION = 256, 257, 258, 274

_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 16: "Q", 17: "q"}
_PNM_NUMBER = re.compile(rb"(?:\s|#[^\r\n]*[\r\n])+(\d{1,20})")
FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE_FRAME, PROGRESSIVE_FRAMES, _LOSSLESS_FRAMES = 0xC0, (0xC2, 0xCA), (0xC3, 0xCB)
SCAN, _EXIF = 0xDA, 0xE1


class Header(NamedTuple):
    format: str
    height: int
    width: int
    #: The EXIF code, from 1 (upright) to 8.
    orientation: int = 1
    #: The value that stands for white, where that is not the largest of its type.
    white: int | None = None
    #: The value that stands for a transparent pixel in a grey image.
    clear: int | None = None
    #: The depth of the values, where they may not fill their type.
    bits: int | None = None
    #: A layout that OpenCV gets right only when it is asked for three 8-bit colours.
    rare: bool = False


class Tag(NamedTuple):
    """A TIFF tag that holds integers, and the first of them."""

    value: int
    offset: int
    layout: str


#: Height, width, EXIF orientation, and whether it is the usual kind: sequential, and grey or of three colours.
JpegHeader = tuple[int, int, int, bool]


def jpeg_header(data: bytes) -> JpegHeader:
    """Every sample comes through here, hence the plain loop and the plain tuple."""
    at, frame, orientation = 2, 0, 0
    try:
        while True:
            marker = data[at + 1]
            if data[at] != 0xFF or not 0xC0 <= marker < 0xFF:  # Stray bytes between segments.
                at = data.index(0xFF, at + 1)
                continue
            if marker == SCAN:
                break
            end = at + 2 + data[at + 2] * 256 + data[at + 3]
            if marker in FRAMES:
                frame = frame or at
            elif marker == _EXIF and not orientation and data.startswith(b"Exif\0", at + 4):
                orientation = exif_orientation(data[at + 10 : end])
            at = end
        if not frame:
            raise damaged_jpeg("it has no frame header")
        if data[frame + 4] > 8 and _may_be_deep(data[frame + 1], data[frame + 4]):
            raise DataError(
                f"the JPEG has a depth of {data[frame + 4]} bits, and only 8 can be decoded. "
                "Convert it to a PNG of 16 bits.",
                "unsupported image",
            )
        colors = data[frame + 9]
        usual = colors != 4 and colors == data[at + 4] and data[frame + 1] not in PROGRESSIVE_FRAMES
        return data[frame + 5] * 256 + data[frame + 6], data[frame + 7] * 256 + data[frame + 8], orientation or 1, usual
    except DataError:
        raise
    except (IndexError, ValueError):
        raise damaged_jpeg("it ends inside its header") from None


def _may_be_deep(kind: int, bits: int) -> bool:
    """Whether the standard allows this depth in this kind of frame. If not, the file is damaged."""
    return bits <= 16 if kind in _LOSSLESS_FRAMES else bits == 12 and kind != _BASELINE_FRAME


def damaged_jpeg(how: str) -> DataError:
    return DataError(f"the JPEG is damaged or cut short ({how}). Replace or remove it.", "damaged image")


def size_and_orientation(data: bytes) -> tuple[int, int, int]:
    """Height and width as stored, and the EXIF code, for any format."""
    return jpeg_header(data)[:3] if data.startswith(b"\xff\xd8") else read_header(data)[1:4]


def read_header(data: bytes) -> Header:
    """The header of anything but a JPEG. A format whose size cannot be read here is not decoded at all."""
    for signature, reader in _READERS:
        if signature.match(data):
            try:
                return reader(data)
            except DataError:
                raise
            except (struct.error, LookupError, ValueError, OverflowError):
                raise DataError("the image's header is damaged or cut short. Replace it.", "damaged image") from None
    if not data:
        raise DataError("the image file is empty. Replace or remove it.", "empty file")
    raise DataError(
        f"these {len(data)} bytes, which start with {data[:24]!r}, are no {FORMATS} image. Convert or remove it.",
        "not an image",
    )


def tiff_tags(data: bytes) -> dict[int, Tag]:
    """The first directory of a TIFF, a BigTIFF or an EXIF block."""
    order = {b"II": "<", b"MM": ">"}[data[:2]]
    big = b"+" in data[2:4]
    count, word = (order + "Q", "Q") if big else (order + "H", "I")
    (start,) = struct.unpack_from(order + word, data, 8 if big else 4)
    entry, size = struct.Struct(order + "HH" + word), 20 if big else 12
    tags: dict[int, Tag] = {}
    for number in range(struct.unpack_from(count, data, start)[0]):
        at = start + struct.calcsize(count) + number * size
        if at + size > len(data):
            break
        code, kind, values = entry.unpack_from(data, at)
        if values and kind in _TIFF_INTEGERS:
            layout, offset = order + _TIFF_INTEGERS[kind], at + entry.size
            if values * struct.calcsize(layout) > size - entry.size:  # They lie elsewhere.
                (offset,) = struct.unpack_from(order + word, data, offset)
            if offset + struct.calcsize(layout) <= len(data):
                tags.setdefault(code, Tag(struct.unpack_from(layout, data, offset)[0], offset, layout))
    return tags


def exif_orientation(block: bytes) -> int:
    """Broken metadata is no reason to refuse the pixels, so it counts as upright."""
    with suppress(struct.error, LookupError, OverflowError):
        code = tiff_tags(block.removeprefix(b"Exif\0\0"))[ORIENTATION].value
        if 1 <= code <= 8:
            return code
    return 1


def _png(data: bytes) -> Header:
    width, height, bits, colors = struct.unpack_from(">IIBB", data, data.index(b"IHDR", 12) + 4)
    orientation, clear, at = 1, None, 8
    while at + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"eXIf":
            orientation = exif_orientation(data[at + 8 : at + 8 + length])
        elif name == b"tRNS" and colors == 0:
            clear = struct.unpack_from(">H", data, at + 8)[0] * {1: 255, 2: 85, 4: 17}.get(bits, 1)
        elif name == b"IEND":
            break
        at += length + 12
    return Header("PNG", height, width, orientation, clear=clear, bits=bits if colors == 0 else None)


def _riff_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    at = 12
    while at + 8 <= len(data):
        name, length = struct.unpack_from("<4sI", data, at)
        yield name, at + 8, at + 8 + length
        at += 8 + length + length % 2


def _webp(data: bytes) -> Header:
    if data[12:16] == b"VP8 ":
        width, height = struct.unpack_from("<HH", data, 26)
        return Header("WebP", height & 0x3FFF, width & 0x3FFF)
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return Header("WebP", (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1)
    width, height = (int.from_bytes(side, "little") + 1 for side in struct.unpack_from("3s3s", data, 24))
    exif = next((data[start:end] for name, start, end in _riff_chunks(data) if name == b"EXIF"), b"")
    return Header("WebP", height, width, exif_orientation(exif))


def _tiff(data: bytes) -> Header:
    tags = tiff_tags(data)
    bits = tags[BITS].value if BITS in tags and tags[BITS].value < 8 else None
    return Header("TIFF", tags[HEIGHT].value, tags[WIDTH].value, exif_orientation(data), bits=bits)


def _bmp(data: bytes) -> Header:
    os2 = data[14] == 12
    width, height = struct.unpack_from("<HH" if os2 else "<ii", data, 18)
    return Header("BMP", abs(height), abs(width), rare=os2)


def _gif(data: bytes) -> Header:
    width, height = struct.unpack_from("<HH", data, 6)
    return Header("GIF", height, width)


def _pnm(data: bytes) -> Header:
    numbers, at = [], 2
    for _ in range(2 if data[1] in b"14" else 3):
        if (found := _PNM_NUMBER.match(data, at)) is None:
            raise ValueError
        numbers.append(int(found[1]))
        at = found.end()
    # OpenCV itself scales the text variants, if they have 8 bits or fewer.
    unscaled = len(numbers) == 3 and (data[1] in b"56" or numbers[2] > 255)
    return Header("PNM", numbers[1], numbers[0], white=numbers[2] if unscaled else None)


def _jpeg_2000(data: bytes) -> Header:
    start = data.index(b"\xff\x4f\xff\x51")
    right, bottom, left, top, count = struct.unpack_from(">4I16xH", data, start + 8)
    depths = {(depth & 0x7F) + 1 for depth in data[start + 42 : start + 42 + 3 * count : 3]}
    if len(depths) > 1:
        raise DataError(
            f"the JPEG 2000 image's channels differ in depth: {sorted(depths)} bits. Convert it to PNG.",
            "unusual layout",
        )
    return Header("JPEG 2000", bottom - top, right - left, bits=depths.pop(), rare=b"pclr" in data[:start])


def _avif(data: bytes) -> Header:
    sizes = [struct.unpack_from(">II", data, found.end()) for found in re.finditer(rb"\0\0\0\x14ispe\0{4}", data)]
    width, height = max(sizes, key=lambda size: size[0] * size[1])  # The others are tiles and thumbnails.
    # The container's own turn (counter-clockwise quarters) and mirror take the place of the EXIF code.
    turn, mirror = (re.search(rb"\0\0\0\x09%s(.)" % name, data, re.DOTALL) for name in (b"irot", b"imir"))
    codes = (1, 8, 3, 6) if mirror is None else (2, 7, 4, 5) if mirror[1][0] & 1 else (4, 5, 2, 7)
    flags = re.findall(rb"\0\0\0.av1C\x81.(.)", data, re.DOTALL)
    bits = max((8 if not flag[0] & 0x40 else 12 if flag[0] & 0x20 else 10 for flag in flags), default=None)
    return Header("AVIF", height, width, codes[turn[1][0] & 3 if turn else 0], bits=bits)


_READERS = [
    (re.compile(signature, re.DOTALL), reader)
    for signature, reader in (
        (rb"\x89PNG\r\n\x1a\n", _png),
        (rb"RIFF....WEBP", _webp),
        (rb"II[*+]\0|MM\0[*+]", _tiff),
        (rb"BM", _bmp),
        (rb"GIF8[79]a", _gif),
        (rb"P[1-6]\s", _pnm),
        (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", _jpeg_2000),
        (rb"....ftyp(?:....){0,8}avi[fs]", _avif),
    )
]
