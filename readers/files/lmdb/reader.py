"""LMDB databases in the layout of OCR data sets: `num-samples`, then `image-N` and `label-N` from N = 1."""

import bisect
import itertools
import os
import threading
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from ...engine import Field, Sample, Spec, Traits
from ...errors import ConfigError, DataError, require
from ...file_reader import FileReader
from ...host.imports import optional
from ...storage.locations import PathName, Paths, expand, is_url, shown
from ...storage.ranges import RangeFile
from ...storage.textfile import as_text
from ..writer import BUFFER_BYTES, ROW_OVERHEAD, Writer, local_path
from .pages import check_pages

_COUNT_KEY, _IMAGE_KEY, _LABEL_KEY = b"num-samples", b"image-%09d", b"label-%09d"
_DATA_FILE = "data.mdb"
_SPEC = {"image": Field(bytes), "label": Field(str)}


class LMDB(FileReader):
    """LMDB databases with the keys `num-samples`, `image-000000001` and `label-000000001`, as OCR data sets have.

    Yields `image`, the encoded bytes, and `label`.

    Args:
        path: A database, or a tree of them, which are read in sorted order, one after another.
        interleave: Takes one record from each unfinished database in turn.
        trust_count: Leaves out records beyond `num-samples`, where they would be refused.

    Example:
        reader_function: lmdb
        path: data/training
    """

    traits = Traits(unsaved=("path", "trust_count"))

    def __init__(self, path: Paths, interleave: bool = False, trust_count: bool = False) -> None:
        self.databases: list[_Database] = []
        names = [name for name in expand(path) if not _is_lock(name)]
        require(names, f"path names only a lock file. Name the database, or the folder that holds {_DATA_FILE}.")
        for name in names:
            require(not is_url(name), f"{shown(name)}: LMDB maps its file into memory. Copy it to a local folder.")
            files = list(_data_files(name, set()))
            require(files, f"{name}: there is no {_DATA_FILE} in or below this folder. Correct the path.")
            self.databases.extend(map(_Database, files))
        for database in self.databases:
            require(
                trust_count or not database.uncounted,
                f"{database.file} holds {database.uncounted}, which would never be read: records are numbered from 1 "
                f"to num-samples, which is {database.count}. Correct the database, or set trust_count: true.",
            )
        # In each stretch of indices a fixed group of databases takes turns: (first record, group).
        if interleave:
            counts = sorted({0, *(database.count for database in self.databases)})
            self.stretches = [(first, [d for d in self.databases if d.count > first]) for first in counts[:-1]]
        else:
            self.stretches = [(0, [database]) for database in self.databases]
        sizes = ((min(d.count for d in group) - first) * len(group) for first, group in self.stretches)
        self.starts = [0, *itertools.accumulate(sizes)]

    def __len__(self) -> int:
        return self.starts[-1]

    def natural_spec(self) -> Spec:
        return dict(_SPEC)

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(repr([(d.count, d.some_labels) for d in self.databases]).encode()):08x}"

    def _locate(self, index: int) -> tuple["_Database", int]:
        which = bisect.bisect_right(self.starts, index) - 1
        first, group = self.stretches[which]
        turn, member = divmod(index - self.starts[which], len(group))
        return group[member], first + turn + 1

    def origin(self, index: int) -> str:
        database, number = self._locate(index)
        return f"{database.file} record {number}"

    def read(self, index: int) -> Sample:
        database, number = self._locate(index)
        keys = _IMAGE_KEY % number, _LABEL_KEY % number
        image, label = database.get(*keys)
        if image is None or label is None:
            raise DataError(
                f"the key {keys[image is not None].decode()} is missing, although num-samples is {database.count}. "
                "Records are numbered from 1. Write the database again, or set on_error.",
                "missing key",
            )
        try:
            return {"image": image, "label": as_text(label)}
        except UnicodeDecodeError:
            raise DataError(f"the label {label!r:.60} is not UTF-8. Store it as UTF-8.", "bad label") from None

    def close(self) -> None:
        for database in self.databases:
            database.handle = None


