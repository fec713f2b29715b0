"""Several passes over a source in one epoch."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..base import DecoratedReader, ReaderBase, blocks_of
from ..engine import Chunk, Epoch, Indices, Job, Run, Traits, numbered, walk
from ..engine.places import Mark, Marks, Place
from ..engine.schemes import PASSES_PLAN_APART
from ..errors import DataError, require, require_count
from .branches import load_branches, salted, tagged, untagged

#: The size of an endless indexed reader. No run gets there, and positions stay clear of overflow.
_NEVER = 1 << 62


class Repeat(DecoratedReader):
    """Reads the steps before it `count` times in each epoch, or without end if there is no count.

    Each pass has its own shuffle and its own random draws.
    """

    traits = Traits(rows="repeats")

    def __init__(self, source: ReaderBase, count: int | None = None) -> None:
        require(count != -1, "For an endless repeat, leave count out.")
        if count is not None:
            require_count("count", count)
        require(not source.endless, "The steps before repeat never end, so there is no second pass. Remove one repeat.")
        self.count = None if count is None else int(count)
        self.marks = self.facts.marks = Marks()
        # If the passes all have one order, rows from many of them can be loaded in one call.
        self._reordering = [step.traits.rows for step in walk(source) if step.traits.order != "kept"]
        if self.endless and source.indexed:
            self.facts.pass_rows = source.ticket_count(Epoch())
            if not self.facts.pass_rows:
                raise _nothing_to_repeat()

    @property
    def endless(self) -> bool:
        return self.count is None

    def ticket_count(self, epoch: Epoch) -> int:
        return _NEVER if self.count is None else self.count * self.source.ticket_count(epoch)

    def row_count(self, epoch: Epoch) -> int | None:
        length = self.source.row_count(epoch)
        return None if length is None or self.count is None else length * self.count

    def block_starts(self) -> Indices | None:
        starts = blocks_of(self.source)
        if starts is None or self.count is None:
            return None
        return (np.arange(self.count)[:, None] * self.source.ticket_count(Epoch()) + starts).ravel()

    def source_place(self, epoch: Epoch, cursor: int) -> Place | None:
        mark = self.marks.find(epoch, cursor)
        return mark and Place(epoch.branch(mark.number), mark.source_cursor, exact=False)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        length = self.source.row_count(run.epoch) or 0
        whole = start // length if length else 0  # Whole passes need no replay if their length is known.
        mark = self.marks.find(run.epoch, start) or Mark(whole * length, whole, 0)
        if mark.number and run.tally.jumped is not None:
            sizes = [
                getattr(step, "batch_size", 1) for step in walk(self) if step.upstream and step.traits.rows == "batches"
            ]
            run.tally.jumped += mark.cursor * math.prod(sizes)
        chunks = numbered(self._passes(run, mark, rows), start - mark.cursor)
        return (chunk.with_positions(chunk.positions + mark.cursor) for chunk in chunks)

    def _passes(self, run: Run, mark: Mark, rows: int) -> Iterator[Chunk]:
        count, first, start = mark
        for number in itertools.count(first) if self.count is None else range(first, self.count):
            dealt = 0
            for tickets in run.branch(number).tickets(self.source, start, rows):
                self.marks.record(run.epoch, count + dealt, number, tickets.positions)
                dealt += len(tickets)
                self.facts.pass_rows = max(self.facts.pass_rows, dealt)
                yield tagged(tickets, f"pass {self.facts.uid}", number) if self.deferred else tickets
            if self.endless and not dealt and not start:
                raise _nothing_to_repeat()
            count, start = count + dealt, 0

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not self.deferred:
            return tickets
        if self.indexed:
            passes, indices = np.divmod(tickets.indices, self.source.ticket_count(job.epoch))
            tickets = tickets.updated({"index": indices})
            if not any(rows != "batches" or job.epoch.scheme >= PASSES_PLAN_APART for rows in self._reordering):
                return job.load(self.source, salted(tickets, passes, self.salt))
        else:
            tickets, passes = untagged(tickets, f"pass {self.facts.uid}")
        return load_branches(tickets, passes, lambda number, own: job.branch(number).load(self.source, own))


def _nothing_to_repeat() -> DataError:
    return DataError(
        "An endless repeat has nothing to repeat: a pass over the steps before it gave no samples. "
        "Check the data, and that this rank's shard is not empty.",
        "empty epoch",
    )
