"""The light half of reading: one pass over an epoch, in the calling process."""

import os
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace

from ..errors import DataError, log
from .chain import Step, by_uid, walk
from .chunk import Chunk, Sample
from .job import Outcome, Task, TaskRunner
from .randomness import Epoch
from .tally import Report, Span, Tally

_LONG_DROUGHT = 10_000


#: Does the tasks for a reader's tickets, and yields their outcomes in order: (run, reader, start, rows).
Executor = Callable[["Run", Step, int, int], Iterator[Outcome]]


class Observer:
    """Told what a pass does. Readers are timed only while there is one."""

    def reported(self, report: Report) -> None:
        """A task's outcome was taken."""

    def spent(self, span: Span) -> None:
        """A step made tickets, or waited for its workers."""

    def queued(self, step: Step, ready: int, capacity: int) -> None:
        """A step that works ahead was asked for its next result."""

    def waited(self, start: float, end: float, batch: Sample) -> None:
        """The consumer asked for a batch, and got it."""


@dataclass
class Watch:
    """The place of a pass's observer, which may come and go while the pass runs."""

    observer: Observer | None = None


def in_this_process(run: "Run", reader: Step, start: int, rows: int) -> Iterator[Outcome]:
    runner = TaskRunner(by_uid(reader))
    for tickets in run.tickets(reader, start, rows):
        yield runner.perform(run.task(reader, tickets))


@dataclass(frozen=True)
class Run:
    """What a reader's `tickets` works with."""

    epoch: Epoch
    tally: Tally = field(default_factory=Tally)
    watch: Watch = field(default_factory=Watch)
    executor: Executor = in_this_process
    #: Only the first rows are wanted, to learn the spec: no workers or threads should start for that.
    probing: bool = False
    #: How many workers there are, if they can read each other's results without a copy by the caller.
    sharing_workers: int = 0
    #: How many results a later step may hold on to, which should all the same stay in the workers' memory.
    held: int = 0

    @property
    def observer(self) -> Observer | None:
        return self.watch.observer

    def branch(self, number: int) -> "Run":
        return replace(self, epoch=self.epoch.branch(number))

    def task(self, reader: Step, tickets: Chunk) -> Task:
        return Task(reader.facts.uid, tickets, self.epoch, timed=self.observer is not None, held=self.held)

    def tickets(self, reader: Step, start: int, rows: int) -> Iterator[Chunk]:
        """The way to call another reader's `tickets`."""
        chunks = reader.tickets(self, start, rows)
        return chunks if reader.indexed else self._timed(reader, chunks)

    def _timed(self, reader: Step, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        began = time.perf_counter()
        for chunk in chunks:
            self.spent(reader, began, len(chunk))
            yield chunk
            began = time.perf_counter()

    def spent(self, reader: Step, began: float, rows: int) -> None:
        if self.observer is not None:
            self.observer.spent(Span(reader.facts.uid, began, time.perf_counter(), rows, os.getpid()))

    def results(self, reader: Step, start: int = 0, rows: int | None = None) -> Iterator[Chunk]:
        """A reader's finished rows from position `start` on, loaded by the workers if a later step has any.

        This is the one place where a failure is raised: after the rows that precede it.
        """
        rows = rows or (1 if reader.batched else 32)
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
            if barren > _LONG_DROUGHT and reader.endless and barren > 2 * pass_rows(reader):
                raise DataError(
                    "Every sample of a whole pass was dropped, so the endless repeat would never deliver. "
                    "Check the filter and the data.",
                    "empty epoch",
                )


def pass_rows(reader: Step) -> int:
    return sum(step.facts.pass_rows for step in walk(reader))


def rows_of(reader: Step, run: Run, start: int) -> Generator[tuple[int, Sample], None, None]:
    """Each row with the cursor after it. As a method it would keep a forgotten holder, and its workers, alive."""
    epoch, cursor = run.epoch, start
    whole = not start and not epoch.shard_offset
    run.tally.jumped = None if whole else epoch.shard_offset
    reader.reinit()
    for chunk in run.results(reader, start):
        for row, position in enumerate(chunk.positions.tolist()):
            cursor = position + 1
            run.tally.sources = chunk.members[row] if chunk.members else chunk.origins[row : row + 1].tobytes()
            yield cursor, chunk.sample(row)
    run.tally.finish(epoch.number, whole)
    if whole and not cursor:
        # With uneven shards one rank may have nothing while the others have, and must not leave them waiting.
        uneven = any(not step.traits.even for step in walk(reader))
        if reader.row_count(epoch) != 0 and not uneven:
            raise DataError(
                f"Epoch {epoch.number} has no batches: the source is empty, every sample was dropped, or too few "
                f"are left for one batch with drop_last.{run.tally.by_reason()}",
                "empty epoch",
            )
        log.warning("Epoch %d is empty: the reader has no samples.", epoch.number)
