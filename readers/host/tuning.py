"""Settings of the processes that load, and the limit on open files."""

import contextlib
import ctypes
import gc
import os
import sys

from .opencv import switch_off_threads

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    """Settings that suit a worker, and that would be rude to make in the caller."""
    gc.freeze()  # Collecting would touch, and so copy, every inherited object.
    switch_off_threads()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    # Where there is glibc, keep freed buffers: fresh ones cost a page fault per 4 KiB.
    with contextlib.suppress(AttributeError, OSError, TypeError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def allow_open_files(count: int) -> None:
    """Raise the soft limit if so many more would not fit. It is often 1,024, where the hard one is far higher."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):  # Running out has its own message.
        if 0 <= soft < (wanted := len(os.listdir("/dev/fd")) + count):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def flush_prints() -> None:
    """Workers are stopped by a kill, which would lose what a user's function printed."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
