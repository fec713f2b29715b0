"""Zip archives as folders: `photos.zip/train/1.jpg` is a file, and `photos.zip` and `photos.zip/train` are folders."""

import bisect
import errno
import itertools
import os
import posixpath
import re
import stat
import struct
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError, require
from ..host.system import open_descriptor, read_at
from .urls import ChangedError

ZIP_END = re.compile(r"\.zip(?=[/\\]|$)", re.IGNORECASE)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF8 = 1, 0x800
#: The most that is unpacked into memory: of one file, and of all those that are read by ranges.
_MOST_UNPACKED = 1 << 30
_MOST_OPEN = 32


class Archive:
    """The sorted names and the places of the files, packed into buffers that forked workers share untouched."""

    def __init__(self, path: str) -> None:
        self.path, self._descriptor = path, open_descriptor(path)
        weakref.finalize(self, os.close, self._descriptor)
        self.stamp = _stamp(os.fstat(self._descriptor))
        try:
            with zipfile.ZipFile(path) as file:
                members = {name: info for info in file.infolist() if not (name := _name(info)).endswith(b"/")}
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise ConfigError(f"{path} is no zip archive, or it is cut short ({error}). Copy it again.") from None
        names = sorted(members)
        self._names, self._bounds = b"".join(names), np.cumsum([0, *map(len, names)])
        self._table = np.array([_place(members[name]) for name in names], np.int64)

    def _name_at(self, row: int) -> bytes:
        return self._names[self._bounds.item(row) : self._bounds.item(row + 1)]

    def _first_from(self, name: bytes) -> int:
        return bisect.bisect_left(range(len(self._table)), name, key=self._name_at)

    def row_of(self, name: bytes) -> int | None:
        row = self._first_from(name)
        return row if row < len(self._table) and self._name_at(row) == name else None

    def entries(self, folder: bytes) -> Iterator[tuple[str, bool]]:
        """Each name in a folder, and whether it is a folder too."""
        prefix = folder and folder + b"/"
        row = self._first_from(prefix)
        while row < len(self._table) and (name := self._name_at(row)).startswith(prefix):
            own, slash, _ = name[len(prefix) :].partition(b"/")
            yield own.decode(errors="surrogateescape"), bool(slash)
            row = self._first_from(prefix + own + b"0") if slash else row + 1  # "0" follows "/".

    def is_folder(self, name: bytes) -> bool:
        return not name or any(itertools.islice(self.entries(name), 1))

    def facts(self, name: bytes) -> list[int]:
        """Where a file's header is, its packed size, its size, its CRC, and how it is packed."""
        if (row := self.row_of(name)) is None:
            code = errno.EISDIR if self.is_folder(name) else errno.ENOENT
            raise OSError(code, os.strerror(code), self.shown(name))
        return self._table[row].tolist()  # type: ignore[no-any-return]

    def shown(self, name: bytes) -> str:
        return f"{self.path}/{name.decode(errors='surrogateescape')}"

    def data_start(self, name: bytes, header: int) -> int:
        mark, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(self.part(name, header, _LOCAL_HEADER.size))
        if mark != b"PK\3\4":
            raise self._damaged(name)
        return int(header + _LOCAL_HEADER.size + name_bytes + extra_bytes)

    def part(self, name: bytes, start: int, length: int) -> bytes:
        if start < 0 or start + length > self.stamp[0]:
            raise self._damaged(name)
        data = read_at(self._descriptor, length, start)
        if _stamp(os.fstat(self._descriptor))[:2] != self.stamp[:2]:
            raise ChangedError(self.path)
        return data

    def read(self, name: bytes) -> bytes:
        header, packed, size, crc, method = self.facts(name)
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            how = "has a password" if method < 0 else f"is packed by method {method}, and not by deflate"
            raise ConfigError(f"{self.shown(name)} {how}. Unpack the archive, or pack it again with plain `zip`.")
        if max(size, packed) > _MOST_UNPACKED:
            raise ConfigError(f"{self.shown(name)} has over 1 GiB, too much to hold in memory. Unpack the archive.")
        data = self.part(name, self.data_start(name, header), packed)
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1) if method else data
        except zlib.error:
            raise self._damaged(name) from None
        if len(data) != size or zlib.crc32(data) != crc:
            raise self._damaged(name)
        return data

    def _damaged(self, name: bytes) -> DataError:
        return DataError(f"{self.shown(name)} is damaged in its archive. Copy the archive again.", "damaged file")


class Member:
    """A file that is read by ranges: in place if it is not compressed, and else from memory."""

    def __init__(self, archive: Archive, name: bytes) -> None:
        self._archive, self._name = archive, name
        header, _, self.size, self._crc, method = archive.facts(name)
        self._start, self._content = archive.data_start(name, header), None
        if method != zipfile.ZIP_STORED:
            require(
                self.size + sum(member.size for member in _held) <= _MOST_UNPACKED,
                f"{archive.shown(name)}: compressed files that are read in parts are held in memory, and these have "
                "over 1 GiB. Unpack the archive, or pack it without compression (zip -0).",
            )
            self._content = archive.read(name)
            _held.add(self)

    def __getstate__(self) -> tuple[str, int]:
        return self._archive.shown(self._name), self._crc

    def __setstate__(self, state: tuple[str, int]) -> None:
        if (found := inside(state[0])) is None or found[0].facts(found[1])[3] != state[1]:
            raise ChangedError(state[0])
        Member.__init__(self, *found)

    def read(self, start: int, length: int) -> bytes:
        length = max(0, min(length, self.size - start))
        if self._content is None:
            return self._archive.part(self._name, self._start + start, length)
        return self._content[start : start + length]


def inside(path: str, or_whole: bool = False) -> tuple[Archive, bytes] | None:
    """The archive that a path leads into, and the name in it. `or_whole` takes the archive itself as its top folder."""
    for found in ZIP_END.finditer(path):
        outer, name = path[: found.end()], path[found.end() :]
        try:
            status = os.stat(outer)
        except (OSError, ValueError):
            return None
        if stat.S_ISREG(status.st_mode) and (name or or_whole):
            archive = _archives.get(outer := os.path.abspath(outer))
            if archive is None or archive.stamp != _stamp(status):
                archive = _archives[outer] = Archive(outer)
                for old in list(_archives)[:-_MOST_OPEN]:
                    _archives.pop(old, None)
            return archive, posixpath.normpath(name.replace(os.sep, "/") or "/").lstrip("/").encode(
                errors="surrogateescape"
            )
    return None


def _name(info: zipfile.ZipInfo) -> bytes:
    """The name's own bytes, as `unzip` keeps them: macOS writes UTF-8 without saying so, and PowerShell backslashes."""
    name = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8 else "cp437").replace(b"\\", b"/")
    return name.removeprefix(b"./").lstrip(b"/") or b"/"


def _place(info: zipfile.ZipInfo) -> tuple[int, ...]:
    sizes = (min(number, 1 << 62) for number in (info.header_offset, info.compress_size, info.file_size))
    return *sizes, info.CRC, -1 if info.flag_bits & _ENCRYPTED else info.compress_type


def _stamp(status: os.stat_result) -> tuple[Any, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ino


_archives: dict[str, Archive] = {}
_held: "weakref.WeakSet[Member]" = weakref.WeakSet()
