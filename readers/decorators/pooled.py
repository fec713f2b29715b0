"""The way to write a decorator that makes its own rows of many samples, and that resumes without a replay."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import numpy as np

from ..base import Collector, ReaderBase
from ..engine.chunk import Chunk, Sample, join
from ..engine.copies import detached
from ..engine.origins import NO_ORIGIN
from ..engine.overrides import may_run_users_code
from ..engine.randomness import Epoch, scramble
from ..engine.run import Run
from ..engine.seeding import OwnGlobals
from ..engine.spec import Spec
from ..errors import ConfigError, DataError, require, require_count

#: A position is where its pool begins in the source, times this, plus the row's number in the pool.
_ROWS_PER_POOL = 1 << 20
_LONG_DROUGHT = 100_000


class PooledDecorator(Collector):
    """Subclasses define `regroup(samples, rng)`, which turns a list of `pool` samples into any number of rows.

    It runs in the calling process, while workers do the steps before it. An epoch's last pool may be smaller.
    Nothing may carry over from one call to the next: resuming reads only the pool that was in use.
    """

    random = True
    regroups_rows = True
    pool = 1024

    def __init__(self, source: ReaderBase, pool: int | None = None) -> None:
        if pool is not None:
            require_count("pool", pool)
            self.pool = int(pool)

    def regroup(self, samples: list[Sample], rng: np.random.Generator) -> Iterable[Sample]:
        raise ConfigError(f"{type(self).__name__} needs a method regroup(self, samples, rng).")

    def _step_inspect_pool(self, pool: Chunk, run: Run) -> None:
        """For a built-in step: check and count the samples while their origins are known."""

    @property
    def spec(self) -> Spec:
        return self._probed_spec

    def row_count(self, epoch: Epoch) -> int | None:
        return None

    def _step_pool_start(self, cursor: int) -> int:
        """The source's cursor from which a resumed pass reads."""
        return cursor // _ROWS_PER_POOL

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        require_count("pool", self.pool)
        beginning, delivered = divmod(start, _ROWS_PER_POOL)
        pools = _Pools(run.results(self.source, beginning), self.pool)
        barren = 0
        while (pool := pools.next()) is not None:
            made = self._regrouped(pool, beginning, run)
            for first in range(delivered, len(made), rows):
                yield made.take(slice(first, first + rows))
                pools.fill((first + rows) / len(made))
            barren = 0 if len(made) else barren + len(pool)
            if barren > _LONG_DROUGHT and self.endless and barren > 2 * sum(step.pass_rows for step in self.walk()):
                raise DataError(f"{self.step_name} made no row of a whole pass. Check the data.", "empty epoch")
            beginning, delivered = int(pool.positions[-1]) + 1, 0

    def _regrouped(self, pool: Chunk, beginning: int, run: Run) -> Chunk:
        self._step_inspect_pool(pool, run)
        key = run.epoch.key(self.salt, beginning, int(pool.keys[0]))  # The first sample tells the ranks apart.
        with OwnGlobals(key) if may_run_users_code(self) else nullcontext():
            made = self.regroup(list(pool.samples()), np.random.default_rng(key))
            require(isinstance(made, Iterable), f"{self.step_name}'s regroup must return or yield its rows.")
            samples = [detached(sample) for sample in itertools.islice(made, _ROWS_PER_POOL)]
        require(all(isinstance(sample, dict) for sample in samples), f"{self.step_name} must make dicts of fields.")
        require(
            len(samples) < _ROWS_PER_POOL,
            f"{self.step_name} made {_ROWS_PER_POOL:,} rows or more of one pool. Lower its option pool.",
        )
        require(
            (beginning + 1) * _ROWS_PER_POOL < 1 << 63,
            f"{self.step_name} cannot record its place this far behind another step that pools. Merge the two.",
        )
        numbers = np.arange(len(samples))
        positions = beginning * _ROWS_PER_POOL + numbers
        return Chunk({}, positions, scramble(numbers, key), np.full(len(samples), NO_ORIGIN)).with_samples(samples)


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
