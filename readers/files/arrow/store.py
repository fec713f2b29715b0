"""Decoded blocks, shared between the workers of one reader through files in the temporary folder.

A block is decoded by whichever process first needs it, and the others map what it wrote. Any file may vanish at any
time, and is then made again. The locks end with their process, so a worker's death holds nobody up.
"""

import contextlib
import os
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ...errors import DataError, ReaderError
from ...host.system import locked, open_descriptor
from ...storage.cache_folder import written_whole

T = TypeVar("T")

_PREFIX = "feedline-blocks-"
#: A folder in which nothing has happened for this long is taken to be that of a killed job.
_STALE_SECONDS = 900
_LOCKS = 256


class BlockStore:
    def __init__(self) -> None:
        self._name, self._owner = _PREFIX + secrets.token_hex(8), os.getpid()
        self._parent = tempfile.gettempdir()
        weakref.finalize(self, _remove, self._folder, self._owner)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not os.path.isdir(self._parent):
            self._parent = tempfile.gettempdir()

    @property
    def _folder(self) -> str:
        return os.path.join(self._parent, self._name)

    def clear(self) -> None:
        _remove(self._folder, self._owner)

    def fetch(
        self, blocks: Sequence[int], decode: Callable[[int], Iterable[Any]], load: Callable[[str], T]
    ) -> Iterator[tuple[int, T | DataError, bool]]:
        """Each block as `load` makes it from its file, and whether this process had to decode it.

        Blocks that another process is decoding are put off, so that the workers share out a new window.
        """
        waiting, wait = list(blocks), False
        while waiting:
            busy = []
            for block in waiting:
                found: tuple[T | DataError, bool] | None
                try:
                    found = self._existing(block, load) or self._made(block, decode, load, wait)
                except DataError as error:
                    found = error, True
                if found is None:
                    busy.append(block)
                else:
                    yield block, found[0], found[1]
            waiting, wait = busy, True

    def _path(self, block: int) -> str:
        return os.path.join(self._folder, f"{block}.block")

    def _existing(self, block: int, load: Callable[[str], T]) -> tuple[T, bool] | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.lstat(self._path(block)).st_uid == _user():
                loaded = load(self._path(block))
                os.utime(self._path(block))  # It is in use again, so `trim` should keep it.
                return loaded, False
        return None

    def _made(
        self, block: int, decode: Callable[[int], Iterable[Any]], load: Callable[[str], T], wait: bool
    ) -> tuple[T, bool] | None:
        """None: another process is at it, or the folder has vanished."""
        self._make_folder()
        try:
            with _lock(os.path.join(self._folder, f"{block % _LOCKS}.lock"), wait) as held:
                if not held or (found := self._existing(block, load)):
                    return found if held else None
                with written_whole(self._path(block)) as partial:
                    self._write(partial, decode(block))
        except OSError as error:
            if self._name not in str(error):  # It concerns the data.
                raise
            if not isinstance(error, FileNotFoundError):
                raise self._no_room(error) from None
            return None
        found = self._existing(block, load)
        return found and (found[0], True)

    def _make_folder(self) -> None:
        try:
            os.mkdir(self._folder, 0o700)
            self._sweep()
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError):
                if os.lstat(self._folder).st_uid != _user():
                    raise self._no_room("the folder belongs to another user") from None
        except OSError as error:
            raise self._no_room(error) from None

    def _write(self, path: str, pieces: Iterable[Any]) -> None:
        with open(path, "wb", buffering=0) as file:
            for piece in (memoryview(piece) for piece in pieces):
                try:
                    while piece:
                        piece = piece[file.write(piece) :]
                except OSError as error:
                    raise self._no_room(error) from None

    def _no_room(self, reason: object) -> ReaderError:
        """Not a DataError, since no sample is to blame."""
        return ReaderError(
            f"Decoded rows cannot be kept in {self._folder} ({reason}). Set TMPDIR to a folder with more room, "
            "or lower window_blocks and cache_mb."
        )

    def trim(self, blocks: int, size: int) -> None:
        """Keep the newest files: this many, and more while they stay within `size` bytes."""
        files = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith(".block"):
                    with contextlib.suppress(FileNotFoundError):
                        files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        for number, (_, length, path) in enumerate(sorted(files, reverse=True)):
            size -= length
            if number >= blocks and size < 0:
                with contextlib.suppress(OSError):  # Windows keeps a file while it is mapped.
                    os.unlink(path)

    def _sweep(self) -> None:
        with contextlib.suppress(OSError), os.scandir(self._parent) as entries:
            for entry in entries:
                if entry.name.startswith(_PREFIX) and time.time() - entry.stat().st_mtime > _STALE_SECONDS:
                    shutil.rmtree(entry.path, ignore_errors=True)


@contextlib.contextmanager
def _lock(path: str, wait: bool) -> Iterator[bool]:
    """Whether the lock was had. It only saves work, so where the file system has none, everybody has it."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := open_descriptor(path, writable=True))
        held = True
        try:
            stack.enter_context(locked(descriptor, wait))
        except OSError as error:
            held = not isinstance(error, BlockingIOError)
        yield held


def _user() -> int:
    return int(getattr(os, "getuid", int)())


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker holds a copy of the store.
        shutil.rmtree(folder, ignore_errors=True)
