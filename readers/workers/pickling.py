"""Pickles that cost the parent little. An array in one worker's slot goes to another worker as a reference."""

import copyreg
import io
import mmap
import pickle
import weakref
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..engine import Array
from ..engine.chunk import address
from ..host.system import SharedMemory, map_by_name

#: Smaller arrays cost less inside the pickle.
_SMALLEST_REFERENCE = 8 << 10
#: Each needs an open file.
_MOST_RECENT_MAPPINGS = 32


class UnreachableError(Exception):
    """The system keeps this process from the memory that a pickle refers to."""


class _Mapping(NamedTuple):
    """Unpickles as a mapping of the memory of that name."""

    name: Any
    only_read: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, tuple(self)


#: Each slot that this process has mapped: its address, and its mapping elsewhere, by `only_read`.
_slots: "weakref.WeakKeyDictionary[mmap.mmap, tuple[int, dict[bool, _Mapping]]]" = weakref.WeakKeyDictionary()


def _mapped(name: Any, only_read: bool) -> mmap.mmap:
    """A step that may write gets a private mapping, since its task may have to be done again."""
    try:
        return kept_mappings.get(name) if only_read else map_by_name(name, mmap.ACCESS_COPY)
    except OSError as error:
        raise UnreachableError from error


class _KeptMappings:
    """The page faults of a new mapping cost nearly as much as copying from it, so those in use are kept."""

    def __init__(self) -> None:
        self._recent: dict[Any, mmap.mmap] = {}
        self._earlier: dict[Any, mmap.mmap] = {}

    def get(self, name: Any) -> mmap.mmap:
        if name not in self._recent:
            if len(self._recent) >= _MOST_RECENT_MAPPINGS:
                self.drop_idle()
            earlier = self._earlier.get(name)
            self._recent[name] = map_by_name(name, mmap.ACCESS_WRITE) if earlier is None else earlier
        return self._recent[name]

    def drop_idle(self) -> None:
        """Those unused since the last call. Their owner may have resized the slot, or died."""
        self._earlier, self._recent = self._recent, {}


kept_mappings = _KeptMappings()


def mapped_slot(memory: SharedMemory) -> mmap.mmap:
    """Map it so that pickles can refer to it, and close the handle."""
    try:
        mapping, name = memory.map_with_name()
    finally:
        memory.close()
    if name is not None:
        _slots[mapping] = address(np.frombuffer(mapping, np.uint8)), {way: _Mapping(name, way) for way in (False, True)}
    return mapping


def drop_inherited_slots() -> None:
    """A forked worker would keep them alive after their own worker's end. One that an array still uses stays."""
    while _slots:
        with suppress(BufferError):
            _slots.popitem()[0].close()


def _is_plain(array: Array) -> bool:
    return array.dtype.kind in "biufc" and array.dtype.isbuiltin == 1 and array.flags.c_contiguous and array.size > 0


def _by_value(array: Array) -> Any:
    """NumPy's own way builds the dtype and the array through Python, which takes the parent twice as long."""
    if not _is_plain(array):
        return array.__reduce_ex__(5)
    return np.ndarray, (array.shape, array.dtype.char, pickle.PickleBuffer(array))  # type: ignore[arg-type]


def _by_reference(only_read: bool, array: Array) -> Any:
    owner: Any = array if array.nbytes >= _SMALLEST_REFERENCE and _is_plain(array) else None
    while (kind := type(owner)) is np.ndarray or kind is memoryview:
        owner = owner.obj if kind is memoryview else owner.base
    if kind is not mmap.mmap or (slot := _slots.get(owner)) is None:
        return _by_value(array)
    return np.ndarray, (array.shape, array.dtype.char, slot[1][only_read], address(array) - slot[0])


def dumps(value: Any, references: bool = False, only_read: bool = False, protocol: int = 5, **options: Any) -> bytes:
    """With `references`, the pickle is good for as long as the value lives, which keeps its slots from other use."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol, **options)
    reduce = partial(_by_reference, only_read) if references else _by_value
    pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: reduce}
    pickler.dump(value)
    return file.getvalue()
