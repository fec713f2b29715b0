"""A lock between processes that ends with its holder.

It waits in the kernel where it can. Libraries poll, which made eight waiting workers cost more than the work.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform == "win32":
    import msvcrt

    def _acquire(descriptor: int, wait: bool) -> bool:
        while True:
            try:
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                return True
            except PermissionError:
                if not wait:
                    return False
                time.sleep(0.005)

    def _release(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _acquire(descriptor: int, wait: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        except OSError:  # This file system has no locks.
            pass
        return True

    def _release(descriptor: int) -> None:
        with suppress(OSError):  # Closing is not enough: another thread may have forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def file_lock(path: str, wait: bool) -> Iterator[bool]:
    """Whether the lock was had. It may only save work: where there are no locks, everybody has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        held = _acquire(descriptor, wait)
        try:
            yield held
        finally:
            if held:
                _release(descriptor)
    finally:
        os.close(descriptor)
