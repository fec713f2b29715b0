"""Noticing that a local file is no longer the one that a reader was built from.

Its size, times and inode tell that something happened, but not what: `touch`, `chmod` and a copy on another host are
harmless, and `cp` over it is not. Checksums of its content, taken beforehand, tell them apart.
"""

import os
import platform
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from ..errors import warn_once
from ..host.system import read_at
from .locations import WorkingFolder
from .offsets import Versioned, cached_offsets
from .urls import ChangedError

#: A larger file is compared in `_SAMPLES` evenly spread parts.
_LARGEST_COMPARED_WHOLE = 2 << 20
_SAMPLES, _SAMPLE_BYTES = 64, 8 << 10
#: Reading so little is no slower than reading its checksum from the cache.
_LARGEST_UNCACHED = 64 << 10


def changed(name: str) -> ChangedError:
    return ChangedError(name, "was replaced or overwritten, or has changed size, since the reader was built")


@contextmanager
def still_there(name: str) -> Iterator[None]:
    """Around the opening of a file that was there when the reader was built."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise ChangedError(name, f"is gone, or can no longer be read ({error.strerror})") from None


class Original:
    """What a file was like when this was made."""

    def __init__(self, file: Versioned, path: str) -> None:
        self.name, self._host = file.name, platform.node()
        self._start, self._given = WorkingFolder(), path
        self._status = os.stat(self.path)
        self._accepted = _stamp(self._status)
        size = self._status.st_size
        spans = [(0, size)]
        if size > _LARGEST_COMPARED_WHOLE:
            spans = [(n * (size - _SAMPLE_BYTES) // (_SAMPLES - 1), _SAMPLE_BYTES) for n in range(_SAMPLES)]
        #: Rows of (start, length, CRC).
        self._samples = (
            np.array(list(self._sampled(spans)))
            if size <= _LARGEST_UNCACHED
            else cached_offsets(file, "samples", 3, lambda: self._sampled(spans))
        )

    @property
    def path(self) -> str:
        return self._start.locate(self._given)

    def also_compare(self, starts: Iterable[int]) -> None:
        """For a format whose files are mostly padding, which evenly spread parts would hit."""
        self._samples = np.array([*self._samples, *self._sampled((start, _SAMPLE_BYTES) for start in starts)])

    def _sampled(
        self, spans: Iterable[tuple[int, int]], descriptor: int | None = None
    ) -> Iterator[tuple[int, int, int]]:
        with open(self.path if descriptor is None else os.dup(descriptor), "rb", buffering=0) as file:
            for start, length in spans:
                yield start, length, zlib.crc32(read_at(file.fileno(), length, start))

    def check(self, descriptor: int | None = None) -> os.stat_result:
        """Call it after a read: a writer changes the file's times before its bytes."""
        try:
            now = os.stat(self.path) if descriptor is None else os.fstat(descriptor)
        except OSError:
            with still_there(self.name):
                raise
        if _stamp(now) != self._accepted:
            self._compare(now, descriptor)
            self._accepted = _stamp(now)
        return now

    def _compare(self, now: os.stat_result, descriptor: int | None) -> None:
        old = self._status
        modified = now.st_mtime_ns != old.st_mtime_ns and platform.node() == self._host
        if now.st_size != old.st_size or (modified and now.st_ino != old.st_ino):
            raise changed(self.name)
        if not np.array_equal(list(self._sampled(self._samples[:, :2].tolist(), descriptor)), self._samples):
            raise changed(self.name)
        if modified and now.st_size > _LARGEST_COMPARED_WHOLE:
            warn_once(
                ("touched", self.path, old.st_mtime_ns),
                f"{self.name} has a new modification time. The parts that were compared are the same, so reading "
                "goes on. If it was written to, and not just touched, build the reader anew.",
            )


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
