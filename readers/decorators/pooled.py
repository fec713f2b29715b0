"""The way to write a decorator that makes its own rows of many samples, and that resumes without a replay."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..base import Collector, ReaderBase
from ..engine import Chunk, Epoch, Job, Place, Run, Sample, TaskRunner, Traits, by_uid, detached, join, note, recut
from ..engine.chain import draw_salt
from ..engine.given_tasks import relayed, results_for, with_row_views
from ..engine.origins import NO_ORIGIN
from ..engine.randomness import scramble
from ..engine.run import in_this_process, pass_rows
from ..engine.seeding import OwnGlobals
from ..errors import ConfigError, DataError, require, require_count

ROWS_PER_POOL = 1 << 20
_LONG_DROUGHT = 100_000
#: Each worker holds a few pools at a time, so heavier ones are sorted in the caller.
_HEAVIEST_TASK = 64 << 20
#: A pool that stays in the workers' memory needs an open file for each of its tasks.
_MOST_HELD = 64


class Pool(NamedTuple):
    """Samples that are regrouped together, and what that needs to know."""

    samples: Chunk
    epoch: Epoch
    #: The source's cursor before them.
    beginning: int
    #: The number of the first row that is wanted.
    first: int
    origin: Callable[[int], str]
    #: Takes counts for the epoch's totals.
    notes: Counter[str]
    #: Whether a row may be left as `PARTS`, for a worker to finish.
    relays: bool = False


class Pooling(Collector):
    """Makes its rows of one pool of samples at a time. A built-in step does so in the workers, where it can.

    A position is where its pool begins in the source, times `_stride`, plus the row's number in the pool. So resuming
    reads only that pool again.
    """

    _stride = ROWS_PER_POOL
    #: A pool has this many groups of `_task_rows` samples, or single samples.
    pool = 1024
    _task_rows: int | None = None
    #: About how many times heavier than its samples a pool's rows are.
    _growth = 1
    #: Whether the step's `load_rows` takes `PARTS`.
    _takes_parts = False

    def _rows_of(self, pool: Pool) -> Iterator[tuple[Chunk, float]]:
        """The rows that are wanted, with their numbers as positions, and the share of the pool that is then done."""
        raise NotImplementedError

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        return Place(epoch, cursor // self._stride, exact=False)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        require_count("pool", self.pool)
        if not (self._takes_parts and run.sharing_workers and self.source.deferred and self.pool <= _MOST_HELD):
            return self._rows(run, start, False)
        return relayed(run, self, self._rows(replace(run, held=3 * self.pool + run.sharing_workers), start, True))

    def _rows(self, run: Run, start: int, relays: bool) -> Iterator[Chunk]:
        beginning, delivered = divmod(start, self._stride)
        size, barren = self.pool * (self._task_rows or 1), 0
        origin = TaskRunner(by_uid(self)).describe
        for samples, made, fill in self._pools(run, beginning, size, relays):
            require(
                (beginning + 1) * self._stride < 1 << 63,
                f"{self.step_name} cannot record its position this far behind another step that pools. Merge the two.",
            )
            barren += len(samples)
            if made is None:
                made = self._rows_of(Pool(samples, run.epoch, beginning, delivered, origin, run.tally.notes, relays))
            for chunk, done in made:
                chunk = chunk.take(slice(max(0, delivered - int(chunk.positions[0])), None))
                if len(chunk):
                    yield chunk.with_positions(chunk.positions + beginning * self._stride)
                fill(done)
                barren = 0
            if barren > _LONG_DROUGHT + size and self.endless and barren > 2 * pass_rows(self):
                raise DataError(f"{self.step_name} made no row of a whole pass. Check the data.", "empty epoch")
            beginning, delivered = int(samples.positions[-1]) + 1, 0

    def _pools(
        self, run: Run, beginning: int, size: int, relays: bool
    ) -> Iterator[tuple[Chunk, Any, Callable[[float], None]]]:
        """Each pool's samples, its rows if a worker has made them, and a function that reads ahead."""
        source, known = self.source, self.facts.known
        has_workers = run.executor is not in_this_process and not run.probing
        # If samples may be dropped, their tickets do not tell which of them make a pool.
        if not has_workers or not source.deferred or source.lossy or self.traits.users_code or known.get("heavy"):
            yield from _Pools(run.results(source, beginning, self._task_rows), size, relays)
            return
        pools, rows = recut(run.tickets(source, beginning, size), size), self._task_rows or 32
        if "heavy" not in known:  # All workers share the first pool, which shows the weight.
            for first in _Pools(results_for(run, source, recut(itertools.islice(pools, 1), rows)), size, relays):
                known["heavy"], beginning = self._is_heavy(first[0]), int(first[0].positions[-1]) + 1
                yield first
        if known.get("heavy"):
            yield from _Pools(results_for(run, source, recut(pools, rows)), size, relays)
            return
        for done in results_for(run, self, self._tasks(pools, beginning)):
            yield done.sample(0)["samples"], done.sample(0)["rows"], lambda share: None

    def _tasks(self, pools: Iterator[Chunk], beginning: int) -> Iterator[Chunk]:
        for tickets in pools:
            yield Chunk.tickets(np.array([beginning])).with_columns({f"pool {self.facts.uid}": [tickets]})
            beginning = int(tickets.positions[-1]) + 1

    def _is_heavy(self, samples: Chunk) -> bool:
        weight = sum(
            getattr(column, "nbytes", 0) or sum(len(v) if type(v) is bytes else getattr(v, "nbytes", 0) for v in column)
            for column in samples.columns.values()
        )
        return weight * self._growth > _HEAVIEST_TASK

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if (members := tickets.columns.get(f"pool {self.facts.uid}")) is None:
            return tickets
        beginning, inner = int(tickets.positions[0]), job.with_own_failures()
        samples = inner.gather(self.source, members[0])
        if failure := inner.first_failure():
            job.failures.append(replace(failure, position=beginning))
            return tickets.take(slice(0))
        if not self._is_heavy(samples):
            pool = Pool(samples, job.epoch, beginning, 0, job.runner.describe, Counter())
            try:
                rows = list(self._rows_of(pool))
            except (ConfigError, DataError):  # The caller meets it again, after the rows that precede it.
                return tickets.with_samples([{"samples": samples, "rows": None}])
            for what, count in pool.notes.items():
                note(what, count)
            return tickets.with_samples([{"samples": samples.with_columns({}), "rows": rows}])
        return tickets.with_samples([{"samples": samples, "rows": None}])


