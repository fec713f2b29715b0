"""`shuffle` after `pack`. A buffer's rows could be as old as the epoch, and resuming would prepare them all again."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine import Chunk, Epoch, Place, Run, permute, recut, walk
from ..engine.schemes import POOLED_ROWS_SHUFFLE_IN_BLOCKS


def in_blocks(shuffle: Any, epoch: Epoch) -> bool:
    pooled = any(step.traits.rows == "regroups" and step.source_place(epoch, 0) for step in walk(shuffle))
    return pooled and not shuffle.indexed and epoch.scheme >= POOLED_ROWS_SHUFFLE_IN_BLOCKS


def block_place(shuffle: Any, epoch: Epoch, cursor: int) -> Place:
    mark = shuffle.facts.marks.find(epoch, cursor - cursor % shuffle.buffer_size)
    return Place(epoch, mark.source_cursor, False, mark)


def shuffled_blocks(shuffle: Any, run: Run, start: int, rows: int) -> Iterator[Chunk]:
    size, marks = shuffle.buffer_size, shuffle.facts.marks
    mark = marks.find(run.epoch, start - start % size)
    arrivals = ((0, chunk) for chunk in run.tickets(shuffle.source, mark.source_cursor, rows))
    for block in recut(marks.numbered(run.epoch, mark, start - start % size, arrivals), size):
        first = int(block.positions[0])
        order = permute(np.arange(len(block)), len(block), run.epoch.key(shuffle.salt, first))
        for at in range(max(0, start - first), len(block), rows):
            yield block.take(order[at : at + rows]).with_positions(block.positions[at : at + rows])
