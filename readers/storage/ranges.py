"""A large file whose records are read by offset, from any process or thread."""

import io
import mmap
import os
import weakref
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, BinaryIO, TypeVar

import numpy as np

from ..engine import Indices
from ..errors import require
from ..host.system import open_descriptor, read_at
from ..kernels.files import slices
from . import archives, remote
from .changes import Original, changed, still_there
from .concurrency import together
from .locations import LONGEST_POINTER, WorkingFolder, is_url, refuse_pointer, shown, size_and_version

T = TypeVar("T")

#: Files beyond this many are opened for each read, so that a thousand shards do not use up the descriptors.
_MOST_OPEN = 48
#: Many small ranges are copied from a memory map, which takes a quarter of the time of a system call for each.
_FEWEST_MAPPED, _LARGEST_MAPPED = 8, 1 << 14
_LARGEST_GAP = 1 << 16
_BUFFER_BYTES = 1 << 15
_SHORTEST_POINTER = 100
#: A pass through a remote file holds some tens of MB.
_MOST_SCANNED = 16


class RangeFile:
    """One version of a file: once that has changed, reading raises.

    With `unpacks`, the caller recognises compressed content, so a server may send the file compressed.
    """

    def __init__(self, path: str, name: str | None = None, unpacks: bool = False) -> None:
        self.name, self.remote = name or shown(path), is_url(path)
        self._start, self._given = WorkingFolder(), path
        zipped = None if self.remote else archives.inside(path)
        require(
            self.remote or (zipped[0].row_of(zipped[1]) is not None if zipped else os.path.isfile(path)),
            f"{path} is not a regular file. Name the files, as in {os.path.join(path, '*')}.",
        )
        self.size, self.version = remote.size_and_version(path, unpacks) if self.remote else size_and_version(path)
        self._handle: _Handle | None = None
        self._member = zipped and archives.Member(*zipped)
        #: None unless it is a local file of its own.
        self.original = None if self.remote or zipped else Original(self, path)
        if _SHORTEST_POINTER <= self.size <= LONGEST_POINTER:
            refuse_pointer(path, self.read(0, self.size))
            self.close()

    @property
    def path(self) -> str:
        """It stays valid after `chdir`."""
        return self._start.locate(self._given)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def close(self) -> None:
        self._handle = None

    def open(self) -> BinaryIO:
        """A seekable file with a position of its own."""
        if self._member:
            return io.BufferedReader(ExactReads(self), _BUFFER_BYTES)
        if self.original is None:
            return remote.open_version(self.path, self.version)
        with still_there(self.name):
            return io.BufferedReader(_CheckedFile(self.original), _BUFFER_BYTES)

    def read(self, start: int, length: int) -> bytes:
        """Exactly these bytes."""
        if self.original is None:
            return self._read(None, start, length)
        handle = self._opened()
        data = self._read(handle, start, length)
        self.original.check(handle.descriptor)
        return data

    def _read(self, handle: "_Handle | None", start: int, length: int) -> bytes:
        if handle:
            data = read_at(handle.descriptor, length, start)
        elif self._member:
            data = self._member.read(start, length)
        else:
            data = remote.read_range(self.path, start, length, self.version)
        if len(data) == length:
            return data
        if not data:
            raise changed(self.name)
        return data + self._read(handle, start + len(data), length - len(data))

    def gather(self, starts: Indices, lengths: Indices, mapped: bool = True) -> list[bytes]:
        if self._member:
            return list(map(self.read, starts.tolist(), lengths.tolist()))
        if self.original is None:
            return _gather_remote([self], np.zeros(len(starts), np.int64), starts, lengths)
        handle, view = self._opened(), None
        if mapped and len(starts) >= _FEWEST_MAPPED and lengths.max() <= _LARGEST_MAPPED:
            self.original.check(handle.descriptor)  # Touching a page that the file has lost would kill the process.
            view = handle.view
        if view is None:
            parts = [self._read(handle, *span) for span in zip(starts.tolist(), lengths.tolist(), strict=True)]
        else:
            parts = slices(view, starts, lengths)
        self.original.check(handle.descriptor)
        return parts

    def new_map(self) -> mmap.mmap | None:
        """All of this version, if it can be mapped. Its pages are given back with the map."""
        if self.original is None or not self.size:
            return None
        handle = self._opened()
        self.original.check(handle.descriptor)
        return _mapped(handle.descriptor)

    def _opened(self) -> "_Handle":
        if (handle := self._handle) is None:
            with still_there(self.name):
                handle = _Handle(self.path)
            if len(_kept) < _MOST_OPEN:
                _kept.add(handle)
                self._handle = handle
        return handle


