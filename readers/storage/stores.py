"""Single requests for a remote file, through fsspec, and what their failures mean."""

import contextlib
import errno
import os
import re
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from ..errors import ConfigError, ReaderError
from ..host.imports import MissingLibraryError, optional
from .urls import shown

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "remote", "https": "remote"}
#: What the file systems call the entries of `info` that change with a file.
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created")
#: The providers' classes, by name since their packages are optional.
_REFUSALS = {"PermissionError", "NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "GoogleAuthError"}
_CONNECT_SECONDS, _SILENCE_SECONDS = 15, 30

# fsspec makes new file systems after a fork. The inherited ones must never be collected: they would close
# connections that the parent still uses.
_file_systems: dict[int, Any] = {}


class Status(NamedTuple):
    size: int
    #: Empty if the store gives nothing that tells one version from the next.
    version: str


class ChangedError(ReaderError):
    """Parts of two versions of a file must not be mixed."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{shown(url)} changed while it was being read. Build the reader again to read the new file.")


class Store:
    """A file in any of fsspec's file systems."""

    def __init__(self, url: str, system: Any, path: str) -> None:
        self.url, self.system, self.path = url, system, path

    def status(self) -> Status:
        self.system.invalidate_cache()
        info = self.system.info(self.path)
        if info["type"] == "directory":
            raise IsADirectoryError
        return Status(int(info["size"]), " ".join(str(info[key]) for key in _VERSION_KEYS if info.get(key)))

    def pieces(self, start: int, end: int, status: Status) -> Generator[tuple[int, bytes], None, None]:
        """(offset, bytes) in order. They begin at `start` or at 0, and may stop short or run on."""
        try:
            data = self.system.cat_file(self.path, start=start, end=end)
        except OSError as error:
            if error.errno != errno.EINVAL:  # The range lies past the end, if the file has shrunk.
                raise
            data = b""
        # One answer that holds the whole file cannot be a mix, and that spares each image a request.
        if (start or len(data) != status.size) and self.status() != status:
            raise ChangedError(self.url)
        yield (0 if len(data) == status.size else start), data

    def is_pattern(self) -> bool:
        return re.search(r"[*?[]", self.path) is not None

    def matches(self) -> list[str]:
        self.system.invalidate_cache()
        return sorted(
            self.url.replace(self.path, match, 1) if self.path in self.url else self.system.unstrip_protocol(match)
            for match in self.system.glob(self.path)
        )


class HttpStore(Store):
    """Uses fsspec's session and options, but not its reading, which takes an outage for a missing file and a whole
    file for the range that it asked for.
    """

    def _wait(self, function: Any, *args: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self.system.loop, function, *args)

    @contextlib.contextmanager
    def _response(self, method: str, headers: dict[str, str]) -> Iterator[Any]:
        import aiohttp

        options = {"allow_redirects": True, **self.system.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity", **headers}
        if "timeout" not in self.system.client_kwargs:
            limits = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_SILENCE_SECONDS)
            options.setdefault("timeout", limits)

        async def request() -> Any:
            session = await self.system.set_session()
            return await session.request(method, self.system.encode_url(self.url), **options)

        response = self._wait(request)
        try:
            yield response
        finally:
            self.system.loop.call_soon_threadsafe(response.release)

    def _body(self, response: Any) -> Iterator[bytes]:
        while piece := self._wait(response.content.readany):
            yield piece

    def status(self) -> Status:
        with self._response("HEAD", {}) as response:
            if response.status == 200 and response.content_length:
                return Status(response.content_length, _version(response))
        with self._response("GET", {}) as response:  # A signed URL allows nothing else.
            response.raise_for_status()
            size = response.content_length
            return Status(sum(map(len, self._body(response))) if size is None else size, _version(response))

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


def _version(response: Any) -> str:
    return str(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")


def store_of(url: str) -> Store:
    protocol = url.partition(":")[0]
    package = f"'feedline[{_EXTRAS.get(protocol, 'remote')}]'"
    fsspec = optional("fsspec", f"Reading {shown(url)}", package)
    try:
        system, path = fsspec.core.url_to_fs(url)
    except ImportError as error:
        advice = f"Run: pip install {package}" if protocol in _EXTRAS else "Install it."
        raise MissingLibraryError(f"Reading {shown(url)} needs a missing package ({error}). {advice}") from None
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{shown(url)}: {_words(error)}. Correct the URL, or fsspec's options for it.") from None
    _file_systems[id(system)] = system
    return (HttpStore if "http" in system.protocol else Store)(url, system, path)


def explained(error: Exception, url: str) -> Exception:
    """A store's error in feedline's terms. Whatever is unknown is an outage, so that no sample is blamed for it."""
    if isinstance(error, (ReaderError, MemoryError)):
        return error
    kinds = {kind.__name__ for kind in type(error).__mro__}
    code = getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(error, FileNotFoundError) or code in (404, 410):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), shown(url))
    if isinstance(error, IsADirectoryError):
        return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), shown(url))
    problem = f"HTTP {code}" if isinstance(code, int) else _words(error)
    if kinds & _REFUSALS or code in (401, 403, 407) or str(error).startswith("Forbidden"):
        return ConfigError(
            f"{shown(url)}: access was refused ({problem}). Check the credentials, which come from the provider's "
            "environment variables or from fsspec's configuration."
        )
    if kinds & {"SSLCertVerificationError", "InvalidURL", "ParamValidationError"} or code in (400, 405, 414):
        return ConfigError(f"{shown(url)} cannot be requested ({problem}). Check the URL and the server's set-up.")
    return ConnectionError(f"{shown(url)} cannot be read now ({problem}). Check the network and the server.")


def _words(error: Exception) -> str:
    """Libraries quote URLs in their messages, secrets and all."""
    return re.sub(r"\w+://\S+", lambda url: shown(url[0]), str(error)).rstrip(".") or type(error).__name__
