"""The unit that readers pass to each other: the columns of several rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .randomness import Indices, Keys

Sample = dict[str, Any]
Array = NDArray[Any]
#: One value per row: stacked in an array where they share a shape, or else in a list.
Column = Array | list[Any]


class Absent(Enum):
    """Fills the place of a field that only some rows of a chunk have."""

    FIELD = 0


_ABSENT = Absent.FIELD  # Looking a member up costs as much as the rest of a small sample.

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


@dataclass(slots=True)
class Chunk:
    """Rows of samples, of batches, or of tickets: the cheap stand-ins from which samples are loaded."""

    columns: dict[str, Column]
    #: Rising numbers that loading never changes. They match rows to tickets and serve as the cursor.
    positions: Indices
    #: What each row's random draws are hashed from.
    keys: Keys
    #: The file reader and index that each row came from; see `FileReader.origin_codes`.
    origins: Indices
    #: For rows that are batches: the `sources` of each one's samples.
    members: list[bytes] | None = None

    @classmethod
    def tickets(cls, positions: Indices) -> "Chunk":
        """The tickets that ask an indexed reader for its rows at these positions."""
        return cls({"index": positions}, positions, np.zeros(len(positions), np.uint64), positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each array in a pickle costs the caller more than its few numbers do, so the three go as one string."""
        positions, keys, origins = self.positions, self.keys, self.origins
        if not (positions.dtype == origins.dtype == _INT64 and keys.dtype == _UINT64):
            return Chunk, (self.columns, positions, keys, origins, self.members)
        columns = None if len(self.columns) == 1 and self.columns.get("index") is positions else self.columns
        return _unpickled, (columns, positions.tobytes() + keys.tobytes() + origins.tobytes(), self.members)

    @property
    def indices(self) -> Indices:
        return np.asarray(self.columns["index"])

    def with_columns(self, columns: dict[str, Column]) -> "Chunk":
        return Chunk(columns, self.positions, self.keys, self.origins, self.members)

    def with_positions(self, positions: Indices) -> "Chunk":
        return Chunk(self.columns, positions, self.keys, self.origins, self.members)

    def with_keys(self, keys: Keys) -> "Chunk":
        return Chunk(self.columns, self.positions, keys, self.origins, self.members)

    def sources(self) -> bytes:
        """The origins of all samples in these rows. As bytes they cost the calling process least."""
        return self.origins.tobytes() if self.members is None else b"".join(self.members)

    def with_members(self, members: list[bytes]) -> "Chunk":
        return Chunk(self.columns, self.positions, self.keys, self.origins, members)

    def with_samples(self, samples: Sequence[Sample]) -> "Chunk":
        return self.with_columns({name: [sample.get(name, _ABSENT) for sample in samples] for name in _names(samples)})

    def updated(self, columns: dict[str, Column]) -> "Chunk":
        return self.with_columns({**self.columns, **columns})

    def sample(self, row: int) -> Sample:
        sample = {}
        for name, column in self.columns.items():
            if (value := column[row]) is not _ABSENT:
                sample[name] = value
        return sample

    def samples(self) -> Iterator[Sample]:
        return map(self.sample, range(len(self)))

    def take(self, rows: slice | Sequence[int] | Array) -> "Chunk":
        """Select rows by a slice (without copying), by their numbers or by a boolean mask."""
        columns: dict[str, Column]
        if isinstance(rows, slice):
            members = self.members and self.members[rows]
            columns = {name: column[rows] for name, column in self.columns.items()}
        else:
            rows = np.asarray(rows)
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
            members = self.members and [self.members[row] for row in rows.tolist()]
            columns = {
                name: column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows.tolist()]
                for name, column in self.columns.items()
            }
        return Chunk(columns, self.positions[rows], self.keys[rows], self.origins[rows], members)

    def in_order(self) -> "Chunk":
        return self.take(np.argsort(self.positions, kind="stable"))


