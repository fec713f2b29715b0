"""Files at fsspec URLs: read in blocks, through the local cache, and again from where a connection dropped."""

import contextlib
import hashlib
import io
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

from .block_cache import BlockCache
from .stores import ChangedError, Status, explained, store_of

T = TypeVar("T")

_BLOCK = 256 << 10
_LONGEST_REQUEST = 32 * _BLOCK
_RETRY_DELAYS = (0.1, 0.3, 1.0, 3.0)
#: For the versions of files that have none. Building a reader forgets them, and so what was cached under them.
_stand_ins: defaultdict[str, str] = defaultdict(secrets.token_hex)


def expand(url: str) -> list[str]:
    """The URL itself if it exists, or else its matches as a pattern."""
    _stand_ins.clear()
    store = _retried(url, lambda: store_of(url))
    try:
        with contextlib.suppress(IsADirectoryError):
            _retried(url, store.status)
        return [url]
    except FileNotFoundError:
        with contextlib.suppress(FileNotFoundError):
            return _retried(url, store.matches) if store.is_pattern() else []
        return []


def size_and_version(url: str) -> tuple[int, str]:
    status = _status(url)
    return status.size, f"{status.size}|{'' if status.version else _stand_ins[url]}|{status.version}"


def read_range(url: str, start: int, length: int, version: str) -> bytes:
    size, _, version = version.split("|", 2)
    return _Version(url, Status(int(size), version)).read(start, start + length)


def read_bytes(url: str) -> bytes:
    def current() -> bytes:
        status = _status(url)
        return _Version(url, status, reread=False).read(0, status.size)

    try:
        return current()
    except ChangedError:  # Nothing of the old version has been handed out, so the new one will do.
        return current()


def open_binary(url: str) -> BinaryIO:
    return io.BufferedReader(_File(_Version(url, _status(url))))


def _status(url: str) -> Status:
    return _retried(url, lambda: store_of(url).status())


def _retried(url: str, request: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """Only attempts that make no progress count, so a long download survives any number of drops."""
    delays = iter(_RETRY_DELAYS)
    while True:
        before = progress()
        try:
            return request()
        except Exception as raised:
            error = explained(raised, url)
        if progress() > before:
            delays = iter(_RETRY_DELAYS)
        # Raised out here, so that the library's error, which may quote secrets, is not attached.
        if not isinstance(error, ConnectionError) or (delay := next(delays, None)) is None:
            raise error
        time.sleep(delay)


class _Version:
    """One version of a remote file."""

    def __init__(self, url: str, status: Status, reread: bool = True) -> None:
        self.url, self.status, self.cache = url, status, BlockCache()
        version = status.version or (_stand_ins[url] if reread else "")
        if not version:
            self.cache.limit = 0
        self._key = hashlib.sha256(repr((url, status.size, version)).encode()).hexdigest()[:40]

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.status.size)
        return b"".join(self._parts(start, end))

    def _parts(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            part = self._cached(start, end)
            if part is None:
                stop = _block_start(start) + _BLOCK
                while stop < min(end, start + _LONGEST_REQUEST) and self._cached(stop, stop) is None:
                    stop += _BLOCK
                part = self._download(start, min(stop, end))
            yield part
            start += len(part)

    def _cached(self, start: int, end: int) -> bytes | None:
        """As much of a range as lies in its first block."""
        first = _block_start(start)
        size = min(_BLOCK, self.status.size - first)
        return self.cache.get(f"{self._key}-{first}", size, start - first, min(end - first, size))

    def _download(self, start: int, end: int) -> bytes:
        size, cached = self.status.size, self.cache.limit > 0
        first, last = (_block_start(start), min(_block_start(end - 1) + _BLOCK, size)) if cached else (start, end)
        received = bytearray()

        def request() -> None:
            if len(received) == last - first:  # The connection dropped after the last byte that is wanted.
                return
            block = bytearray(received[_block_start(len(received)) :] if cached else b"")
            pieces = store_of(self.url).pieces(first + len(received), last, self.status)
            with contextlib.closing(pieces):
                for offset, piece in pieces:
                    if not offset:
                        block.clear()
                    if offset <= (position := first + len(received)):
                        received.extend(piece[position - offset : max(last - offset, 0)])
                    if cached:
                        block += piece
                        self._store(block, offset + len(piece))
                    # A server that ignores ranges sends the whole file. If that fits, it need not do so again.
                    if offset + len(piece) > last and size > self.cache.limit // 2:
                        break
            if len(received) < last - first:
                raise ConnectionError("the answer ended early")

        _retried(self.url, request, lambda: len(received))
        return bytes(memoryview(received)[start - first : end - first])

    def _store(self, pending: bytearray, end: int) -> None:
        """Move the complete blocks among the bytes that precede `end` to the cache."""
        while len(pending) >= _BLOCK or (pending and end == self.status.size):
            self.cache.put(f"{self._key}-{end - len(pending)}", pending[:_BLOCK])
            del pending[:_BLOCK]


def _block_start(position: int) -> int:
    return position - position % _BLOCK


class _File(io.RawIOBase):
    """Asks for more at a time the longer it is read in order."""

    def __init__(self, version: _Version) -> None:
        self._version, self._position = version, 0
        self._window, self._window_start = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._version.status.size)[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        at = self._position - self._window_start
        if not 0 <= at < len(self._window):
            ahead = 2 * len(self._window) if 0 <= at < 2 * len(self._window) else 0
            end = _block_start(self._position + min(max(ahead, len(buffer)), _LONGEST_REQUEST)) + _BLOCK
            self._window, self._window_start, at = self._version.read(self._position, end), self._position, 0
        part = memoryview(self._window)[at : at + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)
