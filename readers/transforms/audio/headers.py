"""What the first bytes of a sound or video file say. The decoders give half of a file that was cut, with no error."""

import os
import struct
from typing import BinaryIO

from ...errors import DataError

#: A program that writes to a pipe cannot go back to fill in a size, and leaves one of these.
_UNKNOWN_SIZES = (0xFFFFFFFF, 0x80000000, 0x7FFFFFFF)
#: PCM, ADPCM, floats, A-law, mu-law, IMA ADPCM, and the extensible header.
_PLAIN_WAV = (1, 2, 3, 6, 7, 0x11, 0xFFFE)
_LARGEST_OGG_PAGE = 65307
_MOST_CHUNKS = 100_000
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
#: By a frame's index: for MPEG-2, and for MPEG-1.
_MP3_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
)


def _at(file: BinaryIO, place: int, count: int) -> bytes:
    file.seek(place)
    return file.read(count)


def require_whole(file: BinaryIO) -> None:
    size, head = file.seek(0, os.SEEK_END), _at(file, 0, 12)
    if not size:
        raise DataError("the file is empty. Replace it, or remove the sample.", "empty file")
    stated = 0
    if head[8:] == b"WAVE":
        _, start, length = _wav(file)
        stated = start + length
    elif head[:4] == b"RIFF" and _is_known(length := int.from_bytes(head[4:8], "little")):
        stated = length
    elif head[:4] == b"\x1aE\xdf\xa3":
        stated = _matroska_end(_at(file, 0, 256))
    elif head[:4] == b"riff" and (length := int.from_bytes(_at(file, 16, 8), "little")) < 2**62:  # Wave64.
        stated = length
    elif _at(file, 0, 753)[::188] == b"GGGGG":  # MPEG-TS, whose packets have one size.
        stated = size + -size % 188
    elif head[:4] == b"OggS":
        stated = _ogg_end(file, size)
    elif head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        stated = _mp4_end(file, size)
    if stated > size:
        raise DataError(
            f"the file is cut short: it has {size:,} bytes, and its headers need {stated:,}. Copy it again.", "cut file"
        )


def is_plain(file: BinaryIO) -> bool:
    """Whether it is plain WAV, or FLAC of a stated length, which libsndfile reads right, and fastest."""
    head = _at(file, 0, 26)
    if head[8:12] == b"WAVE":
        coding, start, _ = _wav(file)
        return coding in _PLAIN_WAV and any(_at(file, start - 4, 4))
    return head[:4] == b"fLaC" and int.from_bytes(head[21:], "big") % 2**36 > 0


def mp3_states_length(file: BinaryIO) -> bool:
    """Without one of these marks in its first frame, an MP3's length is a guess from its first bit rate."""
    head = _at(file, 0, 10)
    tag = 10 + sum(byte << 7 * (3 - at) for at, byte in enumerate(head[6:])) if head[:3] == b"ID3" else 0
    first = _at(file, tag, 48)
    return any(mark in first for mark in (b"Xing", b"Info", b"VBRI"))


def mp3_frame_bytes(frame: bytes) -> int:
    """The least size that a Layer III frame's header states. 0: none."""
    if len(frame) < 4 or frame[0] != 0xFF or frame[1] & 0xE6 != 0xE2 or frame[2] & 0x0C == 0x0C:
        return 0
    version = frame[1] >> 3 & 3
    rate = (44100, 48000, 32000)[frame[2] >> 2 & 3] // {3: 1, 2: 2}.get(version, 4)
    return (144_000 if version == 3 else 72_000) * _MP3_KILOBITS[version == 3][frame[2] >> 4] // rate


def matroska_is_sound(file: BinaryIO) -> bool:
    """Whether its elements follow each other to the end. FFmpeg passes over a damaged stretch without an error."""
    back, place = file.tell(), 0
    end = _matroska_end(_at(file, 0, 256)) or file.seek(0, os.SEEK_END)
    while place < end:
        head = _at(file, place, 12).ljust(12, b"\0")
        if (name := 9 - head[0].bit_length()) > 4 or not head[name]:
            break
        width, size = _matroska_size(head[name:])
        place += name + width + (0 if head[:name] in (_SEGMENT, _CLUSTER) else size)
    file.seek(back)
    return place == end


def _is_known(size: int) -> bool:
    # SoX rounds its mark down to whole blocks, from 0x7FFFF000.
    return not any(0 <= mark - size < 0x2000 for mark in _UNKNOWN_SIZES)


def _wav(file: BinaryIO) -> tuple[int, int, int]:
    """The coding, where the samples start, and their bytes or 0."""
    place, coding, large = 12, 0, 0
    order = ">" if _at(file, 0, 4) == b"RIFX" else "<"
    for _ in range(_MOST_CHUNKS):
        if len(chunk := _at(file, place, 24)) < 8:
            break
        name, size, first, second = struct.unpack(f"{order}4sIH6xQ", chunk.ljust(24, b"\0"))
        if name == b"data":
            return coding, place + 8, size if _is_known(size) else large
        coding, large = first if name == b"fmt " else coding, second if name == b"ds64" else large
        place += 8 + size + size % 2
    return 0, 12, 0


def _matroska_end(head: bytes) -> int:
    if (place := head.find(_SEGMENT) + 4) < 4 or not any(head[place : place + 1]):
        return 0
    width, size = _matroska_size(head[place:])
    return place + width + size if size else 0


def _matroska_size(data: bytes) -> tuple[int, int]:
    """How many bytes the number takes, and its value. 0: unknown."""
    width = 9 - data[0].bit_length()
    unknown = 2 ** (7 * width) - 1
    return width, (int.from_bytes(data[:width], "big") & unknown) % unknown


def _ogg_end(file: BinaryIO, size: int) -> int:
    """Where the last page ends. Many whole files lack the mark for the end of the stream."""
    start = max(0, size - _LARGEST_OGG_PAGE)
    tail = _at(file, start, _LARGEST_OGG_PAGE)
    if (page := tail.rfind(b"OggS\0")) < 0:
        return 0
    segments = sum(tail[page + 26 : page + 27])
    return start + page + 27 + segments + sum(tail[page + 27 : page + 27 + segments])


def _mp4_end(file: BinaryIO, size: int) -> int:
    place = 0
    for _ in range(_MOST_CHUNKS):
        length, name, large = struct.unpack(">I4sQ", _at(file, place, 16).ljust(16, b"\0"))
        length = large if length == 1 else length
        if length < 8:
            break
        place += length
        if place >= size:  # Phones append data of their own, which are no boxes.
            return place if name in (b"mdat", b"moov", b"moof") else 0
    return 0
