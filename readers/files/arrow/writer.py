"""Writes Parquet files."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...engine import Sample
from ...errors import DataError, require_count
from ...storage.locations import PathName
from ..writer import BUFFER_BYTES, Writer, folder_and_name
from .library import pa, pq
from .schema import widened


class ParquetWriter(Writer):
    """Writes one Parquet file. Use it in a `with` block, and call `write` with each row.

    Arrays are stored as lists, and each column's type is the one that holds all of its values. A row group has
    `group_rows` rows, or fewer once they take 16 MiB. `class_names` gives the names for fields of class numbers.
    """

    def __init__(
        self,
        path: PathName,
        group_rows: int = 1000,
        class_names: Mapping[str, Sequence[str]] | None = None,
        overwrite: bool = False,
    ) -> None:
        require_count("group_rows", group_rows)
        self._group_rows, self._class_names = group_rows, class_names or {}
        self._types: dict[str, Any] = {}
        self._rows: list[Sample] = []
        self._bytes, self._file, self._file_types = 0, None, self._types
        pq.ParquetWriter  # noqa: B018  # A missing library is reported before anything is made.
        folder, name = folder_and_name(path)
        super().__init__(folder, [name], {}, overwrite)

    def _encode(self, sample: Sample) -> tuple[Sample, dict[str, Any]]:
        row, types = {}, dict(self._types)
        for name, value in sample.items():
            if not isinstance(name, str):
                raise DataError(f"a field's name must be text, not {name!r}.")
            try:
                row[name] = _as_arrow(value)
            except (pa.ArrowException, TypeError, OverflowError) as error:
                raise DataError(f"Parquet cannot hold the field '{name}' ({error}). Convert or drop it.") from None
            if (kind := row[name].type) != types.setdefault(name, kind):
                types[name] = widened(name, {types[name]: "the rows before", kind: "this one"})
        return row, types

    def _append(self, encoded: tuple[Sample, dict[str, Any]]) -> None:
        row, self._types = encoded
        self._rows.append(row)
        self._bytes += sum(array.get_total_buffer_size() for array in row.values())
        if len(self._rows) == self._group_rows or self._bytes >= BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        try:
            if self._file is None or self._file_types != self._types:
                self._begin_anew()
            if self._rows:
                self._write_group({name: [row.get(name, pa.nulls(1)) for row in self._rows] for name in self._types})
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"{self._final(self._names[0])}: the rows fit no one Parquet type ({error}).") from None
        self._rows, self._bytes = [], 0

    def _write_group(self, columns: dict[str, list[Any]]) -> None:
        file: Any = self._file
        arrays = [
            pa.concat_arrays([part if part.type == kind else part.cast(kind) for part in columns[name]])
            for name, kind in self._types.items()
        ]
        file.write_table(pa.table(arrays, schema=file.schema))

    def _begin_anew(self) -> None:
        """A later row has widened a type or brought a field, so the groups before it are written again."""
        path, begun = self._staged(self._names[0]), self._file is not None
        self._release()
        if begun:
            os.replace(path, f"{path}.old")
        features = {
            name: {"_type": "ClassLabel", "names": list(names)}
            for name, names in self._class_names.items()
            if name in self._types and pa.types.is_integer(self._types[name])
        }
        metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
        self._file = pq.ParquetWriter(path, pa.schema(self._types, metadata), write_page_checksum=True)
        self._file_types = self._types
        if begun:
            with pq.ParquetFile(f"{path}.old") as old:
                for group in map(old.read_row_group, range(old.num_row_groups)):
                    known = dict(zip(group.column_names, (column.chunks for column in group.columns), strict=True))
                    self._write_group({name: known.get(name, [pa.nulls(len(group))]) for name in self._types})
            os.unlink(f"{path}.old")

    def _finish(self) -> None:
        self._flush()

    def _release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


def _as_arrow(value: Any) -> Any:
    """An array of this one value."""
    if hasattr(value, "__array_interface__") and np.ndim(value) and np.asarray(value).dtype.kind in "biuf":
        array = np.array(value, order="C")  # A copy: the caller may fill its own again.
        items = pa.array(array.ravel())
        for axis in reversed(range(array.ndim)):
            offsets = np.arange(int(np.prod(array.shape[:axis])) + 1, dtype=np.int32) * array.shape[axis]
            items = pa.ListArray.from_arrays(offsets, items)
        return items
    return pa.array([_as_python(value)], pa.uint64() if type(value) is int and value >= 1 << 63 else None)


def _as_python(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_python(item) for name, item in value.items()}
    if isinstance(value, np.ndarray) and not value.ndim:
        return value[()]
    return [_as_python(item) for item in value] if isinstance(value, (list, tuple, np.ndarray)) else value
