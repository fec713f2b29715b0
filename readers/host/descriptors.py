"""Gives a forked worker its own position in each file that it inherits."""

import contextlib
import os
import stat


def unshare_file_positions() -> None:
    """After a fork, one process's seek moves the others', and a reader with an open file would silently misread.

    Files that are open for writing stay shared, so that log lines do not overwrite each other. It needs Linux.
    """
    import fcntl

    folder = "/proc/self/fd"
    for descriptor in map(int, os.listdir(folder) if os.path.isdir(folder) else ()):
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and flags & os.O_ACCMODE == os.O_RDONLY:
                position = os.lseek(descriptor, 0, os.SEEK_CUR)
                own = os.open(f"{folder}/{descriptor}", flags & ~os.O_NOFOLLOW)
                os.lseek(own, position, os.SEEK_SET)
                os.dup2(own, descriptor, os.get_inheritable(descriptor))
                os.close(own)
