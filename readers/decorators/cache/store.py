"""One file that all workers fill and read: in memory, or on disk.

Format version 1, little-endian:

    header   64 bytes: "feedline cache 1\\n" and the store's name, padded with zeros
    table    an int64 for each slot: where its entry begins, or 0
    entries  each at a multiple of 64: slot (int64), check (uint32), CRC-32C of all after these 32 bytes (uint32),
             length of the pair, length of the whole (both uint64); then what entry.py describes

An entry is written before the table points to it, and is never changed, so a writer that is killed leaves only
unused bytes. The one lock is the kernel's, which ends with its holder.
"""

import contextlib
import errno
import mmap
import os
import secrets
import struct
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from ...engine.chunk import Array, Sample
from ...engine.randomness import Indices
from ...errors import ConfigError, DataError
from ...workers.memory import anonymous_file
from .entry import Codec, padding

VERSION = 1
_HEADER_BYTES = 64
_ENTRY = struct.Struct("<qIIQQ")
_POINTER = struct.Struct("<q")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)
#: File locks do not keep threads apart. One per process id, since a fork may copy a lock that is held.
_thread_locks: dict[int, threading.Lock] = {}


class Store:
    """Samples in numbered slots. With a `folder`, they are kept there under `name`."""

    def __init__(self, slots: int, limit: int, folder: str | None = None, name: str = "") -> None:
        self.slots, self.limit, self.durable = slots, limit, folder is not None
        self._first_entry = _HEADER_BYTES + 8 * slots + padding(8 * slots)
        self._header = f"feedline cache {VERSION}\n{name or secrets.token_hex(16)}".encode().ljust(_HEADER_BYTES, b"\0")
        self._codec = Codec(may_pickle=not self.durable)
        if folder is None:
            self._create_in_memory()
        else:
            self.path = os.path.join(folder, f"{name}.v{VERSION}.cache")
            self._open_on_disk()

    # Opening, here and in workers that are not forked

    def _create_in_memory(self) -> None:
        if os.path.isdir("/proc/self/fd"):
            descriptor = anonymous_file()
            self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:  # Other processes can only open it by a name.
            descriptor, self.path = tempfile.mkstemp(prefix="feedline-cache-")
            weakref.finalize(self, _remove, self.path, os.getpid())
        self._adopt(descriptor)

    def _open_on_disk(self) -> None:
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self._adopt(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666))
        except OSError as error:
            raise ConfigError(f"cache cannot write {self.path} ({error.strerror}). Choose another path.") from None

    def _adopt(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        with self._locked():
            status = os.fstat(descriptor)
            if status.st_size < self._first_entry:
                os.pwrite(descriptor, self._header, 0)
                os.ftruncate(descriptor, self._first_entry)
        if os.pread(descriptor, _HEADER_BYTES, 0) != self._header:
            raise DataError(f"{self.path} is no cache of this reader, or it is damaged. Delete it.")
        self._file_id = status.st_dev, status.st_ino
        self._map()

    def _map(self) -> None:
        """Map the file at its present size. An earlier mapping lives as long as there are views of it."""
        self._memory: Array = np.frombuffer(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
        self._bytes = self._memory.data
        self._table: Array = np.ndarray(self.slots, "<i8", self._memory, _HEADER_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_memory", "_bytes", "_table")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.durable:
            self._open_on_disk()
        elif (descriptor := self._reopened()) is not None:
            self._adopt(descriptor)
        else:  # A worker on another machine keeps a cache of its own.
            self._create_in_memory()

    def _reopened(self) -> int | None:
        with contextlib.suppress(OSError):
            status = os.stat(self.path)
            if (status.st_dev, status.st_ino) == self._file_id:
                descriptor = os.open(self.path, os.O_RDWR)
                if os.pread(descriptor, _HEADER_BYTES, 0) == self._header:
                    return descriptor
                os.close(descriptor)
        return None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        import fcntl

        with _thread_locks.setdefault(os.getpid(), threading.Lock()):
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    # Reading and writing

    def get(self, slots: Indices, checks: Sequence[int]) -> list[Sample | None]:
        """The sample in each slot, if it was stored with the same check. Its arrays are read-only views."""
        return list(map(self._read, self._table[slots].tolist(), slots.tolist(), checks))

    def _read(self, start: int, slot: int, check: int) -> Sample | None:
        body = start + _ENTRY.size
        if start < self._first_entry or (body > len(self._memory) and not self._grown_to(body)):
            return None
        own_slot, own_check, crc, pair_bytes, size = _ENTRY.unpack_from(self._bytes, start)
        end, pair_end = start + size, body + pair_bytes
        if own_slot != slot or own_check != check or (end > len(self._memory) and not self._grown_to(end)):
            return None
        # After a power cut, the table may have reached the disk without the entry.
        if self.durable and google_crc32c.value(self._memory[body:end]) != crc:
            return None
        try:
            return self._codec.decode(self._bytes[body:pair_end], self._memory, pair_end + padding(pair_end))
        except (ValueError, TypeError):  # As with any damage: the sample is made again, and takes over the slot.
            return None

    def _grown_to(self, size: int) -> bool:
        if os.fstat(self._descriptor).st_size >= size:
            self._map()
        return len(self._memory) >= size

    def put(self, slot: int, check: int, sample: Sample) -> bool:
        """Store a sample. False: there is no room."""
        if self._read(int(self._table[slot]), slot, check) is not None:
            return True
        pair, arrays = self._codec.encode(sample)
        parts: list[Any] = [pair + bytes(padding(_ENTRY.size + len(pair))), *arrays]
        size, crc = _ENTRY.size + sum(map(len, parts)), 0
        try:
            with self._locked():
                start = os.fstat(self._descriptor).st_size
                start += padding(start)
                if start + size - self._first_entry > self.limit:
                    return False
                os.ftruncate(self._descriptor, start + size)
            for part in parts if self.durable else ():
                crc = google_crc32c.extend(crc, part)
            # Unlike a store to a mapping, which would end in SIGBUS, a write reports a full disk.
            if os.pwritev(self._descriptor, [_ENTRY.pack(slot, check, crc, len(pair), size), *parts], start) < size:
                return False
            os.pwrite(self._descriptor, _POINTER.pack(start), _HEADER_BYTES + 8 * slot)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            return False
        return True


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.unlink(path)
