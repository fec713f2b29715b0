"""Finding and opening users' files, by path or by URL. File readers open their input through here."""

import contextlib
import glob
import io
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from .. import kernels
from ..errors import ConfigError, require
from ..host.system import open_descriptor
from . import archives, remote
from .concurrency import together
from .patterns import local_matches, unlisted
from .urls import is_url as is_url
from .urls import shown as shown

PathName = str | os.PathLike[str]
#: One file, a glob pattern, or a list of them.
Paths = PathName | Sequence[PathName]

_LARGEST_SMALL_FILE = 64 << 20
LONGEST_POINTER = 200
#: A read that takes longer than this, and than a copy of its bytes, has waited for the disk.
_WARM_SECONDS, _WARM_BYTES_A_SECOND = 1e-4, 2e9


class NoMatchError(ConfigError):
    """A path or a pattern names nothing."""


class WorkingFolder:
    """The working directory at the time that a reader is built, so that its paths survive a later `chdir`.

    A reader keeps one, opens `locate(path)`, and shows and yields the path as it was given.
    """

    def __init__(self) -> None:
        self.path = ""
        with contextlib.suppress(FileNotFoundError):  # It was deleted, so only absolute paths can work.
            self.path = os.getcwd()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker on a host without this folder starts from its own working directory."""
        self.path = state["path"] if os.path.isdir(state["path"]) else ""

    def locate(self, path: str) -> str:
        return path if is_url(path) else os.path.join(self.path, path)


def expand(paths: Paths) -> list[str]:
    """The files or folders that `paths` names. A list keeps its order, and a pattern's matches are sorted."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, (str, os.PathLike)) else paths)]
    require(names, "path is an empty list. Name at least one file.")
    names = list(map(os.path.expanduser, names))
    return [match for matches in together(_matches, names, names) for match in matches]


def _matches(name: str) -> list[str]:
    if matches := remote.expand(name) if is_url(name) else local_matches(name):
        return matches
    relative = not (is_url(name) or os.path.isabs(name))
    hint = f" Relative paths start at the working directory, {os.getcwd()}." if relative else ""
    if "{" in name or ("::" in name and not is_url(name)):
        hint += " To name several files, give a list or a pattern with *."
    raise NoMatchError(f"{shown(name)}: no such file or folder. Correct the path.{hint}")


def escaped(folder: str) -> str:
    """A folder's path as the start of a pattern."""
    return folder if is_url(folder) or archives.inside(folder) else glob.escape(folder)


def is_folder(path: str) -> bool:
    """A zip archive counts as one."""
    if not is_url(path):
        zipped = archives.inside(path, or_whole=True)
        return zipped[0].is_folder(zipped[1]) if zipped else os.path.isdir(path)
    try:
        size_and_version(path)
    except IsADirectoryError:
        return True
    except FileNotFoundError:
        pass
    return False


def is_file(path: str) -> bool:
    """For a local path."""
    zipped = archives.inside(path)
    return zipped[0].row_of(zipped[1]) is not None if zipped else os.path.isfile(path)


def entries(folder: str) -> list[tuple[str, bool]]:
    """The sorted names in a local folder, each with whether it is a folder too."""
    if zipped := archives.inside(folder, or_whole=True):
        return sorted(zipped[0].entries(zipped[1]))
    try:
        with os.scandir(folder) as found:
            return sorted((entry.name, entry.is_dir()) for entry in found)
    except PermissionError as error:
        raise unlisted(folder, error) from None


def refuse_pointer(path: str, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise ConfigError(f"{shown(path)} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")


def open_binary(path: str) -> BinaryIO:
    """A seekable file."""
    if is_url(path):
        return remote.open_binary(path)
    if zipped := archives.inside(path):
        return io.BytesIO(zipped[0].read(zipped[1]))
    return open(path, "rb", opener=lambda name, flags: open_descriptor(name))


def read_bytes(path: str) -> bytes:
    """A whole file."""
    sys.audit("feedline.read", path, "r", 0)  # `cache` listens, and Python's own event misses most of these reads.
    if is_url(path):
        data = remote.read_bytes(path)
    elif ".zip" in path.lower() and (zipped := archives.inside(path)):
        data = zipped[0].read(zipped[1])
    else:
        data = _read_local(path)
    if len(data) <= LONGEST_POINTER:
        refuse_pointer(path, data)
    return data


def _read_local(path: str) -> bytes:
    """This runs once per image, so it makes no file object and reads only once."""
    found = kernels.native.read_file(path) if kernels.enabled else None
    if isinstance(found, bytes):
        return found
    descriptor = open_descriptor(path) if found is None else found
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


def read_many(paths: Sequence[str], reach: Callable[[int], object] = lambda number: None) -> list[bytes]:
    """Whole files, in order. The first that fails raises. `reach` gets each file's number before it is waited for."""
    contents, slow = [], 0
    with fetched_ahead(paths):
        for number, path in enumerate(paths):
            reach(number)
            began = time.perf_counter()
            contents.append(read_bytes(path))
            if slow < 2:  # Advice costs two more calls for each file, so it awaits two slow reads in a row.
                waited = time.perf_counter() - began > _WARM_SECONDS + len(contents[-1]) / _WARM_BYTES_A_SECOND
                if (slow := slow + 1 if waited else 0) == 2:
                    _advise(paths[number + 1 :])
    return contents


def _advise(paths: Sequence[str]) -> None:
    """Has the system fetch these files side by side."""
    for path in filter(os.path.isfile, paths) if hasattr(os, "posix_fadvise") else ():
        with contextlib.suppress(OSError):
            descriptor = open_descriptor(path)
            try:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def fetched_ahead(paths: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Fetches the URLs among `paths` together. Within the block, `read_bytes` gives each one's bytes or its error."""
    urls = [path for path in paths if "://" in path and is_url(path)]
    return remote.fetched_ahead(urls) if urls else contextlib.nullcontext()


def read_small(path: str, what: str) -> bytes:
    """A file of settings, such as a dictionary. A path that names the data by mistake is refused, and not read."""
    with open_binary(path) as file:
        size = file.seek(0, os.SEEK_END) if file.seekable() else 0
        if size:
            file.seek(0)
        if size <= _LARGEST_SMALL_FILE:
            data = file.read(size or _LARGEST_SMALL_FILE + 1)  # A pipe tells no size.
            if len(data) <= _LARGEST_SMALL_FILE:
                refuse_pointer(path, data)
                return data
    raise ConfigError(f"{shown(path)} has over {_LARGEST_SMALL_FILE >> 20} MiB, too much for {what}. Correct the path.")


def size_and_version(path: str) -> tuple[int, str]:
    """A file's size, and a token that changes whenever the file does."""
    if is_url(path):
        return remote.size_and_version(path)
    if zipped := archives.inside(path):
        _, _, size, crc, _ = zipped[0].facts(zipped[1])
        return size, f"{size}-{crc}-{zipped[0].stamp}"
    status = os.stat(path)
    # `cp -p` and rsync set the modification time, but nothing can set the time of the last change.
    return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}-{status.st_ctime_ns}"
