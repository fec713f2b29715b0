"""One version of a remote file: read in blocks, through the local cache, and again from where a connection dropped."""

import contextlib
import hashlib
import io
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from ..errors import Outage
from .block_cache import BlockCache
from .store import Status
from .stores import explained, store_of
from .urls import ChangedError

T = TypeVar("T")

_BLOCK = 256 << 10
LONGEST_REQUEST = 32 * _BLOCK
_DIGEST, _LATEST_HEAD = 40, 60
_RETRY_DELAYS = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0)
#: A server that asks for a longer pause, in seconds, counts as down.
_LONGEST_PAUSE = 120
#: For the versions of files that have none. Building a reader forgets them, and so what was cached under them.
stand_ins: defaultdict[str, str] = defaultdict(secrets.token_hex)


def retried(url: str, request: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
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
        if not isinstance(error, Outage) or error.pause > _LONGEST_PAUSE or (delay := next(delays, None)) is None:
            raise error
        time.sleep(max(delay, error.pause))


class Version:
    """One version of a remote file."""

    def __init__(self, url: str, status: Status, reread: bool = True) -> None:
        self.url, self.status, self.cache = url, status, BlockCache()
        version = status.version or (stand_ins[url] if reread else "")
        if not version:
            self.cache.limit = 0
        self._key = _digest((url, status.size, version))

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.status.size)
        return b"".join(self._parts(start, end))

    def read_cached(self, start: int, end: int) -> bytes | None:
        """None unless all of it is in the cache."""
        parts = []
        while start < end:
            if not (part := self._cached(start, end)):
                return None
            parts.append(part)
            start += len(part)
        return b"".join(parts)

    def shares_a_block(self, end: int, start: int) -> bool:
        """Whether fetching up to `end` also brings the byte at `start` into the cache."""
        return self.cache.limit > 0 and _block_start(end - 1) == _block_start(start)

    def _parts(self, start: int, end: int) -> Iterator[bytes]:
        while start < end:
            part = self._cached(start, end)
            if part is None:
                stop = _block_start(start) + _BLOCK
                while stop < min(end, start + LONGEST_REQUEST) and self._cached(stop, stop) is None:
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
                        self.store(block, offset + len(piece))
                    # A server that ignores ranges sends the whole file. If that fits, it need not do so again.
                    if offset + len(piece) > last and size > self.cache.limit // 2:
                        break
            if len(received) < last - first:
                raise ConnectionError("the answer ended early")

        try:
            retried(self.url, request, lambda: len(received))
        except FileNotFoundError:
            raise ChangedError(self.url, "is gone") from None
        return bytes(memoryview(received)[start - first : end - first])

    def store(self, pending: bytearray, end: int) -> None:
        """Move the complete blocks among the bytes that precede `end` to the cache."""
        while len(pending) >= _BLOCK or (pending and end == self.status.size):
            self.cache.put(f"{self._key}-{end - len(pending)}", pending[:_BLOCK])
            del pending[:_BLOCK]


def _block_start(position: int) -> int:
    return position - position % _BLOCK


class VersionFile(io.RawIOBase):
    """Asks for more at a time the longer it is read in order."""

    def __init__(self, version: Version) -> None:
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
            end = _block_start(self._position + min(max(ahead, len(buffer)), LONGEST_REQUEST)) + _BLOCK
            self._window, self._window_start, at = self._version.read(self._position, end), self._position, 0
        part = memoryview(self._window)[at : at + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


class Latest:
    """An entry in the cache for the version that a file had when it was last fetched whole.

    It holds the version's hash, the size in 20 digits, and the content if that is at most a block.
    """

    def __init__(self, url: str) -> None:
        self._url, self._cache, self._name = url, BlockCache(), f"{_digest(url)}-latest"

    @cached_property
    def _entry(self) -> bytes:
        return self._cache.get_whole(self._name) or b""

    def exists(self) -> bool:
        return bool(self._entry)

    def keep(self, status: Status, content: bytes | None) -> None:
        if content is not None and len(content) > _BLOCK:
            Version(self._url, status).store(bytearray(content), status.size)
            content = None
        self._cache.put(self._name, f"{_digest(status.version)}{status.size:020}".encode() + (content or b""))

    def size_of(self, status: Status) -> int | None:
        digest, size = self._entry[:_DIGEST], self._entry[_DIGEST:_LATEST_HEAD]
        return int(size) if digest == _digest(status.version).encode() and len(size) == 20 and size.isdigit() else None

    def content_of(self, status: Status) -> bytes | None:
        content = self._entry[_LATEST_HEAD:]
        return content if self.size_of(status) == status.size == len(content) else None


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:_DIGEST]
