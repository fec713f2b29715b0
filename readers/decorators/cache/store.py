"""One file that all workers fill and read: in memory, or on disk.

Format version 1, little-endian:

    header   64 bytes: "feedline cache 1\\n" and the store's name, padded with zeros
    table    an int64 for each slot: where its entry begins, or 0
    entries  each at a multiple of 64: slot (int64), check (uint32), CRC-32C of all after these 32 bytes (uint32),
             length of the pair, length of the whole (both uint64); then what entry.py describes

An entry is written before the table points to it, and is never changed, so a writer that is killed leaves only
unused bytes. The one lock is the kernel's, which ends with its holder.

Only a store in memory is mapped. Reading a mapped file that someone has cut short, or a hole in one on a full tmpfs,
ends the process with SIGBUS.
"""

import contextlib
import errno
import mmap
import os
import secrets
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from ...engine import Array, Indices, Sample
from ...errors import ConfigError, DataError
from ...host.system import locked, open_descriptor, read_at, scratch_file, write_at
from .entry import Codec, padding

VERSION = 1
_HEADER_BYTES = 64
_ENTRY = struct.Struct("<qIIQQ")
_POINTER = struct.Struct("<q")
#: A damaged entry may claim any place and size.
_LARGEST_FILE, _READ_UNCHECKED = 1 << 60, 16 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)
#: File locks do not keep threads apart. One per process id, since a fork may copy a lock that is held.
_thread_locks: dict[int, threading.Lock] = {}


class Store:
    """Samples in numbered slots. With a `folder`, they are kept there under `name`."""

    def __init__(self, slots: int, limit: int, folder: str | None = None, name: str = "", shared: bool = False) -> None:
        self._rights = 0o666 if shared else 0o600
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
        descriptor, self.path = scratch_file(self)
        self._adopt(descriptor)

    def _open_on_disk(self) -> None:
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self._adopt(open_descriptor(self.path, True, self._rights))
        except OSError as error:
            raise ConfigError(f"cache cannot write {self.path} ({error.strerror}). Choose another path.") from None

    def _adopt(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        with self._locked(), _unless_full():
            self._begin()
        if not self._header.startswith(read_at(descriptor, _HEADER_BYTES, 0)):
            raise DataError(f"{self.path} is no cache of this reader, or it is damaged. Delete it.")
        status = os.fstat(descriptor)
        self._file_id = status.st_dev, status.st_ino
        self._memory: Array = np.empty(0, np.uint8)

    def _begin(self) -> int:
        """Give a new or emptied file its header and table. Returns the file's size."""
        size = os.fstat(self._descriptor).st_size
        if size < self._first_entry:
            write_at(self._descriptor, [self._header], 0)
            os.ftruncate(self._descriptor, self._first_entry)
        return max(size, self._first_entry)

    def touch(self) -> None:
        """The file's time tells `feedline cache` its last use."""
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memory"}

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
                descriptor = open_descriptor(self.path, True, self._rights)
                if read_at(descriptor, _HEADER_BYTES, 0) == self._header:
                    return descriptor
                os.close(descriptor)
        return None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with _thread_locks.setdefault(os.getpid(), threading.Lock()), locked(self._descriptor):
            yield

    # Reading and writing

    def get(self, slots: Indices, checks: Sequence[int]) -> list[Sample | None]:
        """The sample in each slot, if it was stored with the same check. Its arrays are read-only."""
        if not self._is_ours():
            return [None] * len(slots)
        return list(map(self._read, slots.tolist(), checks))

    def _is_ours(self) -> bool:
        """Another file may have been copied over this one."""
        return not self.durable or read_at(self._descriptor, _HEADER_BYTES, 0) == self._header

    def _read(self, slot: int, check: int) -> Sample | None:
        if slot < 0 or (pointer := self._bytes(_HEADER_BYTES + 8 * slot, 8)) is None:
            return None
        (start,) = _POINTER.unpack(pointer)
        if not self._first_entry <= start < _LARGEST_FILE or (head := self._bytes(start, _ENTRY.size)) is None:
            return None
        own_slot, own_check, crc, pair_bytes, size = _ENTRY.unpack(head)
        if own_slot != slot or own_check != check or (entry := self._bytes(start, size)) is None:
            return None
        memory, pair_end = np.frombuffer(entry, np.uint8), _ENTRY.size + pair_bytes
        # After a power cut, the table may have reached the disk without the entry.
        if self.durable and google_crc32c.value(memory[_ENTRY.size :]) != crc:
            return None
        try:
            return self._codec.decode(entry[_ENTRY.size : pair_end], memory, pair_end + padding(pair_end))
        except (ValueError, TypeError):  # As with any damage: the sample is made again, and takes over the slot.
            return None

    def _bytes(self, start: int, size: int) -> memoryview | None:
        """None: the file ends sooner."""
        if self.durable:
            if size > _READ_UNCHECKED and start + size > os.fstat(self._descriptor).st_size:
                return None
            found = memoryview(read_at(self._descriptor, size, start))
        else:
            if start + size > len(self._memory):  # An earlier mapping lives as long as there are views of it.
                self._memory = np.frombuffer(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
            found = self._memory.data[start : start + size]
        return found if len(found) == size else None

    def put(self, slot: int, check: int, sample: Sample) -> bool:
        """Store a sample. False: there is no room."""
        if self._read(slot, check) is not None:
            return True
        pair, arrays = self._codec.encode(sample)
        parts: list[Any] = [pair + bytes(padding(_ENTRY.size + len(pair))), *arrays]
        size, crc = _ENTRY.size + sum(map(len, parts)), 0
        for part in parts if self.durable else ():
            crc = google_crc32c.extend(crc, part)
        head = _ENTRY.pack(slot, check, crc, len(pair), size)
        with self._locked(), _unless_full():
            end = self._begin()
            start = end + padding(end)
            if start + size - self._first_entry > self.limit or not self._is_ours():
                return False
            with _unless_full():
                if write_at(self._descriptor, [head, *parts], start) == size:
                    write_at(self._descriptor, [_POINTER.pack(start)], _HEADER_BYTES + 8 * slot)
                    return True
            with contextlib.suppress(PermissionError):  # Windows cannot cut what another process has mapped.
                os.ftruncate(self._descriptor, end)  # What failed must not count against the limit.
        return False


@contextlib.contextmanager
def _unless_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
