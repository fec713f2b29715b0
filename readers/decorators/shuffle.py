"""A new order for each epoch."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..base import ReaderBase, Reorder
from ..engine import Chunk, Epoch, Run, Traits, join, numbered, permute, recut, scramble
from ..engine.schemes import SCHEME
from ..errors import require_count
from .block_order import BlockOrder, block_order

_STREAM_BLOCK = 256


class Shuffle(Reorder):
    """Puts the samples in a new order each epoch.

    An indexed source is shuffled as a whole, which needs no buffer. A stream goes through a buffer of
    `buffer_size` raw records, so a record comes at most that many places early. After an endless `repeat`,
    an indexed source is shuffled in blocks of that size. Parquet and Arrow files are shuffled by row groups, and
    then by rows within each window of the reader's `window_blocks` groups.
    """

    traits = Traits(order="by_epoch")

    def __init__(self, source: ReaderBase, buffer_size: int = 1024) -> None:
        require_count("buffer_size", buffer_size)
        self.buffer_size = buffer_size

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

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return recut(numbered(self._buffered(run, rows), start), rows)

    def _buffered(self, run: Run, rows: int) -> Iterator[Chunk]:
        key = run.epoch.key(self.salt)
        # One-row copies, so that a row that stays long keeps no whole chunk alive.
        arrivals = (chunk.take([row]) for chunk in run.tickets(self.source, 0, rows) for row in range(len(chunk)))
        buffer = list(itertools.islice(arrivals, self.buffer_size))
        draws = (
            draw
            for first in itertools.count(0, _STREAM_BLOCK)
            for draw in scramble(np.arange(first, first + _STREAM_BLOCK), key).tolist()
        )
        while buffer:
            leaving: list[Chunk] = []
            while buffer and len(leaving) < rows:
                slot = next(draws) % len(buffer)
                buffer[slot], buffer[-1] = buffer[-1], buffer[slot]
                leaving.append(buffer.pop())
                buffer.extend(itertools.islice(arrivals, 1))
            yield join(leaving)
