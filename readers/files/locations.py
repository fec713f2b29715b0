"""Finding and opening users' files. File readers open their input through here."""

import glob
import os
import re
from collections.abc import Sequence
from typing import BinaryIO

from ..errors import ConfigError, require

PathName = str | os.PathLike[str]
#: One file, a glob pattern, or a list of them.
Paths = PathName | Sequence[PathName]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(://|::.*://)")
_SECRETS = re.compile(r"(?<=://)[^/]*@|\?[^/=]*=.*")
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def is_url(path: PathName) -> bool:
    """Whether fsspec opens `path`, as it does `s3://bucket/key`. A URL must stay a str: `Path` would fold its `//`."""
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def shown(path: PathName) -> str:
    """A path for messages. A URL loses its user, password and query, which can hold secrets."""
    return _SECRETS.sub("", path) if isinstance(path, str) and is_url(path) else os.fspath(path)


def expand(paths: Paths) -> list[str]:
    """The files or folders that `paths` names. A list keeps its order, and a pattern's matches are sorted."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
    require(names, "path is an empty list. Name at least one file.")
    found = []
    for name in map(os.path.expanduser, names):
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            hint = "" if os.path.isabs(name) else f" Relative paths start at the working directory, {os.getcwd()}."
            raise ConfigError(f"{name}: no such file or folder. Correct the path.{hint}")
        found.extend(matches)
    return found


def open_binary(path: str) -> BinaryIO:
    """A seekable file."""
    return open(path, "rb")


def read_range(path: str, start: int, length: int) -> bytes:
    """Up to `length` bytes from `start`. It shares no file position, so it is safe after a fork."""
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, start)


def read_bytes(path: str) -> bytes:
    """A whole file. This runs once per image, so it makes no file object and reads only once."""
    descriptor = os.open(path, _READ_ONLY)
    try:
        size = os.fstat(descriptor).st_size
        data = os.read(descriptor, size + 1)
        if len(data) == size:
            return data
        with open(descriptor, "rb", buffering=0, closefd=False) as rest:  # A pipe, a growing file or a short read.
            return data + rest.readall()
    except IsADirectoryError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def size_and_version(path: str) -> tuple[int, str]:
    """A file's size, and a token that changes whenever the file does."""
    status = os.stat(path)
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}"