class PooledDecorator(Pooling):
    """Subclasses define `regroup(samples, rng)`, which turns a list of `pool` samples into any number of rows.

    It runs in the main process, while workers do the steps before it. An epoch's last pool may be smaller.
    Nothing may carry over from one call to the next: resuming reads only the pool that was in use.
    """

    traits = Traits(rows="regroups", chance="rng")

    def __init__(self, source: ReaderBase, pool: int | None = None) -> None:
        if pool is not None:
            require_count("pool", pool)
            self.pool = int(pool)

    def regroup(self, samples: list[Sample], rng: np.random.Generator) -> Iterable[Sample]:
        raise ConfigError(f"{type(self).__name__} needs a method regroup(self, samples, rng).")

    def _rows_of(self, pool: Pool) -> Iterator[tuple[Chunk, float]]:
        key = key_of(self, pool)
        with OwnGlobals(key) if self.traits.users_code else nullcontext():
            made = self.regroup(list(pool.samples.samples()), np.random.default_rng(key))
            require(isinstance(made, Iterable), f"{self.step_name}'s regroup must return or yield its rows.")
            samples = [detached(sample) for sample in itertools.islice(made, ROWS_PER_POOL)]
        require(all(isinstance(sample, dict) for sample in samples), f"{self.step_name} must make dicts of fields.")
        require_few_rows(self, len(samples))
        for first in range(pool.first, len(samples), 32):
            part = samples[first : first + 32]
            yield new_rows(first, len(part), key).with_samples(part), (first + 32) / len(samples)


def key_of(step: Pooling, pool: Pool) -> int:
    """The first sample tells the ranks apart."""
    return pool.epoch.key(draw_salt(step, pool.epoch), pool.beginning, int(pool.samples.keys[0]))


def new_rows(first: int, count: int, key: int) -> Chunk:
    numbers = np.arange(first, first + count)
    return Chunk({}, numbers, scramble(numbers, key), np.full(count, NO_ORIGIN))


def require_few_rows(step: Pooling, count: int) -> None:
    require(
        count < ROWS_PER_POOL,
        f"{step.step_name} made {ROWS_PER_POOL:,} rows or more of one pool. Lower its option pool.",
    )


class _Pools:
    """Cuts chunks into pools. The next pool fills as the last one drains, so that the workers never stand idle."""

    def __init__(self, chunks: Iterator[Chunk], size: int, in_place: bool) -> None:
        self.chunks, self.size = map(with_row_views, chunks) if in_place else chunks, size
        self.waiting: list[Chunk] = []
        self.count = 0
        self.error: Exception | None = None

    def fill(self, share: float) -> None:
        try:
            while self.count < min(share, 1) * self.size and (chunk := next(self.chunks, None)) is not None:
                self.waiting.append(chunk)
                self.count += len(chunk)
        except Exception as error:  # It is raised in its turn, after the rows of the pools before it.
            self.error = error

    def __iter__(self) -> Iterator[tuple[Chunk, None, Callable[[float], None]]]:
        while True:
            self.fill(1)
            if self.error is not None and self.count < self.size:
                raise self.error
            if not self.count:
                return
            arrived = join(self.waiting)
            self.waiting = [arrived.take(np.arange(self.size, self.count))]
            self.count = len(self.waiting[0])
            yield arrived.take(slice(self.size)), None, self.fill
