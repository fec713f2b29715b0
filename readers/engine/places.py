"""Where a step stands in its source, so that resuming need not count from the start.

A step that numbers its rows anew keeps marks. A state holds them beside the cursor, and one without is resumed by
counting. A step that is resumed with other options gets an anchor, from which it goes on.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .chunk import Chunk
from .randomness import Epoch, Indices, derive

#: Far more chunks than can be read ahead of the cursor.
_KEPT = 4096
#: Keys go into states, and every JSON parser holds numbers below this exactly.
_KEYS = 1 << 48


class Mark(NamedTuple):
    #: The number of rows that the step has drawn.
    cursor: int = 0
    #: Which pass over the source, and the source's cursor in it.
    number: int = 0
    source_cursor: int = 0
    #: The epoch that it holds for, and which of the step's sources.
    key: int = 0
    source: int = 0


class Place(NamedTuple):
    """From where a resumed pass reads a step's source."""

    epoch: Epoch
    cursor: int
    #: Whether just the source's rows before the cursor are used up, so that other ranks could share out the rest.
    exact: bool = True
    #: What a state must hold for the step to find this place again.
    mark: Mark | None = None


def mark_key(epoch: Epoch) -> int:
    return epoch.key("marks", epoch.scheme) % _KEYS


class Marks:
    """The places of a step's latest rows."""

    def __init__(self) -> None:
        self._chunks: dict[int, deque[tuple[int, Any, int, int, Indices | range]]] = {}

    def record(self, epoch: Epoch, first: int, number: int, source_positions: Indices, source: int = 0) -> None:
        """The step's rows from `first` on had these positions in that pass over the source."""
        if len(source_positions):
            low, high = int(source_positions[0]), int(source_positions[-1]) + 1
            # Without gaps, as is usual, large batches cost no more memory than small ones.
            positions = range(low, high) if high - low == len(source_positions) else source_positions.copy()
            self._of(source).append((mark_key(epoch), (epoch.shard_offset, epoch.anchors), first, number, positions))

    def _of(self, source: int) -> deque[tuple[int, Any, int, int, Indices | range]]:
        return self._chunks.setdefault(source, deque(maxlen=_KEPT))

    def find(self, epoch: Epoch, cursor: int, source: int = 0) -> Mark:
        """The nearest mark that is not past the cursor, or else that of the start."""
        best, resumed = Mark(key=mark_key(epoch), source=source), (None, (epoch.shard_offset, epoch.anchors))
        for key, how, first, number, positions in reversed(list(self._of(source))):  # A thread may be adding to them.
            end = min(cursor, first + len(positions))
            if key == best.key and how in resumed and end > max(first, best.cursor):
                best = Mark(end, number, int(positions[end - first - 1]) + 1, key, source)
            if best.cursor == cursor:
                break
        return best

    def numbered(self, epoch: Epoch, mark: Mark, start: int, chunks: Iterable[tuple[int, Chunk]]) -> Iterator[Chunk]:
        """Number the rows that follow a mark, and leave out those before `start`. Each chunk comes with its pass."""
        count = mark.cursor
        for number, chunk in chunks:
            self.record(epoch, count, number, chunk.positions, mark.source)
            first, count = count, count + len(chunk)
            if count > start or not len(chunk):
                yield chunk.with_positions(np.arange(first, count)).take(slice(max(0, start - first), None))

    def restore(self, mark: Mark) -> None:
        place = range(mark.source_cursor - 1, mark.source_cursor)
        self._of(mark.source).append((mark.key, None, mark.cursor - 1, mark.number, place))

    def clear(self) -> None:
        self._chunks = {}


def lap_of(epoch: Epoch) -> tuple[int, int]:
    """A key that all passes over a source share, in all epochs, and the number of those passes before this one."""
    key, count, depth = epoch.lap or (0, 0 if epoch.continued else epoch.number, 0)
    return (derive(key, *epoch.branches[depth:]) % _KEYS if epoch.branches[depth:] else key), count


def pass_of(epoch: Epoch, number: int, passes: int | None) -> Epoch:
    """The epoch of one of a number of passes. Passes without end start anew each time."""
    key, laps = lap_of(epoch)
    if passes is None:
        key, laps = derive(key, "endless", laps) % _KEYS if laps else key, 0
    return replace(epoch.branch(number), lap=(key, laps * (passes or 0) + number, len(epoch.branches) + 1))


def across_epochs(epoch: Epoch, branches: tuple[int, ...], key: int, laps: int) -> Epoch:
    """The epoch of a source whose order does not start anew with this one."""
    return replace(epoch, continued=True, branches=branches, lap=(key, laps, len(branches)), shard_offset=0)


def anchored(step: Any, epoch: Epoch) -> tuple[int, ...]:
    """The numbers that the step's `resumed` gave, or none."""
    for salt, _, numbers in epoch.anchors:
        if salt == step.salt % _KEYS:
            return numbers
    return ()


def with_anchor(step: Any, epoch: Epoch, numbers: Sequence[int], since: int | None) -> Epoch:
    """It holds for the rest of this epoch, and for all epochs from number `since` on."""
    others = (anchor for anchor in epoch.anchors if anchor[0] != step.salt % _KEYS)
    return replace(epoch, anchors=(*others, (step.salt % _KEYS, since, tuple(numbers))))


class Resumed(NamedTuple):
    """How a step goes on under other options, or from another cursor of its source."""

    epoch: Epoch
    cursor: int
    anchor: Sequence[int] = ()
