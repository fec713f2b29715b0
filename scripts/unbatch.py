"""A batch back into its samples, for looking at them."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from ..readers import Batch, ReaderBase
from ..readers.chunk import Sample


def samples_of(batch: Any, reader: ReaderBase) -> list[Sample]:
    """Undo each `batch` step. A field that does not have one value per sample is given to all of them."""
    rows = [dict(batch) if isinstance(batch, Mapping) else {str(at): value for at, value in enumerate(batch)}]
    for _ in range(max(reader.batched, sum(isinstance(step, Batch) for step in reader.walk()))):
        rows = [sample for row in rows for sample in _split(row)]
    return rows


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
