"""The way to write a decorator that makes its own rows of many samples, and that resumes without a replay."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np

from ..base import Collector, ReaderBase
from ..engine import Chunk, Epoch, Place, Run, Sample, Traits, detached, join, scramble
from ..engine.chain import draw_salt
from ..engine.origins import NO_ORIGIN
from ..engine.run import pass_rows
from ..engine.seeding import OwnGlobals
from ..errors import ConfigError, DataError, require, require_count

_ROWS_PER_POOL = 1 << 20
_LONG_DROUGHT = 100_000


class Pooling(Collector):
    """Makes its rows of one pool of samples at a time.

    A position is where its pool begins in the source, times `_stride`, plus the row's number in the pool. So resuming
    reads only that pool again.
    """

    _stride = _ROWS_PER_POOL
    #: A pool has this many groups of `_task_rows` samples, or single samples.
    pool = 1024
    _task_rows: int | None = None

    def _rows_of(self, pool: Chunk, beginning: int, first: int, run: Run, rows: int) -> Iterator[tuple[Chunk, float]]:
        """A pool's rows from number `first` on, with their numbers as positions, and the share that is then done."""
        raise NotImplementedError

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        return Place(epoch, cursor // self._stride, exact=False)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        beginning, delivered = divmod(start, self._stride)
        require_count("pool", self.pool)
        size, barren = self.pool * (self._task_rows or 1), 0
        pools = _Pools(run.results(self.source, beginning, self._task_rows), size)
        while (pool := pools.next()) is not None:
            require(
                (beginning + 1) * self._stride < 1 << 63,
                f"{self.step_name} cannot record its place this far behind another step that pools. Merge the two.",
            )
            barren += len(pool)
            for made, done in self._rows_of(pool, beginning, delivered, run, rows):
                yield made.with_positions(made.positions + beginning * self._stride)
                pools.fill(done)
                barren = 0
            if barren > _LONG_DROUGHT + size and self.endless and barren > 2 * pass_rows(self):
                raise DataError(f"{self.step_name} made no row of a whole pass. Check the data.", "empty epoch")
            beginning, delivered = int(pool.positions[-1]) + 1, 0


class PooledDecorator(Pooling):
    """Subclasses define `regroup(samples, rng)`, which turns a list of `pool` samples into any number of rows.

    It runs in the calling process, while workers do the steps before it. An epoch's last pool may be smaller.
    Nothing may carry over from one call to the next: resuming reads only the pool that was in use.
    """

    traits = Traits(rows="regroups", chance="rng")

    def __init__(self, source: ReaderBase, pool: int | None = None) -> None:
        if pool is not None:
            require_count("pool", pool)
            self.pool = int(pool)

    def regroup(self, samples: list[Sample], rng: np.random.Generator) -> Iterable[Sample]:
        raise ConfigError(f"{type(self).__name__} needs a method regroup(self, samples, rng).")

    def _rows_of(self, pool: Chunk, beginning: int, first: int, run: Run, rows: int) -> Iterator[tuple[Chunk, float]]:
        # The first sample tells the ranks apart.
        key = run.epoch.key(draw_salt(self, run.epoch), beginning, int(pool.keys[0]))
        with OwnGlobals(key) if self.traits.users_code else nullcontext():
            made = self.regroup(list(pool.samples()), np.random.default_rng(key))
            require(isinstance(made, Iterable), f"{self.step_name}'s regroup must return or yield its rows.")
            samples = [detached(sample) for sample in itertools.islice(made, _ROWS_PER_POOL)]
        require(all(isinstance(sample, dict) for sample in samples), f"{self.step_name} must make dicts of fields.")
        require(
            len(samples) < _ROWS_PER_POOL,
            f"{self.step_name} made {_ROWS_PER_POOL:,} rows or more of one pool. Lower its option pool.",
        )
        numbers = np.arange(len(samples))
        chunk = Chunk({}, numbers, scramble(numbers, key), np.full(len(samples), NO_ORIGIN)).with_samples(samples)
        for at in range(first, len(chunk), rows):
            yield chunk.take(slice(at, at + rows)), (at + rows) / len(chunk)


class _Pools:
    """Cuts chunks into pools. The next pool fills as the last one drains, so that the workers never stand idle."""

    def __init__(self, chunks: Iterator[Chunk], size: int) -> None:
        self.chunks, self.size = chunks, size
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

    def next(self) -> Chunk | None:
        self.fill(1)
        if self.error is not None and self.count < self.size:
            raise self.error
        if not self.count:
            return None
        arrived = join(self.waiting)
        self.waiting = [arrived.take(np.arange(self.size, self.count))]
        self.count = len(self.waiting[0])
        return arrived.take(slice(self.size))
