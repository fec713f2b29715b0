"""Megatron's .idx: a header, each sequence's length (int32) and offset in the .bin (int64), and the documents."""

import struct
from typing import Any, BinaryIO

import numpy as np

from ...engine import Array, Indices
from ...errors import DataError
from ...storage.ranges import RangeFile

_MAGIC = b"MMIDIDX\0\0"
#: The magic, the version, the dtype's code, the number of sequences and that of the documents' borders.
_HEADER = struct.Struct("<9sQBQQ")
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
#: A search reads this many entries at a time.
_PAGE = 512


class Index:
    """It stays on disk, since a large corpus has a billion documents."""

    def __init__(self, file: RangeFile, data: RangeFile) -> None:
        header = file.read(0, min(file.size, _HEADER.size)).ljust(_HEADER.size, b"\0")
        magic, version, code, self._sequences, self._borders = _HEADER.unpack(header)
        if (magic, version) != (_MAGIC, 1) or code not in DTYPES:
            raise DataError(f"{file.name} is no Megatron index of token ids. If it is another kind of file, move it.")
        self.file, self.dtype, self._size = file, np.dtype(DTYPES[code]), data.size
        self._offsets = _HEADER.size + 4 * self._sequences
        self._documents = self._offsets + 8 * self._sequences
        if file.size < self._documents + 8 * self._borders:
            raise DataError(f"{file.name} is cut short. Copy it again.", "truncated file")
        end = 0
        if self._sequences:
            length = int(np.frombuffer(file.read(self._offsets - 4, 4), "<i4")[0])
            end = self._entry(self._offsets, self._sequences - 1) + length * self.dtype.itemsize
        if end != data.size:
            raise DataError(
                f"{data.name} has {data.size:,} bytes, but {file.name} describes {end:,}. Copy both again.",
                "truncated file",
            )

    def _entries(self, table: int, first: int, end: int) -> Array:
        return np.frombuffer(self.file.read(table + 8 * first, 8 * (end - first)), "<i8")

    def _entry(self, table: int, number: int) -> int:
        return int(self._entries(table, number, number + 1)[0])

    def _between(self, table: int, count: int, low: int, high: int) -> tuple[int, Array]:
        """Of a rising table, the entries from `low` up to `high`, after the first one's number."""
        first, end = 0, count
        while end - first > _PAGE:
            middle = (first + end) // 2
            first, end = (middle, end) if self._entry(table, middle) < low else (first, middle)
        found = self._entries(table, first, min(count, end + _PAGE))
        while first + len(found) < count and found[-1] < high:
            found = self._entries(table, first, min(count, first + 2 * len(found)))
        start, stop = np.searchsorted(found, [low, high]).tolist()
        return first + start, found[start:stop]

    def starts(self, first: int, length: int) -> Indices:
        """Where documents begin among that many tokens, counted from the first of them."""
        size = self.dtype.itemsize
        number, offsets = self._between(self._offsets, self._sequences, first * size, (first + length) * size)
        if self._borders != self._sequences + 1:  # A document has several sequences, such as sentences.
            offsets = offsets[self._between(self._documents, self._borders, number, number + len(offsets))[1] - number]
        return np.asarray(offsets // size - first)


def write_index(file: BinaryIO, lengths: Array, dtype: np.dtype[Any]) -> None:
    code = next(code for code, name in DTYPES.items() if np.dtype(name) == dtype)
    file.write(_HEADER.pack(_MAGIC, 1, code, len(lengths), len(lengths) + 1))
    file.write(lengths.astype("<i4").data)
    file.write(((np.cumsum(lengths, dtype=np.int64) - lengths) * dtype.itemsize).astype("<i8").data)
    file.write(np.arange(len(lengths) + 1, dtype="<i8").data)
