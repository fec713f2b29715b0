"""Results in shared memory."""

import mmap
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..engine import Array, Column
from ..engine.chunk import address, undivided
from ..host.system import SharedMemory
from . import pickling

_ALIGNMENT = 64
_SMALLEST_SLOT = 16 << 20
#: A slot above this size gives its memory back when a result fills less than a sixteenth of it.
_LARGEST_KEPT_SLOT = 64 << 20
#: Smaller arrays cost less inside the pickle than beside it.
_SMALLEST_SHARED = 512


def mapped(memory: SharedMemory, access: int = mmap.ACCESS_WRITE) -> mmap.mmap:
    """Map it, and close the handle."""
    try:
        return memory.map(access)
    finally:
        memory.close()


class _Rows(NamedTuple):
    """Unpickles as the list of its array's rows."""

    array: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.array,)


def compact(column: Column) -> Any:
    """Like arrays that lie side by side, as a task's batches do, travel as one: unpickling each costs the caller."""
    if not isinstance(column, list) or len(column) < 2 or type(first := column[0]) is not np.ndarray or not first.ndim:
        return column
    if any(type(v) is not np.ndarray or v.shape != first.shape or v.dtype != first.dtype for v in column):
        return column
    whole = undivided(column)
    return column if whole is None else _Rows(whole.reshape(len(column), *first.shape))


class Packed(NamedTuple):
    """Where a value lies in a slot: its pickle, and the arrays that the pickle refers to, each as (start, end)."""

    body: tuple[int, int]
    buffers: list[tuple[int, int]]

    def unpack(self, memory: Array) -> Any:
        """The value. Its arrays are views of `memory`, and keep that object alive."""
        views = [memory[start:end].data for start, end in self.buffers]
        return pickle.loads(memory[self.body[0] : self.body[1]].data, buffers=views)

    def unpack_copy(self, memory: Array) -> Any:
        copies = [memory[start:end].copy().data for start, end in self.buffers]
        return pickle.loads(memory[self.body[0] : self.body[1]].data, buffers=copies)


class Slot:
    """The writer's side of a piece of shared memory that holds one result at a time, and is resized to fit."""

    def __init__(self) -> None:
        self._memory: Array = np.empty(0, np.uint8)
        self._used = 0
        self._unsent: SharedMemory | None = None

    def clear(self) -> None:
        self._used = 0

    def take_unsent(self) -> SharedMemory | None:
        """The memory that the reader still has to be sent, if the slot is new or resized. The taker closes it."""
        unsent, self._unsent = self._unsent, None
        return unsent

    def _resize(self, needed: int) -> None:
        shared = SharedMemory(max(2 * needed, _SMALLEST_SLOT))
        try:
            self._memory = np.frombuffer(shared.map(), np.uint8)
        except OSError:  # The slot stays as it was, and as its reader knows it.
            shared.close()
            raise
        if self._unsent is not None:
            self._unsent.close()
        self._unsent, self._used = shared, 0

    def _reserve(self, size: int) -> int:
        start, self._used = self._used, self._used + _aligned(size)
        return start

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array that `pack` will not have to copy, as long as the slot is large enough."""
        size = np.dtype(dtype).itemsize
        for side in shape:
            size *= side
        if self._used + size > len(self._memory):
            self._resize(self._used + size)
        return np.ndarray(shape, dtype, self._memory, self._reserve(size))

    def pack(self, value: Any, dumps: Callable[..., bytes] = pickling.dumps) -> Packed:
        parts: list[Array] = []

        def keep_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes >= _SMALLEST_SHARED:
                parts.append(np.frombuffer(raw, np.uint8))
            return raw.nbytes < _SMALLEST_SHARED

        parts.append(np.frombuffer(dumps(value, protocol=5, buffer_callback=keep_in_pickle), np.uint8))
        base = address(self._memory)
        starts = [address(part) - base for part in parts]
        outside = [not 0 <= start < len(self._memory) for start in starts]
        needed = sum(_aligned(len(part)) for part, copied in zip(parts, outside, strict=True) if copied)
        oversized = len(self._memory) > max(_LARGEST_KEPT_SLOT, 16 * (self._used + needed))
        if oversized or self._used + needed > len(self._memory):
            self._resize(max(self._used + needed, sum(_aligned(len(part)) for part in parts)))
            outside = [True] * len(parts)
        places = []
        for part, start, copied in zip(parts, starts, outside, strict=True):
            if copied:
                start = self._reserve(len(part))
                self._memory[start : start + len(part)] = part
            places.append((start, start + len(part)))
        return Packed(places[-1], places[:-1])


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
