"""The heavy half of reading: turning tickets into rows, in a worker or in the caller."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import DataError, Outage
from .chain import Step, draw_salt
from .chunk import Array, Chunk, Column, join
from .copies import private_results
from .failures import Failure, is_out_of_memory, is_transient
from .generators import Generators
from .origins import NO_ORIGIN, describe_origin, name_image_file
from .progress import Progress
from .randomness import Epoch, scramble
from .seeding import Reseeder
from .tally import Report, Span

T = TypeVar("T")

_RETRY_DELAYS = (0.05, 0.2, 1.0, 4.0)
#: Rows go through a chain in pieces of about this size, which bounds memory and stays near the CPU's cache.
_PIECE_BYTES = 4 << 20
#: Each piece of remote data costs a wait for the network, which outweighs the cache.
_REMOTE_PIECE_BYTES = 64 << 20
_current = threading.local()


class Task(NamedTuple):
    """One piece of work. Its outcome depends on nothing else, so any worker can do it, and do it again."""

    uid: int
    tickets: Chunk
    epoch: Epoch
    timed: bool = False
    #: See `Run.held`.
    held: int = 0
    #: It only copies finished rows together, and writes into none of them.
    relayed: bool = False
    #: After a crash: go row by row, so that the progress names the sample.
    row_by_row: bool = False
    #: (origin, step uid) of samples that kill their worker.
    crashing_samples: frozenset[tuple[int, int]] = frozenset()


class Outcome(NamedTuple):
    chunk: Chunk
    #: The first failure that no `on_error` dealt with. Rows before it are good.
    failure: Failure | None
    report: Report
    seconds: float


@dataclass
class TaskRunner:
    """What the process that runs tasks provides."""

    readers: Mapping[int, Step]
    allocate: Callable[[tuple[int, ...], Any], Array] = np.empty
    progress: Progress = field(default_factory=Progress)
    #: In a worker nobody else uses the global generators, so they need not be restored.
    in_worker: bool = False
    #: Is shown each step's rows, for `feedline trace`.
    watcher: Callable[[Step, Chunk], None] | None = None

    def perform(self, task: Task) -> Outcome:
        start = time.perf_counter()
        job = Job(self, task, task.epoch, [], Report(), _OutputBuffers(0))
        outer, _current.job = getattr(_current, "job", None), job
        try:
            chunk = job.gather(self.readers[task.uid], task.tickets)
        except Exception as error:
            step = self.readers.get(self.progress.step, self.readers[task.uid])
            job.failures.append(Failure(-1, error, step.step_name, ""))
            chunk = task.tickets.take(slice(0))
        finally:
            _current.job = outer
        return Outcome(chunk, job.first_failure(), job.report, time.perf_counter() - start)

    def describe(self, origin: int) -> str:
        return describe_origin(self.readers, origin)


def adopt(job: "Job | None") -> None:
    """For a thread that works for this job, so that its notes count."""
    _current.job = job


def note(what: str, count: int = 1) -> None:
    """Count something that a step mended or left out, such as an ignored polygon, for the epoch's totals."""
    if (job := getattr(_current, "job", None)) is not None:
        job.report.notes[what] = job.report.notes.get(what, 0) + count


@dataclass
class _OutputBuffers:
    """The output buffers of one `gather`, which its pieces fill one after the other."""

    rows: int
    buffers: dict[object, tuple[Array, int]] = field(default_factory=dict)
    heaviest_row: int = 1
    piece_bytes: int = _PIECE_BYTES

    def holds(self, column: Column) -> bool:
        return isinstance(column, np.ndarray) and any(np.may_share_memory(column, b) for b, _ in self.buffers.values())


