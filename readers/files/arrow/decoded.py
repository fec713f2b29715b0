"""A decoded block as a file, which lives no longer than its reader.

Each part holds its columns of evenly shaped numbers as one record for each row, with integers as narrow as their
values allow, so that one `take` gathers them all. The other columns follow as an Arrow stream. At the end come
the parts' places as JSON, and that text's length.
"""

import json
import mmap
import os
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...engine import Array
from .columns import Getter, dense, getter
from .library import pa

_ALIGNMENT, _LENGTH_BYTES = 64, 8
#: A larger block's pages can be given back after use. That takes a descriptor, so smaller ones do without.
_LARGE_BLOCK = 32 << 20
_NARROW = [(np.dtype(name), np.iinfo(name).min, np.iinfo(name).max) for name in ("u1", "i1", "u2", "i2", "i4")]


def encoded(batches: Iterable[Any]) -> Iterator[Any]:
    """The file's bytes, in pieces."""
    places, offset = [], 0
    for batch in batches:
        views = {at: view for at, view in enumerate(map(dense, batch.columns)) if view is not None and view.size}
        layout = json.dumps([[at, _narrowest(view).str, view.shape[1:], view.dtype.str] for at, view in views.items()])
        records = np.empty(batch.num_rows, _layout(layout).record)
        for at, view in views.items():
            records[str(at)] = view
        others, stream = (
            batch.select([at for at in range(batch.num_columns) if at not in views]),
            pa.BufferOutputStream(),
        )
        if others.num_columns:
            with pa.ipc.new_stream(stream, others.schema) as writer:
                writer.write_batch(others)
        starts = []
        for piece in (records.view(np.uint8) if views else b"", stream.getvalue()):
            starts.append(offset)
            yield from (piece, bytes(-len(piece) % _ALIGNMENT))
            offset += len(piece) + -len(piece) % _ALIGNMENT
        places.append([batch.num_rows, batch.num_columns, layout, *starts, offset])
    text = json.dumps(places).encode()
    yield text + len(text).to_bytes(_LENGTH_BYTES, "little")


def _narrowest(view: Array) -> np.dtype[Any]:
    if view.dtype.kind not in "iu" or view.ndim < 2:
        return view.dtype
    low, high = int(view.min()), int(view.max())
    fitting = (dtype for dtype, least, most in _NARROW if least <= low and high <= most)
    return min(view.dtype, next(fitting, view.dtype), key=lambda dtype: dtype.itemsize)


class Layout:
    """What a part's records hold. Equal layouts are one object."""

    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        self.record = np.dtype([(str(at), stored, tuple(shape)) for at, stored, shape, _ in fields], align=True)
        #: By a column's number: the shape and dtype of its values.
        self.columns = {at: (tuple(shape), np.dtype(dtype)) for at, _, shape, dtype in fields}


_layout = lru_cache(maxsize=256)(Layout)


class Part:
    """Some neighbouring rows of a block."""

    def __init__(
        self, data: Any, mapped: mmap.mmap | None, rows: int, width: int, layout: str, start: int, middle: int, end: int
    ) -> None:
        self.layout, self._width, self._others = _layout(layout), width, data[middle:end]
        self._map = mapped
        self.records = np.ndarray((rows, self.layout.record.itemsize), np.uint8, data, start)

    @cached_property
    def getters(self) -> list[Getter]:
        others = iter(pa.ipc.open_stream(self._others).read_next_batch().columns if len(self._others) else ())
        return [
            _record_getter(self.records.view(self.layout.record)[str(at)][:, 0], self.layout.columns[at][1])
            if at in self.layout.columns
            else getter(next(others))
            for at in range(self._width)
        ]

    def release_pages(self) -> None:
        """They stay in the system's file cache, for as long as that has room."""
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


def _record_getter(values: Array, dtype: np.dtype[Any]) -> Getter:
    return lambda row: values[row].astype(dtype)


class Block:
    def __init__(self, path: str) -> None:
        self.size, mapped = os.path.getsize(path), None
        if self.size > _LARGE_BLOCK:
            with open(path, "rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            data = pa.py_buffer(mapped)
        else:
            with pa.memory_map(path) as file:
                data = file.read_buffer()
        end = len(data) - _LENGTH_BYTES
        places = json.loads(data[end - int.from_bytes(data[end:].to_pybytes(), "little") : end].to_pybytes())
        self.parts = [Part(data, mapped, *place) for place in places]
        self.starts = np.cumsum([0, *(place[0] for place in places[:-1])]) if len(places) > 1 else None
