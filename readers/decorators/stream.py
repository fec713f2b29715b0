"""The simple way to write a decorator that needs more than one sample at a time."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from ..base import Collector
from ..engine.chunk import Chunk, Sample, numbered
from ..engine.copies import detached
from ..engine.origins import NO_ORIGIN
from ..engine.randomness import Epoch, scramble
from ..engine.run import Run
from ..engine.seeding import OwnGlobals
from ..engine.spec import Spec
from ..errors import require


class StreamDecorator(Collector):
    """Subclasses define the generator `decorate(samples)`, which may reorder, merge, split or drop.

    It runs in the calling process with `random` and `np.random` seeded for the epoch, while workers do the steps
    before it. Resuming replays the epoch, and the length is unknown unless a subclass defines `row_count`.
    """

    random = True
    regroups_rows = True

    def decorate(self, samples: Iterator[Sample]) -> Iterable[Sample]:
        raise NotImplementedError

    @property
    def spec(self) -> Spec:
        return self._probed_spec

    def row_count(self, epoch: Epoch) -> int | None:
        return None

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return numbered(self._chunks(run, rows), start)

    def _chunks(self, run: Run, rows: int) -> Iterator[Chunk]:
        key = run.epoch.key(self.salt)
        own_globals = OwnGlobals(key)
        arrivals = (sample for chunk in run.results(self.source) for sample in chunk.samples())
        with own_globals:  # A `decorate` that returns a list does its work here.
            made = iter(self.decorate(arrivals))
        for first in itertools.count(0, rows):
            with own_globals:
                samples = [detached(sample) for sample in itertools.islice(made, rows)]
            require(
                all(isinstance(sample, dict) for sample in samples), f"{self.step_name} must yield dicts of fields."
            )
            if not samples:
                return
            numbers = np.arange(first, first + len(samples))
            yield Chunk({}, numbers, scramble(numbers, key), np.full(len(samples), NO_ORIGIN)).with_samples(samples)
