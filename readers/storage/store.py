"""Single requests for a remote file, through fsspec."""

import contextlib
import errno
import re
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from ..errors import ConfigError
from .patterns import listed_matches, with_plain_brackets
from .urls import ChangedError, shown

#: What the file systems call the entries of `info` that change with a file. fsspec fixes no such name.
_VERSION_KEYS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created")
_OTHER_VERSION_KEY = re.compile(r"modif|mtime|update|etag|md5|checksum|content_hash|^(sha|blob_id|rev)$", re.IGNORECASE)
#: Ends the version of an object that its store unpacks on the way, which then has no ranges and no known size.
_UNPACKED = " unpacked"
UNKNOWN_SIZE = -1
_FINDS = {"find", "_find"}


class Status(NamedTuple):
    size: int
    #: Empty if the store gives nothing that tells one version from the next.
    version: str
    #: The compression that the bytes arrive in, by the server's Content-Encoding.
    encoding: str = ""


#: What one request for a whole file gave. None: the file is large or the answer broke off, so use ranges.
Whole = tuple[Status, bytes | None]


class Store:
    """A file in any of fsspec's file systems."""

    def __init__(self, url: str, system: Any, path: str) -> None:
        self.url, self.system, self.path = url, system, path

    def _info(self) -> Any:
        self.system.invalidate_cache()
        return self.system.info(self.path)

    def status(self) -> Status:
        info = self._info()
        if info["type"] == "directory":
            raise IsADirectoryError
        others = sorted(key for key in info if key not in _VERSION_KEYS and _OTHER_VERSION_KEY.search(key))
        # Cloud Storage's generation is the content's. Its times also change with the storage class.
        keys = ["generation"] if info.get("generation") else [*_VERSION_KEYS, *others]
        version = " ".join(str(info[key]) for key in keys if info.get(key))
        if info.get("contentEncoding") == "gzip":  # Cloud Storage lists the compressed size.
            return Status(UNKNOWN_SIZE, version and version + _UNPACKED, "gzip")
        return Status(UNKNOWN_SIZE if info["size"] is None else int(info["size"]), version)

    @contextlib.contextmanager
    def whole(self) -> Iterator[tuple[Status, Iterator[bytes]]]:
        """The status, and the bytes if they are asked for. One answer that holds a whole file cannot be a mix."""
        status = self.status()

        def content() -> Iterator[bytes]:
            if status.size == UNKNOWN_SIZE:
                yield self.system.cat_file(self.path)
            elif status.size:  # A range spares s3fs a request for the size. The further byte shows growth.
                yield self._range(0, status.size + 1)

        yield status, content()

    def _range(self, start: int, end: int) -> bytes:
        try:
            return self.system.cat_file(self.path, start=start, end=end)  # type: ignore[no-any-return]
        except OSError as error:
            if error.errno != errno.EINVAL:  # The range lies past the end, if the file has shrunk.
                raise
            return b""

    def pieces(self, start: int, end: int, status: Status) -> Generator[tuple[int, bytes], None, None]:
        """(offset, bytes) in order. They begin at `start` or at 0, and may stop short or run on."""
        data = self.system.cat_file(self.path) if status.version.endswith(_UNPACKED) else self._range(start, end)
        now = self.status()
        if now.version != status.version or now.size not in (status.size, UNKNOWN_SIZE):
            raise ChangedError(self.url)
        if len(data) > end - start and len(data) != status.size:
            raise ConfigError(
                f"{shown(self.url)} is listed with {status.size:,} bytes, but the store sent {len(data):,}. "
                "If it is stored with a Content-Encoding, store it without."
            )
        yield (0 if len(data) == status.size else start), data

    def is_pattern(self) -> bool:
        return re.search(r"[*?[]", self.path) is not None

    def matches(self) -> list[str]:
        self.system.invalidate_cache()
        with contextlib.suppress(FileNotFoundError):
            if matches := self._matches(self.path):
                return matches
        return self._matches(with_plain_brackets(self.path)) if "[" in self.path else []

    def _matches(self, pattern: str) -> list[str]:
        # A store with a `find` of its own lists all keys below a prefix at once, and raises if that fails.
        owners = {vars(cls)[name].__module__ for cls in type(self.system).__mro__ for name in _FINDS & vars(cls).keys()}
        if owners <= {"fsspec.spec", "fsspec.asyn"}:
            found = listed_matches(pattern, lambda folder: self.system.ls(folder, detail=True))
        else:
            found = self.system.glob(pattern)
        return sorted(
            self.url.replace(self.path, match, 1) if self.path in self.url else self.system.unstrip_protocol(match)
            for match in found
        )
