"""The first rows of an epoch, or all but those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base import DecoratedReader, ReaderBase, blocks_of
from ..engine import Chunk, Epoch, Indices, Job, Run, Traits, walk
from ..engine.places import Mark, Marks, Place
from ..errors import require_count

#: Up to this count, a position has room for the source's position as well.
_MOST_PACKED = 1 << 24


class _Counting(DecoratedReader):
    """Counts tickets if each becomes a row, and else finished rows."""

    traits = Traits(rows="cuts")
    lossy = False

    def __init__(self, source: ReaderBase, count: int) -> None:
        require_count("count", count, 0)
        self.count = int(count)

    @property
    def indexed(self) -> bool:
        return self.source.indexed and not self.source.lossy

    @property
    def deferred(self) -> bool:
        return self.source.deferred and not self.source.lossy

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return super().tickets(run, start, rows) if self.indexed else self._counted(run, start, rows)

    def _counted(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        raise NotImplementedError

    def _arrivals(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return run.tickets(self.source, start, rows) if self.deferred else run.results(self.source, start, rows)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, tickets) if self.deferred else tickets


class Take(_Counting):
    """Ends the epoch after `count` samples, or batches if it comes after `batch`."""

    endless = False

    def __init__(self, source: ReaderBase, count: int) -> None:
        super().__init__(source, count)
        nested = any(step.traits.rows == "cuts" and getattr(step, "packs", False) for step in walk(source))
        #: Whether a position holds the source's position beside the count, so that resuming needs no replay.
        self.packs = not self.indexed and not nested and self.count <= _MOST_PACKED
        self.marks = Marks()
        self.facts.marks = None if self.packs else self.marks

    def ticket_count(self, epoch: Epoch) -> int:
        return min(self.count, self.source.ticket_count(epoch))

    def row_count(self, epoch: Epoch) -> int | None:
        length = self.count if self.source.endless else self.source.row_count(epoch)
        return None if length is None else min(self.count, length)

    def fingerprint(self) -> Any:
        return "cursor holds two counts" if self.packs else None

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        return Place(epoch, self.mark_at(epoch, cursor).source_cursor, exact=False)

    def mark_at(self, epoch: Epoch, cursor: int) -> Mark:
        """The number of rows taken at a cursor and the source's cursor then, or else those of the epoch's start."""
        if not self.packs:
            return self.marks.find(epoch, cursor) or Mark(0, 0, 0)
        last, taken = divmod(cursor, self.count + 1)
        return Mark(taken, 0, last + 1 if taken else 0)

    def _counted(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        base = self.count + 1
        taken, _, source_cursor = self.mark_at(run.epoch, start)
        if taken == self.count:
            return
        for chunk in self._arrivals(run, source_cursor, rows):
            if not self.packs:
                self.marks.record(run.epoch, taken, 0, chunk.positions)
            chunk = chunk.take(slice(self.count - taken))
            numbers = np.arange(taken, taken + len(chunk))
            taken += len(chunk)
            if self.packs:
                fits = not len(chunk) or (int(chunk.positions[-1]) + 1) * base < 1 << 63
                yield chunk.with_positions(chunk.positions.astype(np.int64 if fits else object) * base + numbers)
            elif taken > start:
                yield chunk.with_positions(numbers).take(numbers >= start)
            if taken == self.count:
                return


class Skip(_Counting):
    """Leaves out the first `count` samples of each epoch, or batches if it comes after `batch`."""

    def ticket_count(self, epoch: Epoch) -> int:
        return max(0, self.source.ticket_count(epoch) - self.count)

    def row_count(self, epoch: Epoch) -> int | None:
        length = self.source.row_count(epoch)
        return None if length is None else max(0, length - self.count)

    def block_starts(self) -> Indices | None:
        starts = blocks_of(self.source)
        return None if starts is None else starts - self.count

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        return Place(epoch, cursor, exact=False)

    def fingerprint(self) -> Any:
        return None if self.indexed else "cursor is the source's"

    def _counted(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        unwanted = 0 if start else self.count  # A cursor lies behind a delivered row, so behind the skipped ones.
        for chunk in self._arrivals(run, start, rows):
            if len(chunk) > unwanted:
                yield chunk.take(slice(unwanted, None))
            unwanted = max(0, unwanted - len(chunk))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return super().load_rows(
            tickets.updated({"index": tickets.indices + self.count}) if self.indexed else tickets, job
        )