@dataclass
class Job:
    """What a reader's `load_rows` works with."""

    runner: TaskRunner
    task: Task
    epoch: Epoch
    #: A row that fails is left out of its chunk and recorded here.
    failures: list[Failure]
    report: Report
    _output: _OutputBuffers

    def with_own_failures(self) -> "Job":
        """The same job with its own list of failures, for a reader that deals with those of its source."""
        return Job(self.runner, self.task, self.epoch, [], self.report, self._output)

    def branch(self, number: int) -> "Job":
        return self.at(self.epoch.branch(number))

    def at(self, epoch: Epoch) -> "Job":
        return Job(self.runner, self.task, epoch, self.failures, self.report, self._output)

    def waits_for_network(self) -> None:
        """A reader that fetches a chunk's rows together calls this, to be given larger chunks."""
        self._output.piece_bytes = _REMOTE_PIECE_BYTES

    def needs_no_small_pieces(self) -> None:
        """A step that reads stored rows once, straight into the output, calls this to be given larger chunks."""
        self._output.piece_bytes = max(self._output.piece_bytes, 8 * _PIECE_BYTES)

    def first_failure(self) -> Failure | None:
        return min(self.failures, key=lambda failure: failure.position, default=None)

    def load(self, reader: Step, tickets: Chunk) -> Chunk:
        """The way to call another reader's `load_rows`."""
        if not len(tickets):
            return tickets.with_columns({})
        start = time.perf_counter() if self.task.timed else 0.0
        chunk = reader.load_rows(tickets, self)
        if self.runner.watcher is not None:
            self.runner.watcher(reader, chunk)
        if self.task.timed:
            self.report.spans.append(Span(reader.facts.uid, start, time.perf_counter(), len(chunk), os.getpid()))
        if len(chunk):
            weight = sum(_weight(column[0]) for column in chunk.columns.values() if not self._output.holds(column))
            self._output.heaviest_row = max(self._output.heaviest_row, weight)
        return chunk

    def gather(self, reader: Step, tickets: Chunk) -> Chunk:
        """Load in pieces, and collect them in the task's output memory."""
        if reader.batched:
            return self.load(reader, tickets)
        output = _OutputBuffers(len(tickets))
        job = Job(self.runner, self.task, self.epoch, self.failures, self.report, output)
        pieces: list[Chunk] = []
        start = 0
        while start < len(tickets) or not pieces:
            rows = reader.facts.piece_rows
            piece = job.load(
                reader, tickets if rows >= len(tickets) and not start else tickets.take(slice(start, start + rows))
            )
            reader.facts.piece_rows = max(1, min(output.piece_bytes // output.heaviest_row, 64 * rows))
            pieces.append(piece.with_columns({name: job._stacked(name, c) for name, c in piece.columns.items()}))
            start += rows
        return join(pieces)

    def empty(self, owner: object, shape: tuple[int, ...], dtype: Any) -> Array:
        """Memory for a column that is likely to be delivered as it is: in a worker, the batch's shared memory.

        `shape` starts with the number of rows, and `owner` is any value that tells this column from others.
        """
        output = self._output
        if owner not in output.buffers:
            output.buffers[owner] = self.runner.allocate((max(output.rows, shape[0]), *shape[1:]), dtype), 0
        buffer, used = output.buffers[owner]
        if buffer.shape[1:] != shape[1:] or buffer.dtype != dtype or used + shape[0] > len(buffer):
            return np.empty(shape, dtype)
        output.buffers[owner] = buffer, used + shape[0]
        return buffer[used : used + shape[0]]

    def _stacked(self, name: str, column: Column) -> Column:
        """Move a column of like arrays to the output memory while it is still in the CPU's cache."""
        first = column[0] if len(column) else None
        if type(first) is not np.ndarray or not first.ndim or first.dtype.kind in "OUS":
            return column
        if isinstance(column, list):
            layout = (np.ndarray, first.shape, first.dtype)
            if any(type(v) is not np.ndarray or (np.ndarray, v.shape, v.dtype) != layout for v in column):
                return column
        elif not column.flags.owndata or len(column) == self._output.rows:
            return column
        stacked = self.empty(name, (len(column), *first.shape), first.dtype)
        if isinstance(column, list):
            np.concatenate(column, out=stacked.reshape(len(column) * len(first), *first.shape[1:]))
        else:
            stacked[...] = column
        return stacked

    def try_fast_path(self, step: Step, work: Callable[[], T | None]) -> T | None:
        """Try a vectorised path. None: go row by row, which also finds the row behind any exception."""
        if self.task.row_by_row:
            return None
        self.runner.progress.enter(step.facts.uid)
        try:
            return work()
        except Exception as error:
            if isinstance(error, (DataError, OSError)) or is_out_of_memory(error):
                return None
            # `each` takes this back if a row explains it.
            self.report.broken_fast_paths[step.facts.uid] = (
                f"The fast path of {step.step_name} is broken ({type(error).__name__}: {error}), so its samples go "
                "one at a time. The batches are right, but slower. To decline, a fast path returns None."
            )
            return None

    def each(self, step: Step, chunk: Chunk, work: Callable[[int], T], copies: bool = True) -> tuple[Chunk, list[T]]:
        """Call `work` with each row's number. Returns the rows that succeeded, and their results.

        What users' code may change later is copied, unless `copies` is false.
        """
        progress, crashing = self.runner.progress, self.task.crashing_samples
        progress.enter(step.facts.uid)
        results, failed = [], list[int]()
        if copies and step.traits.users_code:
            work = private_results(work, chunk)
        reach = progress.reaching()
        for row, origin in enumerate(chunk.origins.tolist()):
            reach(origin)
            try:
                if crashing and (origin, step.facts.uid) in crashing:
                    raise DataError(
                        f"this sample kills its worker every time, in {step.step_name}. "
                        "Remove it, or set on_error to skip or replace.",
                        "kills its worker",
                    )
                try:
                    results.append(work(row))
                except OSError as error:
                    results.append(self._retry(work, row, error))
            except Exception as error:
                name_image_file(self.runner.readers, origin, error)
                failure = Failure(-1, error, step.step_name, self.runner.describe(origin))
                # What is not the sample's fault would meet every row, perhaps after seconds of retries each.
                rows = range(row, row + 1 if failure.skippable else len(chunk))
                failed += rows
                self.failures += [replace(failure, position=int(chunk.positions[lost])) for lost in rows]
                if not failure.skippable:
                    break
        progress.reach(NO_ORIGIN)
        if not failed:
            return chunk, results
        self.report.broken_fast_paths.pop(step.facts.uid, None)
        return chunk.take(np.delete(np.arange(len(chunk)), failed)), results

    def each_seeded(self, step: Step, chunk: Chunk, work: Callable[..., T], takes_rng: bool) -> tuple[Chunk, list[T]]:
        """`each` for users' code: `work` also gets `rng`, or else its generators are seeded for the row."""
        if step.traits.chance == "none":
            return self.each(step, chunk, work)
        keys = self.row_keys(step, chunk)
        if takes_rng:
            reseed = Reseeder()
            return self.each(step, chunk, lambda row: work(row, rng=reseed(keys[row])))
        generators = generators_of(step)
        with nullcontext() if self.runner.in_worker else generators.kept():
            while True:
                failed, notes = len(self.failures), dict(self.report.notes)
                done = self.each(step, chunk, generators.seeding(work, keys))
                if not generators.moved():
                    return done
                del self.failures[failed:]
                self.report.notes = notes

    def row_keys(self, step: Step, chunk: Chunk) -> list[int]:
        return scramble(chunk.keys, draw_salt(step, self.epoch)).tolist()  # type: ignore[no-any-return]

    def without_draws(self, step: Step, work: Callable[[], T]) -> T | None:
        """For work on many rows at once, whose draws could not be seeded. None: the step turns out to draw."""
        if step.traits.chance == "none":
            return work()
        generators = generators_of(step)
        if generators.draws:
            return None
        with nullcontext() if self.runner.in_worker else generators.kept():
            generators.begin()
            done = work()
            return None if generators.moved() and generators.draws else done

    def _retry(self, work: Callable[[int], T], row: int, error: OSError) -> T:
        for delay in _RETRY_DELAYS:
            if self.report.storage_down or not is_transient(error) or isinstance(error, Outage):
                break
            time.sleep(delay)
            try:
                return work(row)
            except OSError as again:
                error = again
        self.report.storage_down |= is_transient(error)
        raise error


def generators_of(step: Step) -> Generators:
    if step.facts.known.get("generators") is None:
        step.facts.known["generators"] = Generators(step)
    return step.facts.known["generators"]  # type: ignore[no-any-return]


def _weight(value: object) -> int:
    return len(value) if isinstance(value, bytes) else int(getattr(value, "nbytes", 0))
