"""Settings for a process that only loads."""

import contextlib
import ctypes
import gc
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


def flush_prints() -> None:
    """Workers are stopped by a kill, which would lose what a user's function printed."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
