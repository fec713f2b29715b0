"""A batch back into its samples, for looking at them."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..readers import ReaderBase
from ..readers.engine import Sample


def samples_of(batch: Sample, reader: ReaderBase) -> list[Sample]:
    """Undo each `batch` step. A field that does not have one value per sample is given to all of them."""
    rows = [batch]
    for _ in range(_depth(reader)):
        rows = [sample for row in rows for sample in _split(row)]
    return rows


def _depth(reader: ReaderBase) -> int:
    if not reader.batched:
        return 0
    below = max(map(_depth, reader.upstream), default=0)
    return max(1, below + (reader.traits.rows == "batches"))


def _split(batch: Sample) -> list[Sample]:
    columns = dict(batch)
    for name in batch:
        levels: list[Any] = []
        while (key := f"{name}_lod{len(levels) + 1 if levels else ''}") in columns:
            levels.append(columns.pop(key))
        for offsets in reversed(levels):
            columns[name] = [columns[name][start:end] for start, end in pairwise(offsets)]
    lengths = {
        name: len(column)
        for name, column in columns.items()
        if isinstance(column, (list, tuple)) or np.ndim(column) > 0
    }
    count = next(iter(lengths.values()), 1)
    return [
        {name: column[row] if lengths.get(name) == count else column for name, column in columns.items()}
        for row in range(count)
    ]
