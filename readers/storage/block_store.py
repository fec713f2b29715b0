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

from ..errors import DataError, ReaderError
from ..host.system import locked, open_descriptor

T = TypeVar("T")

_PREFIX = "feedline-blocks-"
#: Where no lock tells, a folder in which nothing has happened for this long is that of a killed job.
_STALE_SECONDS = 900
_LOCKS, _PAGE = 256, 4096
#: By process and folder: the lock that shows that process to be alive, and the name of its file.
_alive: dict[tuple[int, str], tuple[contextlib.ExitStack, str]] = {}


class NoRoomError(ReaderError):
    """Not a DataError, since no sample is to blame."""


class BlockStore:
    def __init__(self) -> None:
        self._name, self._owner = _PREFIX + secrets.token_hex(8), os.getpid()
        self._parent = tempfile.gettempdir()
        #: What this process has written since it last trimmed the folder.
        self._grown = 0
        #: What it found there then.
        self._seen = 0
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

    def prepare(self, block: int, decode: Callable[[int], Iterable[Any]]) -> bool:
        """Makes a block unless another process is at it. Returns whether it is there now."""
        return bool(self._existing(block, str) or self._made(block, decode, str, wait=False))

    def has(self, block: int) -> bool:
        return os.path.exists(self._path(block))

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
            partial = os.path.join(self._folder, f"{self._joined()}.{secrets.token_hex(4)}.part")
            with _lock(os.path.join(self._folder, f"{block % _LOCKS}.lock"), wait) as held:
                if not held or (found := self._existing(block, load)):
                    return found if held else None
                try:
                    self._write(partial, decode(block))
                    self._grown += max(os.path.getsize(partial), _PAGE)
                    os.replace(partial, self._path(block))
                finally:
                    with contextlib.suppress(OSError):
                        os.unlink(partial)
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

    def _joined(self) -> str:
        """This process's name in the folder. A newcomer clears away what killed workers had half written."""
        key = os.getpid(), self._folder
        if key not in _alive or not os.path.exists(os.path.join(self._folder, f"{_alive[key][1]}.alive")):
            _leave(self._folder)
            living = _living(self._folder)
            for name in os.listdir(self._folder):
                if name.endswith((".part", ".alive")) and living.get(name.partition(".")[0]) is False:
                    with contextlib.suppress(OSError):
                        os.unlink(os.path.join(self._folder, name))
            held, name = contextlib.ExitStack(), secrets.token_hex(8)
            held.enter_context(_lock(os.path.join(self._folder, f"{name}.alive"), wait=True))
            _alive[key] = held, name
        return _alive[key][1]

    def _write(self, path: str, pieces: Iterable[Any]) -> None:
        with open(path, "wb", buffering=0) as file:
            for piece in (memoryview(piece) for piece in pieces):
                try:
                    while piece:
                        piece = piece[file.write(piece) :]
                except OSError as error:
                    raise self._no_room(error) from None

    def _no_room(self, reason: object) -> ReaderError:
        return NoRoomError(
            f"Decoded rows cannot be kept in {self._folder} ({reason}). Set TMPDIR to a folder with more room, "
            "or lower window_blocks and cache_mb."
        )

    def trim(self, blocks: int, size: int) -> None:
        """Keep the newest files: this many, and more while they stay within `size` bytes."""
        # Or each small block would cost a look at all others. Other processes are writing too.
        if self._grown <= max(size // 256, (size - self._seen) // 64):
            return
        files, self._grown = [], 0
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith(".block"):
                    with contextlib.suppress(FileNotFoundError):
                        files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        self._seen = sum(max(length, _PAGE) for _, length, _ in files)
        for number, (_, length, path) in enumerate(sorted(files, reverse=True)):
            size -= max(length, _PAGE)
            if number >= blocks and size < 0:
                with contextlib.suppress(OSError):  # Windows keeps a file while it is mapped.
                    os.unlink(path)

    def _sweep(self) -> None:
        with contextlib.suppress(OSError), os.scandir(self._parent) as entries:
            for entry in entries:
                # A process is not kept out by its own locks, and would lose them by trying.
                if entry.name.startswith(_PREFIX) and (os.getpid(), entry.path) not in _alive:
                    living = _living(entry.path).values()
                    if not any(living) and (living or time.time() - entry.stat().st_mtime > _STALE_SECONDS):
                        shutil.rmtree(entry.path, ignore_errors=True)


def _living(folder: str) -> dict[str, bool]:
    """For each process that has written to a folder, whether it still runs, as far as locks tell."""
    found, names = {}, list[str]()
    with contextlib.suppress(OSError):
        names = [name for name in os.listdir(folder) if name.endswith(".alive")]
    for name in names:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := open_descriptor(os.path.join(folder, name), writable=True))
            try:
                stack.enter_context(locked(descriptor, False))
                found[name.partition(".")[0]] = False
            except BlockingIOError:
                found[name.partition(".")[0]] = True
    return found


def _leave(folder: str) -> None:
    if (own := _alive.pop((os.getpid(), folder), None)) is not None:
        own[0].close()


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
    _leave(folder)
    if os.getpid() == owner:  # A forked worker holds a copy of the store.
        shutil.rmtree(folder, ignore_errors=True)
