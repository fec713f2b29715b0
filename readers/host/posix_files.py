"""Files on Linux and macOS. `system` describes the interface."""

import contextlib
import ctypes
import fcntl
import os
import shlex
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

_MFD_CLOEXEC = 1
#: IOV_MAX, on both systems.
_MOST_PARTS = 1024

read_at, shell_quoted = os.pread, shlex.quote


def open_descriptor(path: str, writable: bool = False, rights: int = 0o666) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, rights)


def write_at(descriptor: int, parts: Sequence[Any], start: int) -> int:
    if 1 < len(parts) <= _MOST_PARTS and hasattr(os, "pwritev"):  # macOS has had it since version 11.
        return os.pwritev(descriptor, parts, start)
    return os.pwrite(descriptor, b"".join(parts), start)


@contextlib.contextmanager
def locked(descriptor: int, wait: bool = True) -> Iterator[None]:
    """By lockf, since flock would not keep apart processes that inherited one descriptor."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)


def scratch_file(owner: object) -> tuple[int, str]:
    if os.path.isdir("/proc/self/fd"):
        descriptor = anonymous_file()
        return descriptor, f"/proc/{os.getpid()}/fd/{descriptor}"
    descriptor, path = tempfile.mkstemp(prefix="feedline-cache-")  # Other processes can only open it by a name.
    weakref.finalize(owner, _remove, path, os.getpid())
    return descriptor, path


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.unlink(path)


def anonymous_file() -> int:
    """It has no name, so it cannot outlive its users, and /dev/shm's size does not limit it."""
    descriptor = _memory_file()
    if descriptor < 0:
        descriptor, path = tempfile.mkstemp(prefix="feedline-")
        os.unlink(path)
    return descriptor


def _memory_file() -> int:
    """-1 where the system has none. Python lacks the call if it was built against an old glibc, as conda's may be."""
    with contextlib.suppress(AttributeError, OSError):
        if hasattr(os, "memfd_create"):
            return os.memfd_create("feedline")
        return int(ctypes.CDLL(None).memfd_create(b"feedline", _MFD_CLOEXEC))
    return -1
