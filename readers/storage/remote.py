"""Files at fsspec URLs."""

import contextlib
import io
from typing import BinaryIO

from .content_encoding import encoding_error, unpacked
from .store import UNKNOWN_SIZE, ChangedError, Status
from .stores import store_of
from .versions import LONGEST_REQUEST, Latest, Version, VersionFile, retried, stand_ins


def expand(url: str) -> list[str]:
    """The URL itself if it exists, or else its matches as a pattern."""
    stand_ins.clear()
    store = retried(url, lambda: store_of(url))
    try:
        with contextlib.suppress(IsADirectoryError):
            retried(url, store.status)
        return [url]
    except FileNotFoundError:
        with contextlib.suppress(FileNotFoundError):
            return retried(url, store.matches) if store.is_pattern() else []
        return []


def size_and_version(url: str, unpacks: bool = True) -> tuple[int, str]:
    """Of the bytes as they arrive. Unless the caller `unpacks` them, they must not be compressed on the way."""
    status = _status(url)
    if status.encoding and not (unpacks and status.encoding in ("gzip", "x-gzip", "deflate")):
        raise encoding_error(url, status)
    return status.size, f"{status.size}|{'' if status.version else stand_ins[url]}|{status.version}"


def read_range(url: str, start: int, length: int, version: str) -> bytes:
    """Up to `length` bytes from `start`. The file must still be the `version` that `size_and_version` gave."""
    return Version(url, _parsed(version)).read(start, start + length)


def open_version(url: str, version: str) -> BinaryIO:
    return io.BufferedReader(VersionFile(Version(url, _parsed(version))))


def _parsed(version: str) -> Status:
    size, _, version = version.split("|", 2)
    return Status(int(size), version)


def read_bytes(url: str) -> bytes:
    def current() -> bytes:
        status = _status(url)
        return unpacked(url, status, Version(url, status, reread=False).read(0, status.size))

    try:
        return current()
    except ChangedError:  # Nothing of the old version has been handed out, so the new one will do.
        return current()


def open_binary(url: str) -> BinaryIO:
    status = _status(url)
    if status.encoding:
        return io.BytesIO(read_bytes(url))
    return io.BufferedReader(VersionFile(Version(url, status)))


def _status(url: str) -> Status:
    """With a size, for which the file is downloaded if the server gives none."""
    status = retried(url, lambda: store_of(url).status())
    if status.size != UNKNOWN_SIZE:
        return status
    if (size := Latest(url).size_of(status.version)) is not None:
        return status._replace(size=size)
    return _fetch_whole(url)[0]


def _fetch_whole(url: str) -> tuple[Status, bytes | None]:
    """The status and the bytes from one request. None: the file is large or the answer broke off, so use ranges."""

    def request() -> tuple[Status, bytes | None]:
        with store_of(url).whole() as (status, pieces):
            if status.size > LONGEST_REQUEST:
                return status, None
            kept, size = [], 0
            try:
                for piece in pieces:
                    size += len(piece)
                    if size <= LONGEST_REQUEST or not kept:
                        kept.append(piece)
            except Exception:
                if status.size == UNKNOWN_SIZE:
                    raise
                return status, None
        if status.size == UNKNOWN_SIZE:
            status = status._replace(size=size)
        data = b"".join(kept)
        return status, data if len(data) == size == status.size else None

    status, data = retried(url, request)
    if status.version:
        if data is not None:
            Version(url, status).store(bytearray(data), status.size)
        Latest(url).note(status)
    return status, data
