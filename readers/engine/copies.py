"""Keeps samples apart from the buffers of users' code, which may fill the same array, list or dict again."""

import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .chunk import Chunk, Sample

_IMMUTABLE = frozenset({int, float, bool, str, bytes, type(None)})


def detached(value: Any) -> Any:
    """A copy of the containers and arrays in a value, so that changing one in place leaves the other alone."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if isinstance(value, (np.ndarray, bytearray)):
        return value.copy()
    if kind is dict:
        return {name: detached(item) for name, item in value.items()}
    if kind in (list, tuple):
        return kind(value if _IMMUTABLE.issuperset(map(type, value)) else map(detached, value))
    if hasattr(value, "__dlpack__") and hasattr(value, "clone"):  # A tensor.
        return value.clone()
    return value


def writable(sample: Sample) -> Sample:
    """Users' functions do write in place, so they get their own copy of a view of a cache or a file."""
    sample = dict(sample)
    for name, value in sample.items():
        if type(value) is np.ndarray and not value.flags.writeable:
            sample[name] = value.copy()
    return sample


def private_results(work: Callable[[int], Any], inputs: Chunk) -> Callable[[int], Any]:
    """`work`, whose samples no later call can change. New arrays and fields that only pass through are not copied."""

    columns = inputs.columns

    def private(row: int) -> Any:
        sample = work(row)
        if type(sample) is not dict:
            return sample
        sample = sample.copy()  # If the code keeps the original, that now counts as another holder of each value.
        for name in sample:
            kind = type(sample[name])
            if kind in _IMMUTABLE:
                continue
            if kind is np.ndarray and sample[name].base is None and sys.getrefcount(sample[name]) == _ONLY_THE_SAMPLE:
                continue
            value = sample[name]
            if not ((name in columns and _passes_through(value, columns[name], row)) or _is_constant(value)):
                sample[name] = value.copy() if kind is np.ndarray else detached(value)
        return sample

    return private


def _is_constant(value: Any) -> bool:
    """Also a view of a file that is mapped read-only: it may be huge, and a later step want only a part."""
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return type(value) in _IMMUTABLE or (type(value) is mmap.mmap and memoryview(value).readonly)


def _passes_through(value: Any, column: Any, row: int) -> bool:
    if isinstance(column, np.ndarray):
        return isinstance(value, np.ndarray) and np.may_share_memory(value, column)
    return column[row] is value


def _holders(sample: Sample, name: str) -> int:
    return sys.getrefcount(sample[name])


_ONLY_THE_SAMPLE = _holders({"": object()}, "")