class LMDBWriter(Writer):
    """Writes a database into the folder `path`. Use it in a `with` block, and call `write` with each row.

    A row has `image`, the encoded bytes, and `label`, a text.
    """

    def __init__(self, path: PathName, overwrite: bool = False) -> None:
        library = _library()
        super().__init__(local_path(path), [_DATA_FILE], _SPEC, overwrite)
        self._pending: list[tuple[bytes, bytes]] = []
        self._buffered = 0
        self._environment = library.open(self._staged(_DATA_FILE), subdir=False, lock=False, sync=False, mode=0o666)

    def _encode(self, sample: Sample) -> tuple[bytes, bytes]:
        return bytes(sample["image"]), str(sample["label"]).encode()

    def _append(self, encoded: tuple[bytes, bytes]) -> None:
        self._pending += zip((_IMAGE_KEY % (self._count + 1), _LABEL_KEY % (self._count + 1)), encoded, strict=True)
        self._buffered += sum(map(len, encoded)) + ROW_OVERHEAD
        if self._buffered > BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        while self._pending:
            try:
                with self._environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(self._pending)
                self._pending, self._buffered = [], 0
            except _library().MapFullError:
                self._environment.set_mapsize(2 * self._environment.info()["map_size"])
            except _library().Error as error:
                raise OSError(f"{self._final(_DATA_FILE)} cannot be written ({error})") from None

    def _finish(self) -> None:
        self._pending.append((_COUNT_KEY, b"%d" % self._count))
        self._flush()

    def _release(self) -> None:
        self._environment.close()


def _is_lock(path: str) -> bool:
    """A database that is one file, and no folder, has its lock beside it."""
    beside_its_database = path.endswith("-lock") and os.path.isfile(path.removesuffix("-lock"))
    return beside_its_database or os.path.basename(path) == "lock.mdb"


def _data_files(path: str, above: set[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in above:
        if os.path.isfile(own := os.path.join(path, _DATA_FILE)):
            yield own
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            if entry.is_dir() and not entry.name.startswith("."):
                yield from _data_files(entry.path, above | {real})


class _Database:
    def __init__(self, file: str) -> None:
        self.file, self.real_path = file, os.path.realpath(file)
        data = RangeFile(self.real_path, file)
        self.checked = check_pages(data)
        data.close()
        assert data.original is not None
        self.original = data.original
        self.handle: _Handle | None = None
        [count] = self.get(_COUNT_KEY)
        assert self.handle is not None
        entries = self.handle.entries
        if count is None or not count.strip().isdigit() or len(count) > 20 or int(count) > entries:
            raise DataError(
                f"{file}: num-samples is {'missing' if count is None else repr(count[:30])}, among {entries} keys. "
                "lmdb reads the keys num-samples (the count, in decimal digits), image-000000001, label-000000001 "
                "and so on. For another layout, write a FileReader."
            )
        self.count: int = int(count)
        numbers = range(1, self.count + 1, 1 + self.count // 8)
        self.some_labels: list[bytes | None] = self.get(*(_LABEL_KEY % n for n in numbers))
        outside = (_IMAGE_KEY % number for number in (0, self.count + 1))
        self.uncounted: str = next((key.decode() for key in outside if self.get(key) != [None]), "")
        self.handle = None  # Nothing stays open for a fork to inherit.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "handle": None}

    def get(self, *keys: bytes) -> list[bytes | None]:
        # Touching a mapped page that a file has lost would kill the process, so look at the file first.
        status = self.original.check()
        version = os.getpid(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        handle = self.handle
        try:
            if handle is None or handle.version != version:
                with _lock:
                    handle = self.handle = _handles.setdefault(self.real_path, _Handle())
                    if handle.version != version:
                        handle.open(self.real_path, version, None if self.checked else status.st_size)
            with handle.environment.begin() as transaction:
                values = [transaction.get(key) for key in keys]
        except _library().Error as error:
            if "already open" in str(error):
                raise ConfigError(f"{self.file} is open elsewhere in this process. LMDB needs that closed.") from None
            raise DataError(f"{self.file}: a damaged database, or none ({error}). Copy it again.", "damaged") from None
        self.original.check()
        return values


class _Handle:
    """LMDB allows a process one environment for each file, so readers share it."""

    environment: Any = None
    version: object = None
    entries = 0

    def open(self, file: str, version: object, size: int | None) -> None:
        """`size` is given where the tree is unchecked. It also refuses a sound file whose last pages are free."""
        if self.environment is not None:
            self.version = None
            self.environment.close()
        # Without a lock file, a read-only folder works and any number of workers can read.
        self.environment = _library().open(file, subdir=False, readonly=True, lock=False, readahead=False)
        totals = self.environment.stat()
        if size is not None and (needed := (self.environment.info()["last_pgno"] + 1) * totals["psize"]) > size:
            raise _library().Error(f"it ends at offset {size}, and its pages reach {needed}")
        self.entries, self.version = totals["entries"], version


def _library() -> Any:
    return optional("lmdb", "LMDB")


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


_handles: "weakref.WeakValueDictionary[str, _Handle]" = weakref.WeakValueDictionary()
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
