"""Several passes over a source in one epoch."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..base import DecoratedReader, ReaderBase, blocks_of
from ..engine import Chunk, Epoch, Indices, Job, Run, Traits, walk
from ..engine.places import Mark, Marks, Place, pass_of
from ..engine.schemes import PASSES_PLAN_APART
from ..errors import DataError, require, require_count
from .branches import load_branches, salted, tagged, untagged

#: The size of an endless indexed reader. No run gets there, and positions stay clear of overflow.
_NEVER = 1 << 62


class Repeat(DecoratedReader):
    """Reads the steps before it `count` times in each epoch, or without end if there is no count.

    Each pass has its own shuffle and its own random draws.

    Args:
        count: The number of passes.

    Example:
        - repeat: 3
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
        if self.indexed:
            number, index = divmod(cursor, max(1, self.source.ticket_count(epoch)))
            return Place(pass_of(epoch, number, self.count), index)
        mark = self.marks.find(epoch, cursor)
        return Place(pass_of(epoch, mark.number, self.count), mark.source_cursor, mark.cursor == cursor, mark)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        length = self.source.row_count(run.epoch) or 0
        whole = start // length if length else 0  # Whole passes need no replay if their length is known.
        mark = max(self.marks.find(run.epoch, start), Mark(whole * length, whole), key=lambda mark: mark.cursor)
        if mark.number and run.tally.jumped is not None:
            sizes = [
                getattr(step, "batch_size", 1) for step in walk(self) if step.upstream and step.traits.rows == "batches"
            ]
            run.tally.jumped += mark.cursor * math.prod(sizes)
        return self.marks.numbered(run.epoch, mark, start, self._passes(run, mark, rows))

    def _passes(self, run: Run, mark: Mark, rows: int) -> Iterator[tuple[int, Chunk]]:
        start = mark.source_cursor
        for number in itertools.count(mark.number) if self.count is None else range(mark.number, self.count):
            dealt, own = 0, replace(run, epoch=pass_of(run.epoch, number, self.count))
            for tickets in filter(len, own.tickets(self.source, start, rows)):
                dealt += len(tickets)
                self.facts.pass_rows = max(self.facts.pass_rows, dealt)
                yield number, tagged(tickets, f"pass {self.facts.uid}", number) if self.deferred else tickets
            if self.endless and not dealt and not start:
                raise _nothing_to_repeat()
            start = 0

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
        return load_branches(
            tickets, passes, lambda number, own: job.at(pass_of(job.epoch, number, self.count)).load(self.source, own)
        )


def _nothing_to_repeat() -> DataError:
    return DataError(
        "An endless repeat has nothing to repeat: a pass over the steps before it gave no samples. "
        "Check the data, and that this rank's shard is not empty.",
        "empty epoch",
    )
