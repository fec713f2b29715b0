"""Where a step stands in its source, so that resuming need not count from the start.

A step that numbers its rows anew keeps marks. A state holds them beside the cursor, and one without is resumed by
counting.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from .randomness import Epoch, Indices

#: Far more chunks than can be read ahead of the cursor.
_KEPT = 4096


class Place(NamedTuple):
    """From where a resumed pass reads a step's source."""

    epoch: Epoch
    cursor: int
    #: Whether just the source's rows before the cursor are used up, so that other ranks could share out the rest.
    exact: bool = True


class Mark(NamedTuple):
    #: The step's own cursor.
    cursor: int
    #: Which pass over the source, and the source's cursor in it.
    number: int
    source_cursor: int


class Marks:
    """The places of a step's latest rows."""

    def __init__(self) -> None:
        self._chunks: deque[tuple[Epoch, int, int, Indices | range]] = deque(maxlen=_KEPT)

    def record(self, epoch: Epoch, first: int, number: int, source_positions: Indices) -> None:
        """The step's rows from `first` on had these positions in that pass over the source."""
        if len(source_positions):
            low, high = int(source_positions[0]), int(source_positions[-1]) + 1
            # Without gaps, as is usual, large batches cost no more memory than small ones.
            positions = range(low, high) if high - low == len(source_positions) else source_positions.copy()
            self._chunks.append((epoch, first, number, positions))

    def find(self, epoch: Epoch, cursor: int) -> Mark | None:
        for own_epoch, first, number, positions in reversed(list(self._chunks)):  # A thread may be adding to them.
            if first < cursor <= first + len(positions) and own_epoch == epoch:
                return Mark(cursor, number, int(positions[cursor - first - 1]) + 1)
        return None

    def restore(self, epoch: Epoch, mark: Mark) -> None:
        self.record(epoch, mark.cursor - 1, mark.number, np.array([mark.source_cursor - 1]))
