"""Finding and opening users' files, by path or by URL. File readers open their input through here."""

import glob
import os
from collections.abc import Sequence
from typing import BinaryIO

from ..errors import ConfigError, require
from . import remote
from .urls import is_url as is_url
from .urls import shown as shown

PathName = str | os.PathLike[str]
#: One file, a glob pattern, or a list of them.
Paths = PathName | Sequence[PathName]

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def expand(paths: Paths) -> list[str]:
    """The files or folders that `paths` names. A list keeps its order, and a pattern's matches are sorted."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
    require(names, "path is an empty list. Name at least one file.")
    found = []
    for name in map(os.path.expanduser, names):
        if is_url(name):
            matches = remote.expand(name)
        else:
            matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
        if not matches:
            relative = not (is_url(name) or os.path.isabs(name))
            hint = f" Relative paths start at the working directory, {os.getcwd()}." if relative else ""
            raise ConfigError(f"{shown(name)}: no such file or folder. Correct the path.{hint}")
        found.extend(matches)
    return found


def open_binary(path: str) -> BinaryIO:
    """A seekable file."""
    return remote.open_binary(path) if is_url(path) else open(path, "rb")


def read_range(path: str, start: int, length: int, version: str) -> bytes:
    """Up to `length` bytes from `start`. A remote file must still be the `version` that `size_and_version` gave."""
    if is_url(path):
        return remote.read_range(path, start, length, version)
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), length, start)


def read_bytes(path: str) -> bytes:
    """A whole file. This runs once per image, so it makes no file object and reads only once."""
    if is_url(path):
        return remote.read_bytes(path)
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
    if is_url(path):
        return remote.size_and_version(path)
    status = os.stat(path)
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}"
