"""Arrow arrays as NumPy arrays and Python values.

They are read from their buffers. pyarrow's `take` costs more than a row is worth, and its conversions import pandas.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...engine import Array
from ..tables.values import stacked_if_even
from .library import pa
from .schema import dtype_of, is_bytes, is_file, is_list, is_text

#: Gives a row's value, which shares no memory with the array.
Getter = Callable[[int], Any]


class StoredPath(NamedTuple):
    """In place of a file's bytes, where the table only names it."""

    path: str


def dense(array: Any) -> Array | None:
    """A view with one row for each value, if all are numbers, or lists of them of one shape."""
    if array.null_count:
        return None
    if not is_list(array.type):
        return None if dtype_of(array.type) is None else _numbers(array)
    offsets = _offsets(array)
    first, length = int(offsets[0]), int(offsets[1] - offsets[0]) if len(array) else 0
    if not length or (offsets[1:] - offsets[:-1] != length).any():
        return None
    inner = dense(array.values.slice(first, length * len(array)))
    return None if inner is None else inner.reshape(len(array), length, *inner.shape[1:])


def getter(array: Any) -> Getter:
    """A null gives None."""
    if array.null_count == len(array):
        return lambda row: None
    get = _getter(array)
    if not array.null_count:
        return get
    valid = _bits(array, 0)
    return lambda row: get(row) if valid[row] else None


def _getter(array: Any) -> Getter:
    kind = array.type
    if dtype_of(kind) is not None:
        return _numbers(array).__getitem__
    if is_text(kind) or is_bytes(kind):
        at, data = _offsets(array).item, memoryview(array.buffers()[2] or b"")
        if is_text(kind):
            return lambda row: str(data[at(row) : at(row + 1)], "utf-8")
        return lambda row: bytes(data[at(row) : at(row + 1)])
    if is_list(kind):
        return _list_getter(array)
    if is_file(kind):
        content, path = getter(array.field("bytes")), getter(array.field("path"))
        return lambda row: content(row) or (StoredPath(path(row)) if path(row) else None)
    if pa.types.is_struct(kind):
        members = {field.name: getter(array.field(number)) for number, field in enumerate(kind)}
        return lambda row: {name: get(row) for name, get in members.items()}
    return lambda row: array[row].as_py()


def _list_getter(array: Any) -> Getter:
    at, items, dtype = _offsets(array).item, array.values, dtype_of(array.type.value_type)
    get = getter(items)

    def listed(row: int) -> list[Any]:
        return list(map(get, range(at(row), at(row + 1))))

    if pa.types.is_struct(items.type) and _is_like_json(items.type):  # Chat templates write such records as JSON.
        return lambda row: items.slice(at(row), at(row + 1) - at(row)).to_pylist()
    if dtype is None:
        return lambda row: stacked_if_even(listed(row))
    numbers = _numbers(items)
    if items.null_count:
        valid = _bits(items, 0)
        if dtype.kind != "f":
            return lambda row: numbers[s].copy() if valid[s := slice(at(row), at(row + 1))].all() else listed(row)
        numbers = np.where(valid, numbers, dtype.type("nan"))
    return lambda row: numbers[at(row) : at(row + 1)].copy()


def _is_like_json(kind: Any) -> bool:
    if is_file(kind) or pa.types.is_fixed_size_list(kind):
        return False
    return all(_is_like_json(kind.field(number).type) for number in range(kind.num_fields))


def _numbers(array: Any) -> Array:
    dtype = dtype_of(array.type)
    assert dtype is not None
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        return _bits(array, 1)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _bits(array: Any, buffer: int) -> Array:
    packed, end = np.frombuffer(array.buffers()[buffer], np.uint8), array.offset + len(array)
    return np.unpackbits(packed, count=end, bitorder="little")[array.offset :].view(bool)


def _offsets(array: Any) -> Array:
    kind = array.type
    if pa.types.is_fixed_size_list(kind):
        return np.arange(array.offset, array.offset + len(array) + 1) * int(kind.list_size)
    large = pa.types.is_large_list(kind) or pa.types.is_large_string(kind) or pa.types.is_large_binary(kind)
    dtype = np.dtype(np.int64 if large else np.int32)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)
