"""A record in a file: u64 length, the masked CRC-32C of that, the data, and the masked CRC-32C of the data."""

import re
import struct
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ...engine import Indices
from ...errors import DataError
from ...host.imports import optional
from ...storage.scanning import BAD_HEADER, CUT, DAMAGE, Cursor, Found

HEAD, TAIL = 12, 4
#: Where a header may start: a length below 4 GiB, and a CRC that is not zero.
_LIKELY_HEADER = re.compile(rb"(?=(.{4}\0{4}(?!\0{4}).{4}))", re.DOTALL)


@cache
def _crc() -> Callable[[bytes], int]:
    return optional("google_crc32c", "TFRecord", "google-crc32c").value  # type: ignore[no-any-return]


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _checksum(data: bytes) -> bytes:
    return struct.pack("<I", _masked(_crc()(data)))


@lru_cache(maxsize=4096)
def _header(length: int) -> bytes:
    return (packed := struct.pack("<Q", length)) + _checksum(packed)


def length_in(header: bytes) -> int | None:
    """The length that a header gives, if its CRC is right."""
    length = int.from_bytes(header[:8], "little")
    return length if header == _header(length) else None


def framed(data: bytes) -> bytes:
    return b"".join((_header(len(data)), data, _checksum(data)))


def unframed(record: bytes) -> bytes:
    data = record[HEAD:-TAIL]
    if record[:HEAD] != _header(len(data)):
        raise DataError(f"{DAMAGE[BAD_HEADER]}. Copy the file again, or set on_error.", "damaged record")
    if record[-TAIL:] != _checksum(data):
        raise DataError("the data fails its CRC. Copy the file again, or set on_error.", "damaged record")
    return data


def unframed_together(records: list[bytes]) -> tuple[bytes, Indices, Indices] | None:
    """The records joined, and where the data of each starts and ends. None unless all their CRCs are right."""
    joined = b"".join(records)
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    ends = np.cumsum(sizes) - TAIL
    lengths = sizes - (HEAD + TAIL)
    starts = ends - lengths
    words = np.ndarray(len(joined) - 3, "<u4", joined, strides=(1,))
    data_crcs = np.fromiter(map(_crc(), [record[HEAD:-TAIL] for record in records]), np.int64, len(records))
    low, high = _length_crcs()
    length_crcs = low[lengths & 0xFFFF] ^ high[lengths >> 16]
    expected = np.array([lengths, lengths >> 32, _masked(length_crcs), _masked(data_crcs)])
    found = words[np.array([starts - 12, starts - 8, starts - 4, ends])]
    return (joined, starts, ends) if (found == expected).all() else None


@cache
def _length_crcs() -> tuple[Indices, Indices]:
    """A CRC is linear in its input, so that of a length is the XOR of an entry for each of its 16-bit halves."""
    zero = _crc()(bytes(8))
    low, high = np.array([zero]), np.array([0])
    for bit in range(16):
        low = np.concatenate([low, low ^ _crc()(struct.pack("<Q", 1 << bit)) ^ zero])
        high = np.concatenate([high, high ^ _crc()(struct.pack("<Q", 1 << bit + 16)) ^ zero])
    return low, high


def scan(cursor: Cursor) -> Iterator[Found]:
    while header := cursor.read(HEAD):
        offset = cursor.offset - len(header)
        if (length := length_in(header)) is None:
            yield Found(offset, CUT if len(header) < HEAD else BAD_HEADER)
            _find_header(cursor, header[1:])
        elif (rest := cursor.body(length + TAIL, HEAD)) is None:
            yield Found(offset, CUT)
            return
        else:
            yield Found(offset, HEAD + length + TAIL, header + rest)


def _find_header(cursor: Cursor, window: bytes) -> None:
    while block := cursor.read(1 << 13):
        window = window[1 - HEAD :] + block
        for match in _LIKELY_HEADER.finditer(window):
            if length_in(match[1]) is not None:
                cursor.unread(window[match.start() :])
                return