def _unpickled(columns: dict[str, Column] | None, numbers: bytes, members: list[bytes] | None) -> Chunk:
    rows = np.ndarray((3, len(numbers) // 24), _INT64, bytearray(numbers))
    positions = rows[0]
    columns = {"index": positions} if columns is None else columns
    return Chunk(columns, positions, rows[1].view(_UINT64), rows[2], members)


def _names(rows: Iterable[dict[str, Any]]) -> list[str]:
    names: dict[str, Any] = {}
    for row in rows:
        names.update(row)
    return list(names)


def join(chunks: Sequence[Chunk], allocate: Callable[[tuple[int, ...], Any], Array] = np.empty) -> Chunk:
    """Put one or more chunks end to end."""
    chunks = [chunk for chunk in chunks if len(chunk)] or chunks[:1]
    if len(chunks) == 1:
        return chunks[0]
    columns = {
        name: _join_column([c.columns[name] if name in c.columns else [_ABSENT] * len(c) for c in chunks], allocate)
        for name in _names(chunk.columns for chunk in chunks)
    }
    return Chunk(
        columns,
        np.concatenate([chunk.positions for chunk in chunks]),
        np.concatenate([chunk.keys for chunk in chunks]),
        np.concatenate([chunk.origins for chunk in chunks]),
        [each for chunk in chunks for each in chunk.members or ()] if all(c.members for c in chunks) else None,
    )


def _join_column(parts: list[Column], allocate: Callable[[tuple[int, ...], Any], Array]) -> Column:
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) < len(parts) or len({(array.shape[1:], array.dtype) for array in arrays}) > 1:
        return [value for part in parts for value in part]
    if (whole := undivided(arrays)) is not None:
        return whole
    shape, dtype = (sum(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype
    plain = allocate is not np.empty and dtype.kind in "biufc" and dtype.isnative
    return np.concatenate(arrays, out=allocate(shape, dtype) if plain else None)


def undivided(arrays: list[Array]) -> Array | None:
    """One view of all the arrays, if they lie side by side in one buffer, as those from `Job.empty` do."""
    first = arrays[0]
    start = end = address(first)
    for array in arrays:
        if array.base is None or array.base is not first.base or not array.flags.c_contiguous or address(array) != end:
            return None
        end += array.nbytes
    owner = first.base
    if not isinstance(owner, np.ndarray) or not owner.flags.c_contiguous or first.dtype.hasobject:
        return None
    return np.ndarray((sum(map(len, arrays)), *first.shape[1:]), first.dtype, owner, start - address(owner))


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def recut(chunks: Iterable[Chunk], rows: int) -> Iterator[Chunk]:
    """The same rows in chunks of exactly `rows`, except for a shorter last one."""
    return (join(parts) for parts in in_parts(chunks, rows))


def in_parts(chunks: Iterable[Chunk], rows: int, multiples: bool = False) -> Iterator[list[Chunk]]:
    """As `recut`, but each chunk is still the slices that make it up. With `multiples`, one slice may be several."""
    parts: list[Chunk] = []
    missing = rows
    for chunk in chunks:
        start, size = 0, len(chunk)
        while start < size:
            count = min(missing, size - start)
            if multiples and count == rows:
                count = missing = (size - start) // rows * rows
            parts.append(chunk if count == size else chunk.take(slice(start, start + count)))
            start, missing = start + count, missing - count
            if not missing:
                yield parts
                parts, missing = [], rows
    if parts:
        yield parts


def numbered(chunks: Iterable[Chunk], start: int = 0) -> Iterator[Chunk]:
    """Give the rows the positions 0, 1, 2 ... and leave out those before `start`: resuming by replay."""
    count = 0
    for chunk in chunks:
        first, count = count, count + len(chunk)
        if count > max(first, start):
            yield chunk.with_positions(np.arange(first, count)).take(slice(max(0, start - first), None))
