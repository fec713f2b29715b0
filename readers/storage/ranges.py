"""A large file whose records are read by offset, from any process or thread."""

import mmap
import os
import platform
import weakref
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..engine.randomness import Indices
from ..errors import DataError, require
from .locations import is_url, read_range, shown, size_and_version

#: Files beyond this many are opened for each read, so that a thousand shards do not use up the descriptors.
_MOST_OPEN = 48
#: Many small ranges are copied from a memory map, which takes a quarter of the time of a system call for each.
_FEWEST_MAPPED, _LARGEST_MAPPED = 8, 1 << 14
_LARGEST_GAP = 1 << 16


class RangeFile:
    def __init__(self, path: str) -> None:
        self.path, self.name, self.remote = path, shown(path), is_url(path)
        require(
            self.remote or os.path.isfile(path),
            f"{path} is not a regular file. Name the files, as in {os.path.join(path, '*')}.",
        )
        self.size, self.version = size_and_version(path)
        self._handle: _Handle | None = None
        self._host, self._status = platform.node(), None if self.remote else os.stat(path)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def close(self) -> None:
        self._handle = None

    def read(self, start: int, length: int) -> bytes:
        """Exactly these bytes."""
        handle = None if self.remote else self._opened()
        data = (
            os.pread(handle.descriptor, length, start) if handle else read_range(self.path, start, length, self.version)
        )
        if len(data) == length:
            return data
        if not data:
            raise self._changed()
        return data + self.read(start + len(data), length - len(data))

    def gather(self, starts: Indices, lengths: Indices) -> list[bytes]:
        if self.remote:
            return self._gather_merged(starts, lengths)
        if len(starts) >= _FEWEST_MAPPED and lengths.max() <= _LARGEST_MAPPED:
            handle = self._opened()
            # Touching a page that the file has lost would kill the process, where `read` raises an error.
            if os.fstat(handle.descriptor).st_size == self.size and (view := handle.view) is not None:
                return [view[a:b] for a, b in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)]
        return list(map(self.read, starts.tolist(), lengths.tolist()))

    def _gather_merged(self, starts: Indices, lengths: Indices) -> list[bytes]:
        """One request for each run of neighbours."""
        order, ends, parts = np.argsort(starts), starts + lengths, [b""] * len(starts)
        for run in np.split(order, 1 + np.flatnonzero(starts[order[1:]] - ends[order[:-1]] > _LARGEST_GAP)):
            first = int(starts[run[0]])
            data = self.read(first, int(ends[run].max()) - first)
            for row in run.tolist():
                parts[row] = data[starts[row] - first : ends[row] - first]
        return parts

    def _opened(self) -> "_Handle":
        if (handle := self._handle) is None:
            handle = _Handle(self.path)
            self.check_unchanged(os.fstat(handle.descriptor))
            if len(_kept) < _MOST_OPEN:
                _kept.add(handle)
                self._handle = handle
        return handle

    def check_unchanged(self, now: os.stat_result) -> None:
        """`touch` changes a file's time, some mounts its inode, and another host may have a copy. All are fine."""
        old = self._status
        replaced = old and now.st_ino != old.st_ino and now.st_mtime_ns != old.st_mtime_ns
        if now.st_size != self.size or (replaced and platform.node() == self._host):
            raise self._changed()

    def _changed(self) -> DataError:
        return DataError(
            f"{self.name} was replaced or has changed size since the reader was built. Build it anew.", "changed file"
        )


def gather_from(files: Sequence[RangeFile], which: Indices, starts: Indices, lengths: Indices) -> list[bytes]:
    """Ranges of several files, in the order given."""
    if len(files) == 1:
        return files[0].gather(starts, lengths)
    order, parts = np.argsort(which, kind="stable"), [b""] * len(which)
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(which[order]))):
        for row, part in zip(rows.tolist(), files[which[rows[0]]].gather(starts[rows], lengths[rows]), strict=True):
            parts[row] = part
    return parts


def sampled_digest(files: Sequence[RangeFile]) -> str:
    """A fingerprint of all the sizes, and of both ends of a few files."""
    digest = zlib.crc32(repr([file.size for file in files]).encode())
    for file in files[:: 1 + len(files) // 8]:
        if length := min(file.size, 1 << 15):
            digest = zlib.crc32(file.read(0, length) + file.read(file.size - length, length), digest)
            file.close()
    return f"{digest:08x}"


class _Handle:
    """It has no file position, so a fork may share it. It closes when its last user lets go."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)

    @cached_property
    def view(self) -> mmap.mmap | None:
        try:
            return mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
        except OSError:  # Some network file systems cannot map.
            return None


_kept: "weakref.WeakSet[_Handle]" = weakref.WeakSet()
