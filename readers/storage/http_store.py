"""Single requests over HTTP."""

import asyncio
import contextlib
import re
import time
import urllib.parse
import urllib.request
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from .store import UNKNOWN_SIZE, Status, Store, Whole
from .urls import ChangedError

_CONNECT_SECONDS, _SILENCE_SECONDS = 15, 30
_LONGEST_WAIT_SECONDS = 1
#: Other values, such as `utf-8`, are common mistakes of uploaders, and change no byte.
_COMPRESSIONS = re.compile(r"gzip|deflate|\bbr\b|zstd|compress")
#: What may not stand in a URL's path or query as it is.
_UNQUOTED = re.compile(r"[^A-Za-z0-9%/:?@!$&'()*+,;=\[\]~._-]|%(?![0-9A-Fa-f]{2})")


def session_options(given: dict[str, Any]) -> dict[str, Any]:
    """aiohttp's settings, under the user's own. `trust_env` slows each request, so it is set only for a proxy."""
    proxies = urllib.request.getproxies_environment()
    return {"trust_env": "http" in proxies or "https" in proxies, "requote_redirect_url": False, **given}


class HttpStore(Store):
    """Uses fsspec's session and options, but not its reading, which takes an outage for a missing file and a whole
    file for the range that it asked for.
    """

    def _wait(self, function: Any, *args: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self.system.loop, function, *args)

    async def _request(self, method: str, headers: dict[str, str]) -> Any:
        import aiohttp

        options = {"allow_redirects": True, **self.system.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        if "timeout" not in self.system.client_kwargs:
            limits = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
            options.setdefault("timeout", limits)
        return await (await self.system.set_session()).request(method, self._as_written(), **options)

    @contextlib.contextmanager
    def _response(self, method: str, headers: dict[str, str]) -> Iterator[Any]:
        async def with_what_has_arrived() -> tuple[Any, bytes]:
            """A small file comes with its headers, which saves a second change of threads."""
            response = await self._request(method, headers)
            return response, b"" if response.content.exception() else response.content.read_nowait()

        response, self._arrived = self._wait(with_what_has_arrived)
        try:
            yield response
        finally:
            if response.connection is not None:  # A complete answer has given it back.
                self.system.loop.call_soon_threadsafe(response.release)

    def _as_written(self) -> Any:
        """A signature covers a URL's very characters, so only what cannot be sent as it is gets quoted."""
        url = self.system.encode_url(self.url)
        if self.system.encoded or not re.search("[%?]", self.url):
            return url
        written = urllib.parse.urlsplit(self.url)
        path, query = (_UNQUOTED.sub(lambda m: urllib.parse.quote(m[0]), part) for part in written[2:4])
        if {".", ".."} & set(path.split("/")):  # A client resolves these.
            path = url.raw_path
        return url.build(scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True)

    def _body(self, response: Any) -> Iterator[bytes]:
        if self._arrived:
            yield self._arrived
        while not response.content.at_eof() and (piece := self._wait(response.content.readany)):
            yield piece

    def status(self) -> Status:
        with self._response("HEAD", {}) as response:
            if response.status == 200 and response.content_length != 0:
                return _status(response)
        with self.whole() as (status, _):  # A signed URL allows nothing but GET.
            return status

    @contextlib.contextmanager
    def whole(self) -> Iterator[tuple[Status, Iterator[bytes]]]:
        with self._response("GET", {}) as response:
            response.raise_for_status()
            yield _status(response), self._body(response)

    async def _small_file(self, largest: int) -> Whole | None:
        """None for a file that turns out to be too large only while it arrives."""
        async with await self._request("GET", {}) as response:
            response.raise_for_status()
            status, data = _status(response), bytearray()
            if status.size > largest:
                return status, None
            try:
                async for piece in response.content.iter_any():
                    data += piece
                    if len(data) > largest:
                        return None
            except Exception:
                if status.size == UNKNOWN_SIZE:
                    raise
        if status.size == UNKNOWN_SIZE:
            status = status._replace(size=len(data))
        return status, bytes(data) if len(data) == status.size else None

    def pieces(self, start: int, end: int, status: Status) -> Generator[tuple[int, bytes], None, None]:
        with self._response("GET", {"Range": f"bytes={start}-{end - 1}"}) as response:
            if response.status == 416:
                raise ChangedError(self.url)
            response.raise_for_status()
            offset, size = 0, response.content_length
            if response.status == 206:
                served = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
                if served is None or int(served[1]) != start:
                    raise ConnectionError("the server sent another range than the one asked for")
                offset, size = start, None if served[2] == "*" else int(served[2])
            version = _version(response)
            if size not in (None, status.size) or (version and status.version and version != status.version):
                raise ChangedError(self.url)
            for piece in self._body(response):
                yield offset, piece
                offset += len(piece)

    def is_pattern(self) -> bool:
        return re.match(r"\w+://[^/]*/[^?]*[*[]", self.url) is not None


def first_attempts(stores: Sequence[HttpStore], most: int, largest: int) -> dict[str, Whole | Exception | None]:
    """One request for each of the first files, `most` at a time. Coroutines take half the CPU time of threads.

    No further one is begun after a failure, or once the caller has waited for a while.
    """
    waiting, end = deque(stores), time.monotonic() + _LONGEST_WAIT_SECONDS
    answers: dict[str, Whole | Exception | None] = {}

    async def serve() -> None:
        while waiting and time.monotonic() < end:
            store = waiting.popleft()
            try:
                answers[store.url] = await store._small_file(largest)
            except Exception as error:
                answers[store.url] = error
                waiting.clear()

    async def all_served() -> None:
        await asyncio.gather(*(serve() for _ in stores[:most]))

    stores[0]._wait(all_served)
    return answers


def _status(response: Any) -> Status:
    size, encoding = response.content_length, response.headers.get("Content-Encoding", "").lower()
    compression = encoding if _COMPRESSIONS.search(encoding) else ""
    return Status(UNKNOWN_SIZE if size is None else size, _version(response), compression)


def _version(response: Any) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
