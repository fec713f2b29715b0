"""The simple way to write a decorator that needs more than one sample at a time."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from ..base import Collector
from ..engine import Chunk, OwnGlobals, Run, Sample, Traits, detached, numbered, scramble
from ..engine.chain import draw_salt, shares_of
from ..engine.origins import NO_ORIGIN
from ..engine.schemes import RANKS_DRAW_APART
from ..errors import require


class StreamDecorator(Collector):
    """Subclasses define the generator `decorate(samples)`, which may reorder, merge, split or drop.

    It runs in the main process with `random` and `np.random` seeded for the epoch, while workers do the steps
    before it. Resuming replays the epoch, and the length is unknown unless a subclass defines `row_count`.
    """

    traits = Traits(rows="regroups", chance="globals")

    def decorate(self, samples: Iterator[Sample]) -> Iterable[Sample]:
        raise NotImplementedError

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return numbered(self._chunks(run, rows), start)

    def _chunks(self, run: Run, rows: int) -> Iterator[Chunk]:
        shares = [share for share in shares_of(self) if share[1] > 1 and run.epoch.scheme >= RANKS_DRAW_APART]
        key = run.epoch.key(draw_salt(self, run.epoch), *itertools.chain(*shares))
        own_globals = OwnGlobals(key)
        arrivals = (sample for chunk in run.results(self.source) for sample in chunk.samples())
        with own_globals:  # A `decorate` that returns a list does its work here.
            made = iter(self.decorate(arrivals))
        for first in itertools.count(0, rows):
            samples: list[Sample] = []
            error = None
            try:
                with own_globals:
                    samples.extend(map(detached, itertools.islice(made, rows)))
            except Exception as raised:  # The samples before it are delivered first.
                error = raised
            require(
                all(isinstance(sample, dict) for sample in samples), f"{self.step_name} must yield dicts of fields."
            )
            numbers = np.arange(first, first + len(samples))
            yield Chunk({}, numbers, scramble(numbers, key), np.full(len(samples), NO_ORIGIN)).with_samples(samples)
            if error is not None:
                raise error
            if not samples:
                return
