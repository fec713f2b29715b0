"""The light half of reading: one pass over an epoch, in the calling process."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .chunk import Chunk, Sample
from .errors import DataError
from .job import Outcome, Task, Workplace
from .randomness import Epoch
from .tally import Report, Span, Tally

if TYPE_CHECKING:
    from .base import ReaderBase

_LONG_DROUGHT = 10_000

#: Does the tasks for a reader's tickets, and yields their outcomes in order: (run, reader, start, rows).
Executor = Callable[["Run", "ReaderBase", int, int], Iterator[Outcome]]


class Observer:
    """Told what a pass does. Readers are timed only while there is one."""

    def reported(self, report: Report) -> None:
        """A task's outcome was taken."""

    def spent(self, span: Span) -> None:
        """A step made tickets, or waited for its workers."""

    def queued(self, step: "ReaderBase", ready: int, capacity: int) -> None:
        """A step that works ahead was asked for its next result."""

    def waited(self, start: float, end: float, batch: Sample) -> None:
        """The consumer asked for a batch, and got it."""


@dataclass
class Watch:
    """The place of a pass's observer, which may come and go while the pass runs."""

    observer: Observer | None = None


def in_this_process(run: "Run", reader: "ReaderBase", start: int, rows: int) -> Iterator[Outcome]:
    place = Workplace(reader.by_uid())
    for tickets in run.tickets(reader, start, rows):
        yield place.perform(run.task(reader, tickets))


@dataclass(frozen=True)
class Run:
    """What a reader's `tickets` works with."""

    epoch: Epoch
    tally: Tally = field(default_factory=Tally)
    watch: Watch = field(default_factory=Watch)
    executor: Executor = in_this_process
    #: Only the first rows are wanted, to learn the spec: no workers or threads should start for that.
    probing: bool = False

    @property
    def observer(self) -> Observer | None:
        return self.watch.observer

    def branch(self, number: int) -> "Run":
        return replace(self, epoch=self.epoch.branch(number))

    def task(self, reader: "ReaderBase", tickets: Chunk) -> Task:
        return Task(reader._step_uid, tickets, self.epoch, timed=self.observer is not None)

    def tickets(self, reader: "ReaderBase", start: int, rows: int) -> Iterator[Chunk]:
        """The way to call another reader's `tickets`."""
        chunks = reader.tickets(self, start, rows)
        return chunks if reader.indexed else self._timed(reader, chunks)

    def _timed(self, reader: "ReaderBase", chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        began = time.perf_counter()
        for chunk in chunks:
            self.spent(reader, began, len(chunk))
            yield chunk
            began = time.perf_counter()

    def spent(self, reader: "ReaderBase", began: float, rows: int) -> None:
        if self.observer is not None:
            self.observer.spent(Span(reader._step_uid, began, time.perf_counter(), rows, os.getpid()))

    def results(self, reader: "ReaderBase", start: int = 0, rows: int | None = None) -> Iterator[Chunk]:
        """A reader's finished rows from position `start` on, loaded by the workers if a later step has any.

        This is the one place where a failure is raised: after the rows that precede it.
        """
        rows = rows or reader.chunk_rows
        if not reader.deferred:
            yield from self.tickets(reader, start, rows)
            return
        barren = 0
        for chunk, failure, report, _ in self.executor(self, reader, start, rows):
            if self.observer is not None:
                self.observer.reported(report)
            self.tally.add(report)
            if failure is not None:
                chunk = chunk.take(chunk.positions < failure.position)
            if len(chunk):
                yield chunk
            if failure is not None:
                raise failure.exception()
            barren = 0 if len(chunk) else barren + rows
            if barren > _LONG_DROUGHT and reader.endless and barren > 2 * sum(s.pass_rows for s in reader.walk()):
                raise DataError(
                    "Every sample of a whole pass was dropped, so the endless repeat would never deliver. "
                    "Check the filter and the data.",
                    "empty epoch",
                )