def open_all(paths: Sequence[str], unpacks: bool = False) -> list[RangeFile]:
    """Remote ones are opened together."""
    return together(lambda path: RangeFile(path, unpacks=unpacks), paths, paths)


def for_each(files: Sequence[RangeFile], work: Callable[[int], T]) -> list[T]:
    """`work` for each file's number. Remote files are worked on together."""
    return together(work, range(len(files)), [file.path for file in files if file.remote], _MOST_SCANNED)


def gather_from(files: Sequence[RangeFile], which: Indices, starts: Indices, lengths: Indices) -> list[bytes]:
    """Ranges of several files, in the order given."""
    if len(files) == 1:
        return files[0].gather(starts, lengths)
    order, parts = np.argsort(which, kind="stable"), [b""] * len(which)
    remote_rows: list[int] = []
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(which[order]))):
        file = files[which[rows[0]]]
        if file.remote:
            remote_rows += rows.tolist()
            continue
        for row, part in zip(rows.tolist(), file.gather(starts[rows], lengths[rows]), strict=True):
            parts[row] = part
    if remote_rows:
        fetched = _gather_remote(files, which[remote_rows], starts[remote_rows], lengths[remote_rows])
        for row, part in zip(remote_rows, fetched, strict=True):
            parts[row] = part
    return parts


def _gather_remote(files: Sequence[RangeFile], which: Indices, starts: Indices, lengths: Indices) -> list[bytes]:
    """One request for each run of neighbours, and all of them together."""
    order, ends, parts = np.lexsort((starts, which)), starts + lengths, [b""] * len(starts)
    apart = (starts[order[1:]] - ends[order[:-1]] > _LARGEST_GAP) | (np.diff(which[order]) != 0)
    runs, ranges = np.split(order, 1 + np.flatnonzero(apart)) if len(order) else [], []
    for run in runs:
        file = files[which[run[0]]]
        ranges.append(remote.Range(file.path, file.version, int(starts[run[0]]), int(ends[run].max())))
    for run, wanted, data in zip(runs, ranges, remote.read_ranges(ranges), strict=True):
        first = wanted.start
        if len(data) != wanted.end - first:
            raise changed(files[which[run[0]]].name)
        for row in run.tolist():
            parts[row] = data[starts[row] - first : ends[row] - first]
    return parts


def sampled_digest(files: Sequence[RangeFile]) -> str:
    """A fingerprint of all the sizes, and of both ends of a few files."""
    digest = zlib.crc32(repr([file.size for file in files]).encode())
    chosen = files[:: 1 + len(files) // 8]

    def ends(which: int) -> bytes:
        file = chosen[which]
        length = min(file.size, 1 << 15)
        data = file.read(0, length) + file.read(file.size - length, length) if length else b""
        file.close()
        return data

    for data in for_each(chosen, ends):
        digest = zlib.crc32(data, digest)
    return f"{digest:08x}"


class ExactReads(io.RawIOBase):
    """A file that reads nothing ahead, so that columns that are not wanted are not downloaded."""

    def __init__(self, file: RangeFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._file.size - self._position
        size = left if size < 0 else min(size, left)
        data = self._file.read(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _CheckedFile(io.FileIO):
    def __init__(self, original: Original) -> None:
        super().__init__(original.path)
        self._original = original

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer)
        self._original.check(self.fileno())
        return count

    def readall(self) -> bytes:
        data = super().readall()
        self._original.check(self.fileno())
        return data


class _Handle:
    """It has no file position, so a fork may share it. It closes when its last user lets go."""

    def __init__(self, path: str) -> None:
        self.descriptor = open_descriptor(path)
        weakref.finalize(self, os.close, self.descriptor)

    @cached_property
    def view(self) -> mmap.mmap | None:
        return _mapped(self.descriptor)


def _mapped(descriptor: int) -> mmap.mmap | None:
    try:
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    except OSError:  # Some network file systems cannot map.
        return None


_kept: "weakref.WeakSet[_Handle]" = weakref.WeakSet()
