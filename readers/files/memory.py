"""Samples that are already in memory."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..engine import Column, Indices, Job, Sample, Spec, Traits, describe, detached, look
from ..engine.spec import infer_spec
from ..errors import require
from ..file_reader import FileReader, as_sample, checked_spec

_INSPECTED_ROWS = 256


class Memory(FileReader):
    """Reads samples that are already in memory.

    Args:
        data: A dict of equally long arrays or lists, one for each field; a list of samples; or a pandas DataFrame. A
            DataFrame or a Series is read by position, whatever its index.

    Example:
        reader_function: memory
        data: {x: [0.5, 1.5], label: [0, 1]}
    """

    traits = Traits(unsaved=("data",))

    def __init__(self, data: Mapping[str, Any] | Sequence[Any] | Any) -> None:
        if hasattr(data, "iloc") and hasattr(data, "columns"):
            names = list(map(str, data.columns))
            require(len(set(names)) == len(names), f"The DataFrame's columns need different names, not {names}.")
            data = {name: data.iloc[:, number] for number, name in enumerate(names)}
        if not isinstance(data, Mapping):
            data = _by_position(data)
        if isinstance(data, Mapping):
            # An open .npz reads at each access, through a file that forked workers would share.
            data = {name: _by_position(column) for name, column in data.items()}
            for name, column in data.items():
                sized = hasattr(column, "__len__") and not isinstance(column, (str, bytes))
                require(sized, f"The field '{name}' must be an array or a list, with one value for each sample.")
            lengths = {name: len(column) for name, column in data.items()}
            require(len(set(lengths.values())) == 1, f"data needs fields of one length, not {lengths}.")
        else:
            require(hasattr(data, "__len__"), "data must be a dict of arrays or a list. For a stream, use `generator`.")
        self.data = data

    def __len__(self) -> int:
        return len(next(iter(self.data.values())) if isinstance(self.data, Mapping) else self.data)

    def read(self, index: int) -> Sample:
        if isinstance(self.data, Mapping):
            return {name: detached(column[index]) for name, column in self.data.items()}
        return detached(self.data[index])  # type: ignore[no-any-return]

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        if not isinstance(self.data, Mapping):
            return None
        return {
            name: np.take(np.asarray(column), indices, axis=0)
            if isinstance(column, np.ndarray) and not column.dtype.hasobject and column.flags.c_contiguous
            else [detached(column[index]) for index in indices.tolist()]
            for name, column in self.data.items()
        }

    def read_field(self, name: str) -> Any:
        column = self.data.get(name) if isinstance(self.data, Mapping) else None
        return column if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biu" else None

    def _spread(self) -> list[Sample]:
        rows = np.unique(np.linspace(0, len(self) - 1, min(len(self), _INSPECTED_ROWS)).astype(int))
        return [as_sample(self, self.read(row), checked_spec(self)) for row in rows.tolist()]

    def natural_spec(self) -> Spec:
        return look(self, lambda own: infer_spec(own._spread()))

    def fingerprint(self) -> Any:
        digest = 0
        for sample in self._spread():
            for name, value in sample.items():
                digest = zlib.crc32(_content(value), zlib.crc32(str(name).encode(), digest))
        return f"{digest:08x}"


def _by_position(column: Any) -> Any:
    """pandas would look an index up among its labels. Integers with gaps stay integers, beside None."""
    if not hasattr(column, "iloc"):
        return column
    dtype = column.dtype if column.ndim == 1 else None
    if dtype is None or (isinstance(dtype, np.dtype) and dtype.kind in "biufc"):
        return np.ascontiguousarray(column.to_numpy())
    if dtype.kind == "f" and hasattr(dtype, "numpy_dtype"):
        return column.to_numpy(dtype.numpy_dtype, na_value=np.nan)
    if dtype.kind in "biu" and hasattr(dtype, "numpy_dtype") and not column.hasnans:
        return column.to_numpy(dtype.numpy_dtype)
    values = column.astype(object).tolist()
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        return values
    return [None if gap else value for value, gap in zip(values, column.isna().tolist(), strict=True)]


def _content(value: Any) -> bytes:
    if isinstance(value, (list, tuple)):
        return b",".join(map(_content, value))
    return b"" if describe(value).dtype.kind == "O" else np.asarray(value).tobytes()
