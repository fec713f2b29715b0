"""Tickets that go separate ways: to one of several sources, or to one of several passes over a source."""

from collections.abc import Callable, Iterator

import numpy as np

from ..engine import Absent, Chunk, Indices, join, scramble
from ..errors import DataError


def tagged(tickets: Chunk, tag: str, branch: int) -> Chunk:
    """A stream's tickets, which remember their branch through any later reordering."""
    return tickets.updated({tag: np.full(len(tickets), branch)})


def untagged(tickets: Chunk, tag: str) -> tuple[Chunk, Indices]:
    columns = dict(tickets.columns)
    branches = np.asarray(columns.pop(tag))
    return tickets.with_columns(columns), branches


def salted(tickets: Chunk, rounds: Indices, salt: int) -> Chunk:
    """Tickets that get other random draws in each round that their sample comes up."""
    return tickets.with_keys(scramble(tickets.keys + rounds.astype(np.uint64), salt))


def load_branches(tickets: Chunk, branches: Indices, load: Callable[[int, Chunk], Chunk]) -> Chunk:
    """Call `load` with each branch and its tickets, and put the rows back in the tickets' order."""
    if (branches == branches[0]).all():
        return load(int(branches[0]), _own_columns(tickets))
    return merged([load(n, _own_columns(tickets.take(branches == n))) for n in np.unique(branches).tolist()])


def merged(parts: list[Chunk]) -> Chunk:
    chunk = join(parts)
    return chunk if (chunk.positions[1:] > chunk.positions[:-1]).all() else chunk.in_order()


def _own_columns(tickets: Chunk) -> Chunk:
    """Without the columns that only other sources' tickets have."""
    return tickets.with_columns(
        {
            name: column
            for name, column in tickets.columns.items()
            if not isinstance(column, list) or any(value is not Absent.FIELD for value in column)
        }
    )


def empty_reader(number: int) -> DataError:
    return DataError(f"Reader {number} of mix has no samples. Check its data, or give it weight 0.", "empty epoch")


class Tap:
    """Hands out any number of rows at a time from chunks that never end."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._rest: Chunk | None = None

    def draw(self, rows: int) -> Chunk:
        parts = []
        while rows:
            chunk = self._rest or next(self._chunks)
            parts.append(chunk.take(slice(rows)))
            self._rest = chunk.take(slice(rows, None))
            rows -= len(parts[-1])
        return join(parts)

    def look_ahead(self) -> None:
        """Take the next chunk now, if none is left."""
        self._rest = self._rest or next(self._chunks)
