"""Blocks of remote files on the local disk, shared by all of a user's processes without a lock.

Blocks go into the newest of two numbered folders. When that holds half the limit, the next is begun and the oldest
is deleted whole, so eviction needs no index and also sweeps up what a killed process left.
"""

import contextlib
import os
import shutil

from ..errors import require, warn_once
from .cache_folder import cache_folder, written_whole

_LIMIT_VARIABLE = "FEEDLINE_REMOTE_CACHE_MB"
_DEFAULT_MB = 10240
#: A folder's file `tally` grows by one byte for each page that is stored in the folder.
_PAGE = 4096


class BlockCache:
    """A cache may lose anything at any time, so no failure of the disk is an error."""

    def __init__(self) -> None:
        megabytes = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_MB)
        require(megabytes.isdecimal(), f"{_LIMIT_VARIABLE} must be a whole number of 0 or more, not {megabytes!r}.")
        self.limit = int(megabytes) << 20
        # Text, since `Path` would add a tenth to the cost of fetching a small file.
        self.root = f"{cache_folder()}/remote-v1"

    def _generations(self) -> list[int]:
        """The folders' numbers, the newest first."""
        try:
            return sorted((int(name) for name in os.listdir(self.root) if name.isdecimal()), reverse=True)
        except OSError:
            return []

    def get(self, name: str, size: int, start: int, end: int) -> bytes | None:
        """A part of a block, if the block is here with all of its `size` bytes."""
        for generation in self._generations() if self.limit else ():
            with contextlib.suppress(OSError), open(f"{self.root}/{generation}/{name}", "rb") as file:
                if os.fstat(file.fileno()).st_size == size:
                    file.seek(start)
                    return file.read(end - start)
        return None

    def get_whole(self, name: str) -> bytes | None:
        """An entry that tells its own size."""
        for generation in self._generations() if self.limit else ():
            with contextlib.suppress(OSError), open(f"{self.root}/{generation}/{name}", "rb", buffering=0) as file:
                return file.readall()
        return None

    def put(self, name: str, block: bytes | bytearray) -> None:
        if not self.limit:
            return
        try:
            with written_whole(f"{self._room_for(len(block))}/{name}") as partial:
                _append(partial, block)
        except FileNotFoundError:
            pass  # The folder was evicted meanwhile.
        except OSError as error:
            warn_once(
                self.root,
                f"Remote files cannot be cached in {self.root} ({error.strerror}), so they are fetched anew each time. "
                "Set XDG_CACHE_HOME to a writable folder with room.",
            )

    def _room_for(self, size: int) -> str:
        """Count a block before it is written, so that a killed writer cannot leave bytes uncounted."""
        generations = self._generations()
        generation = max(generations, default=0)
        while True:
            folder = f"{self.root}/{generation}"
            if generation not in generations:
                self._begin(generation)
            pages = _append(f"{folder}/tally", bytes(-(-size // _PAGE)))
            if pages * _PAGE <= max(self.limit // 2, size + _PAGE):
                return folder
            generation += 1

    def _begin(self, generation: int) -> None:
        os.makedirs(self.root, 0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(f"{self.root}/{generation}")
            for old in self._generations():
                if old < generation - 1:
                    shutil.rmtree(f"{self.root}/{old}", ignore_errors=True)


def _append(path: str, data: bytes | bytearray) -> int:
    """Returns the file's new size. A file object would double the system calls, and each lets another thread in."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o600)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    finally:
        os.close(descriptor)
