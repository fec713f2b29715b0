"""Files at fsspec URLs."""

import contextlib
import io
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple

from .concurrency import started, together
from .content_encoding import encoding_error, unpacked
from .hub_store import commits
from .store import UNKNOWN_SIZE, Status, Whole
from .stores import Connections, most_requests, store_of
from .urls import ChangedError
from .versions import LONGEST_REQUEST, Latest, Version, VersionFile, retried, stand_ins

_this_thread = threading.local()


class Range(NamedTuple):
    url: str
    #: As `size_and_version` gave it.
    version: str
    start: int
    end: int


def expand(url: str) -> list[str]:
    """The URL itself if it exists, or else its matches as a pattern."""
    stand_ins.clear()
    commits.clear()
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


def read_ranges(ranges: Sequence[Range]) -> list[bytes]:
    """What the cache lacks is fetched together. A file's ranges must be neighbours, in rising order."""
    versions = {key: Version(key[0], _parsed(key[1])) for key in {wanted[:2] for wanted in ranges}}
    parts = [versions[wanted[:2]].read_cached(wanted.start, wanted.end) for wanted in ranges]
    # Ranges in one block go one after the other, so that the block is fetched once.
    groups: list[list[int]] = []
    for number, wanted in enumerate(ranges):
        if parts[number] is None:
            last = ranges[groups[-1][-1]] if groups else None
            if not (last and last[:2] == wanted[:2] and versions[last[:2]].shares_a_block(last.end, wanted.start)):
                groups.append([])
            groups[-1].append(number)

    def fetch(group: list[int]) -> None:
        for number in group:
            parts[number] = versions[ranges[number][:2]].read(*ranges[number][2:])

    together(fetch, groups, [url for url, _ in versions])
    return [part or b"" for part in parts]


def open_version(url: str, version: str) -> BinaryIO:
    return io.BufferedReader(VersionFile(Version(url, _parsed(version))))


def _parsed(version: str) -> Status:
    size, _, version = version.split("|", 2)
    return Status(int(size), version)


@contextlib.contextmanager
def fetched_ahead(urls: Sequence[str]) -> Iterator[None]:
    outer = getattr(_this_thread, "ahead", {})
    urls = [url for url in dict.fromkeys(urls) if url not in outer]
    firsts = _first_attempts(urls)

    def read(url: str) -> bytes:
        return _read_bytes(url, firsts.pop(url, None))

    unfinished = [url for url in urls if not isinstance(first := firsts.get(url), tuple) or first[1] is None]
    with started(read, unfinished, unfinished) as results:
        in_threads = {url: result.result for url, result in zip(unfinished, results or (), strict=False)}
        _this_thread.ahead = {**outer, **{url: partial(read, url) for url in urls}, **in_threads}
        try:
            yield
        finally:
            _this_thread.ahead = {url: result for url, result in outer.items() if url in _this_thread.ahead}


def _first_attempts(urls: Sequence[str]) -> dict[str, Whole | Exception | None]:
    """For files over HTTP that the cache does not know. Whatever else they need is left to threads."""
    if min(len(urls), most_requests()) < 2 or not all(url.startswith(("http://", "https://")) for url in urls):
        return {}
    if any(Latest(url).exists() for url in urls) or (connections := Connections.to(urls)) is None:
        return {}
    from .http_store import HttpStore, first_attempts

    stores = [store for store in map(connections.store_of, urls) if isinstance(store, HttpStore)]
    return first_attempts(stores, most_requests(), LONGEST_REQUEST) if stores else {}


def read_bytes(url: str) -> bytes:
    # Taken, so that another attempt after an outage makes a new request.
    if (ahead := getattr(_this_thread, "ahead", {}).pop(url, None)) is not None:
        return ahead()  # type: ignore[no-any-return]
    return _read_bytes(url, None)


def _read_bytes(url: str, first_attempt: Whole | Exception | None) -> bytes:
    def current(first_attempt: Whole | Exception | None) -> bytes:
        # One request either way: for the file, or, if it is likely to be in the cache, for its version.
        latest = Latest(url)
        status = _status(url) if first_attempt is None and latest.exists() else None
        if status is None or latest.size_of(status) is None:
            status, data = _fetch_whole(url, first_attempt)
        else:
            data = latest.content_of(status)
        if data is None:
            data = Version(url, status, reread=False).read(0, status.size)
        return unpacked(url, status, data)

    try:
        return current(first_attempt)
    except ChangedError:  # Nothing of the old version has been handed out, so the new one will do.
        return current(None)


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
    if (size := Latest(url).size_of(status)) is not None:
        return status._replace(size=size)
    status, data = _fetch_whole(url)
    if status.version and data is not None:  # It will be read by ranges, which look for blocks.
        Version(url, status).store(bytearray(data), status.size)
    return status


def _fetch_whole(url: str, first_attempt: Whole | Exception | None = None) -> Whole:
    made = [] if first_attempt is None else [first_attempt]

    def request() -> Whole:
        if made:
            if isinstance(answer := made.pop(), Exception):
                raise answer
            return answer
        with store_of(url).whole() as (status, pieces):
            if status.size > LONGEST_REQUEST:
                return status, None
            kept, size = list[bytes](), 0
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
        Latest(url).keep(status, data)
    return status, data
