"""A new order for each epoch."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..base import ReaderBase, Reorder
from ..engine import Chunk, Epoch, Run, Traits, join, numbered, permute, recut, scramble
from ..engine.places import Marks, Place
from ..engine.schemes import SCHEME
from ..errors import require_count
from .block_order import BlockOrder, block_order
from .pool_order import block_place, in_blocks, shuffled_blocks

_STREAM_BLOCK = 256
#: A row in the buffer. A raw record with its key and its origin costs far less than a chunk of its own.
_Row = Chunk | tuple[Any, int, int]


class Shuffle(Reorder):
    """Puts the samples in a new order each epoch.

    An indexed source is shuffled as a whole, which needs no buffer. Parquet and Arrow files are shuffled by row
    groups, and then by rows within each window of the reader's `window_blocks` groups.

    Args:
        buffer_size: A stream goes through a buffer of this many raw records, so one comes at most that many places
            early. After an endless `repeat`, an indexed source is shuffled in blocks of this size.

    Example:
        - shuffle: {buffer_size: 10000}
    """

    traits = Traits(order="by_epoch")

    def __init__(self, source: ReaderBase, buffer_size: int = 1024) -> None:
        require_count("buffer_size", buffer_size)
        self.buffer_size = buffer_size
        self.facts.marks = Marks()

    @cached_property
    def _block_orders(self) -> dict[int, BlockOrder | None]:
        return {scheme: block_order(self.source, scheme) for scheme in range(1, SCHEME + 1)}

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        if self.endless:
            blocks, indices = np.divmod(tickets.indices, self.buffer_size)
            for block in np.unique(blocks).tolist():
                own = blocks == block
                indices[own] = permute(indices[own], self.buffer_size, epoch.key(self.salt, block))
            return tickets.updated({"index": blocks * self.buffer_size + indices})
        if (blocks_first := self._block_orders[epoch.scheme]) is not None:
            indices = blocks_first.indices(tickets.indices, epoch.key(self.salt), epoch.lanes)
            return tickets.updated({"index": indices})
        return tickets.updated({"index": permute(tickets.indices, self.ticket_count(epoch), epoch.key(self.salt))})

    def source_place(self, epoch: Epoch, cursor: int) -> Place | None:
        return block_place(self, epoch, cursor) if in_blocks(self, epoch) else None

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        if in_blocks(self, run.epoch):
            return shuffled_blocks(self, run, start, rows)
        return recut(numbered(self._buffered(run, rows), start), rows)

    def _buffered(self, run: Run, rows: int) -> Iterator[Chunk]:
        key = run.epoch.key(self.salt)
        arrivals = itertools.chain.from_iterable(map(_apart, run.tickets(self.source, 0, rows)))
        buffer = list(itertools.islice(arrivals, self.buffer_size))
        blocks = (np.arange(first, first + _STREAM_BLOCK) for first in itertools.count(0, _STREAM_BLOCK))
        draws = itertools.chain.from_iterable(scramble(block, key).tolist() for block in blocks)
        while size := len(buffer):
            leaving: list[_Row] = []
            for draw in itertools.islice(draws, rows):
                leaving.append(buffer[slot := draw % size])
                buffer[slot] = buffer[-1]
                if (arrival := next(arrivals, None)) is not None:
                    buffer[-1] = arrival
                    continue
                del buffer[-1]
                if not (size := size - 1):
                    break
            yield _together(leaving)


def _apart(chunk: Chunk) -> Iterable[_Row]:
    if chunk.columns.keys() == {"record"} and isinstance(records := chunk.columns["record"], list):
        return zip(records, chunk.keys.tolist(), chunk.origins.tolist(), strict=True)
    # Copies, so that a row that stays long keeps no whole chunk alive.
    return (chunk.take([row]) for row in range(len(chunk)))


def _together(rows: Sequence[_Row]) -> Chunk:
    """Without positions."""
    plain = [row for row in rows if isinstance(row, tuple)]
    if len(plain) < len(rows):
        return join([_together([row]) if isinstance(row, tuple) else row for row in rows])
    records, keys, origins = zip(*plain, strict=True)
    places = np.zeros(len(rows), np.int64)
    return Chunk({"record": list(records)}, places, np.array(keys, np.uint64), np.array(origins, np.int64))
