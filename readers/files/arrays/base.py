"""What files of arrays share: several files end to end, whose arrays are the fields."""

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...engine import Chunk, Column, Field, Indices, Job, Sample, Spec, Traits, join
from ...engine.spec import names_in
from ...errors import ConfigError, DataError, ReaderError, require, suggest
from ...file_reader import FileReader
from ...storage.locations import Paths, expand, is_url, shown

#: A process keeps this many files open.
_MOST_OPEN = 64


class ArrayFiles(FileReader):
    """A format defines `_arrays`. Files are opened when they are first read, in each process."""

    traits = Traits(unsaved=("path",))

    def __init__(self, path: Paths, columns: Sequence[str] | Mapping[str, str] | None = None) -> None:
        self.paths = expand(path)
        for name in filter(is_url, self.paths):
            raise ConfigError(f"{shown(name)}: arrays are read from local files only. Copy it to a disk.")
        self.paths = list(map(os.path.abspath, self.paths))
        self._versions = list(map(_version, self.paths))
        self._open: dict[int, Mapping[str, Any]] = {}
        self._owner = os.getpid()
        first = self._file(0)
        self.columns = dict(columns) if isinstance(columns, Mapping) else {n: n for n in names_in(columns or [*first])}
        require(self.columns, f"{self.paths[0]} has no arrays with a row for each sample.")
        self._spec: Spec = {}
        self.ends = np.cumsum([self._checked_length(which) for which in range(len(self.paths))])
        self.close()

    def _arrays(self, path: str) -> Mapping[str, Any]:
        """By name, what has a `shape` and a `dtype`. Nothing is read yet."""
        raise NotImplementedError

    def _rows(self, array: Any, rows: Indices) -> Column:
        raise NotImplementedError

    def _field(self, array: Any) -> Field:
        return Field(array.dtype.newbyteorder("="), array.shape[1:])

    def _checked_length(self, which: int) -> int:
        path, arrays, lengths = self.paths[which], self._file(which), {}
        for field, name in self.columns.items():
            require(name in arrays, f"{path} has no array '{name}' with rows. {suggest(name, arrays)}")
            lengths[name], found = arrays[name].shape[0], self._field(arrays[name])
            known = self._spec.setdefault(field, found)
            require(
                (known.dtype, len(known.shape)) == (found.dtype, len(found.shape)),
                f"'{name}' is {found} in {path}, but {known} in {self.paths[0]}. The files must be alike.",
            )
            sizes = [size if size == other else None for size, other in zip(known.shape, found.shape, strict=True)]
            self._spec[field] = Field(known.dtype, sizes)
        require(
            len(set(lengths.values())) == 1,
            f"{path}: the arrays differ in length, {lengths}. Name those that belong together in `columns`.",
        )
        return int(lengths.popitem()[1])

    def _file(self, which: int) -> Mapping[str, Any]:
        if self._owner != os.getpid():
            self._open, self._owner = {}, os.getpid()
        if _version(self.paths[which]) != self._versions[which]:
            raise ReaderError(f"{self.paths[which]} has changed or vanished since the reader was built. Build it anew.")
        if (arrays := self._open.get(which)) is None:
            try:
                arrays = self._arrays(self.paths[which])
            except (ValueError, EOFError, OSError) as error:
                if isinstance(error, ReaderError) or getattr(error, "errno", None):
                    raise
                raise DataError(f"{self.paths[which]} cannot be read ({error}). Copy or save it again.") from None
            self._open = {**dict(list(self._open.items())[1 - _MOST_OPEN :]), which: arrays}
        return arrays

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    def __len__(self) -> int:
        return int(self.ends[-1])

    def natural_spec(self) -> Spec:
        return self._spec

    def fingerprint(self) -> Any:
        ends = self._gathered(np.array([0, len(self) - 1])) if len(self) else {}
        self.close()
        values = b"".join(np.asarray(value).tobytes() for column in ends.values() for value in column)
        return f"{zlib.crc32(values, zlib.crc32(self.ends.astype('<i8').tobytes())):08x}"

    def _locate(self, indices: Any) -> tuple[Any, Any]:
        files = np.searchsorted(self.ends, indices, "right")
        return files, indices - np.append(0, self.ends)[files]

    def origin(self, index: int) -> str:
        which, row = self._locate(index)
        return f"{self.paths[which]}, row {row}"

    def read(self, index: int) -> Sample:
        return {name: column[0] for name, column in self._gathered(np.array([index])).items()}

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column]:
        return self._gathered(indices)

    def read_field(self, name: str) -> Any:
        known = name in self._spec and not self._spec[name].shape
        return self._gathered(np.arange(len(self)), [name])[name] if known else None

    def _gathered(self, indices: Indices, fields: Sequence[str] = ()) -> dict[str, Column]:
        files, rows = self._locate(indices)
        parts = []
        for which in np.unique(files).tolist():
            arrays, own = self._file(which), np.flatnonzero(files == which)
            columns = {field: self._rows(arrays[self.columns[field]], rows[own]) for field in fields or self.columns}
            parts.append(Chunk.tickets(own).with_columns({name: _native(column) for name, column in columns.items()}))
        return parts[0].columns if len(parts) == 1 else join(parts).in_order().columns

    def close(self) -> None:
        self._open = {}


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _native(column: Column) -> Column:
    if isinstance(column, list) or (column.ndim == 1 and column.dtype.kind in "US"):
        return column if isinstance(column, list) else column.tolist()
    return column.astype(column.dtype.newbyteorder("="), copy=False)
