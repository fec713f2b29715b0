"""One batch of an epoch, found outside of any pass."""

import itertools
from typing import Any

import numpy as np

from .base import ReaderBase
from .engine import Chunk, Run, by_uid
from .engine.origins import describe_origin
from .errors import ConfigError, require_count


def row_at(reader: ReaderBase, run: Run, step: int) -> Chunk:
    """Over an index it jumps. Anything else is read from the start of the epoch."""
    require_count("step", step, 0)
    start = step if _jumps(reader) else 0
    rows = (chunk.take([row]) for chunk in run.results(reader, start, 1) for row in range(len(chunk)))
    if (found := next(itertools.islice(rows, step - start, None), None)) is None:
        length = reader.row_count(run.epoch)
        raise ConfigError(
            f"Epoch {run.epoch.number} has no step {step}. Steps count from 0 in each epoch"
            + ("." if length is None else f", and there are {length}.")
        )
    return found


def _jumps(reader: Any) -> bool:
    while not reader.indexed and len(reader.upstream) == 1:
        if (reader.traits.order, reader.traits.rows) != ("kept", "one_each"):
            return False
        reader = reader.source
    return bool(reader.indexed and not reader.lossy)


def origins_of(reader: ReaderBase, sources: bytes) -> list[str]:
    readers = by_uid(reader)
    codes = np.frombuffer(sources, np.int64).tolist()
    return [describe_origin(readers, code) or "made of several samples" for code in codes]
