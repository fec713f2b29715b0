"""The light half of reading: one pass over an epoch, in the calling process."""

import numbers
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol

from ..errors import DataError, log, warn_once
from .chunk import Chunk, Sample
from .job import Loadable, Outcome, Task, TaskRunner
from .overrides import hidden_methods_named
from .randomness import Epoch
from .tally import Report, Span, Tally

_LONG_DROUGHT = 10_000


class Runnable(Loadable, Protocol):
    """What a run needs of a reader. `ReaderBase` describes each member."""

    pass_rows: int

    @property
    def indexed(self) -> bool: ...
    @property
    def deferred(self) -> bool: ...
    @property
    def endless(self) -> bool: ...
    @property
    def splits_unevenly(self) -> bool: ...
    @property
    def chunk_rows(self) -> int: ...

    def ticket_count(self, epoch: Epoch) -> int: ...
    def row_count(self, epoch: Epoch) -> int | None: ...
    def tickets(self, run: "Run", start: int, rows: int) -> Iterator[Chunk]: ...
    def reinit(self) -> None: ...
    def walk(self) -> Iterator["Runnable"]: ...
    def by_uid(self) -> Mapping[int, "Runnable"]: ...


#: Does the tasks for a reader's tickets, and yields their outcomes in order: (run, reader, start, rows).
Executor = Callable[["Run", Runnable, int, int], Iterator[Outcome]]


class Observer:
    """Told what a pass does. Readers are timed only while there is one."""

    def reported(self, report: Report) -> None:
        """A task's outcome was taken."""

    def spent(self, span: Span) -> None:
        """A step made tickets, or waited for its workers."""

    def queued(self, step: Runnable, ready: int, capacity: int) -> None:
        """A step that works ahead was asked for its next result."""

    def waited(self, start: float, end: float, batch: Sample) -> None:
        """The consumer asked for a batch, and got it."""


@dataclass
class Watch:
    """The place of a pass's observer, which may come and go while the pass runs."""

    observer: Observer | None = None


def in_this_process(run: "Run", reader: Runnable, start: int, rows: int) -> Iterator[Outcome]:
    runner = TaskRunner(reader.by_uid())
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

    @property
    def observer(self) -> Observer | None:
        return self.watch.observer

    def branch(self, number: int) -> "Run":
        return replace(self, epoch=self.epoch.branch(number))

    def task(self, reader: Runnable, tickets: Chunk) -> Task:
        return Task(reader._step_uid, tickets, self.epoch, timed=self.observer is not None)

    def tickets(self, reader: Runnable, start: int, rows: int) -> Iterator[Chunk]:
        """The way to call another reader's `tickets`."""
        chunks = reader.tickets(self, start, rows)
        return chunks if reader.indexed else self._timed(reader, chunks)

    def _timed(self, reader: Runnable, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        began = time.perf_counter()
        for chunk in chunks:
            self.spent(reader, began, len(chunk))
            yield chunk
            began = time.perf_counter()

    def spent(self, reader: Runnable, began: float, rows: int) -> None:
        if self.observer is not None:
            self.observer.spent(Span(reader._step_uid, began, time.perf_counter(), rows, os.getpid()))

    def results(self, reader: Runnable, start: int = 0, rows: int | None = None) -> Iterator[Chunk]:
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


def rows_of(reader: Runnable, run: Run, start: int) -> Generator[tuple[int, Sample], None, None]:
    """Each row with the cursor after it. As a method it would keep a forgotten holder, and its workers, alive."""
    epoch, cursor = run.epoch, start
    whole = not start and not epoch.shard_offset
    run.tally.jumped = None if whole else epoch.shard_offset
    with hidden_methods_named(reader):
        _warn_of_equal_draws(reader)
        _warn_of_lost_index(reader)
        reader.reinit()
        for chunk in run.results(reader, start):
            for row, position in enumerate(chunk.positions.tolist()):
                cursor = position + 1
                yield cursor, chunk.sample(row)
    run.tally.finish(epoch.number, whole)
    if whole and not cursor:
        # With uneven shards one rank may have nothing while the others have, and must not leave them waiting.
        uneven = any(step.splits_unevenly for step in reader.walk())
        if reader.row_count(epoch) != 0 and not uneven:
            raise DataError(
                f"Epoch {epoch.number} has no batches: the source is empty, every sample was dropped, or too few "
                f"are left for one batch with drop_last.{run.tally.by_reason()}",
                "empty epoch",
            )
        log.warning("Epoch %d is empty: the reader has no samples.", epoch.number)


def _warn_of_equal_draws(reader: Runnable) -> None:
    """Saved states rely on the draws, so they stay as they are."""
    for step in reader.walk():
        # A user's own `salt` may be a fraction, of which only the whole part enters the draws.
        salts = [int(s.salt) for s in step.walk() if s.random and isinstance(s.salt, numbers.Real)]
        if step.random and len(salts) > 1 and salts[-1] in salts[:-1]:
            warn_once(
                ("equal draws", step._step_uid),
                f"{type(step).__name__} draws the same random numbers as a step before it. Give their classes "
                "different names, and keep no attribute of your own under the name `salt`.",
            )


def _warn_of_lost_index(reader: Runnable) -> None:
    """Saved states rely on the buffer's order, so it stays as it is."""
    for step in reader.walk():
        if not hasattr(step, "buffer_size") or step.indexed:
            continue
        earlier = list(step.walk())[:-1]
        ahead = [b for a, b in pairwise(earlier) if getattr(b, "_step_reads_ahead", False) and a.indexed]
        if ahead and not any(hasattr(other, "buffer_size") for other in earlier):
            warn_once(
                ("lost index", step._step_uid),
                f"{ahead[0].step_name} hands its samples on as a stream, so {step.step_name} mixes only "
                f"{step.buffer_size} neighbours at a time. To shuffle all of the data, put {step.step_name} first.",
            )
