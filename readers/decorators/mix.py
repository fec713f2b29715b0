"""Several readers, interleaved at random by weight."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..base import ReaderBase
from ..engine import Array, Chunk, Epoch, Indices, Job, Run, Traits, join, numbered
from ..engine.randomness import derive, permute, scramble, uniforms
from ..errors import DataError, require, require_count
from .block_order import BlockOrder, block_order, has_blocks, lane_by_lane
from .branches import load_branches, merged, salted, tagged, untagged
from .combine import Combiner
from .quotas import share_out

#: Where draws must come in order, the readers' turns are shuffled within stretches of this length.
_STRETCH = 1024


class Mix(Combiner):
    """Draws samples from its `readers` in random order, in the proportions of `weights` (by default, equally).

    An epoch has `num_samples` samples: by default as many as the readers have together, or with streams, as many
    as it takes to use up each. A reader gives no sample twice in an epoch unless it gives all of them.
    """

    traits = Traits(order="by_epoch")

    def __init__(
        self, readers: Sequence[ReaderBase], weights: Sequence[float] | None = None, num_samples: int | None = None
    ) -> None:
        super().__init__(readers)
        weights = [1.0] * len(readers) if weights is None else list(weights)
        require(len(weights) == len(readers), f"There are {len(readers)} readers, but {len(weights)} weights.")
        require(
            all(0 <= weight < math.inf for weight in weights) and any(weights),
            f"weights must be 0 or more, and not all 0, but they are {weights}.",
        )
        if num_samples is not None:
            require_count("num_samples", num_samples)
        self.weights, self.num_samples = np.array(weights, np.float64), num_samples
        self._used = {number: reader for number, reader in enumerate(self.readers) if weights[number]}
        for number, reader in self._used.items():
            if reader.indexed and not reader.ticket_count(Epoch()):
                raise self._empty(number)

    def _empty(self, number: int) -> DataError:
        return DataError(f"Reader {number} of mix has no samples. Check its data, or give it weight 0.", "empty epoch")

    @property
    def indexed(self) -> bool:
        return super().indexed and not self.endless

    @property
    def endless(self) -> bool:
        return self.num_samples is None and any(reader.endless for reader in self._used.values())

    def ticket_count(self, epoch: Epoch) -> int:
        return self.num_samples or sum(reader.ticket_count(epoch) for reader in self._used.values())

    def row_count(self, epoch: Epoch) -> int | None:
        return None if self.lossy else self.ticket_count(epoch) if self.indexed else self.num_samples

    @cached_property
    def _block_orders(self) -> dict[int, BlockOrder | None]:
        """For each reader that decodes blocks. None: a step of its own has reordered them, and that order stays."""
        return {number: block_order(reader) for number, reader in self._used.items() if has_blocks(reader)}

    def _scattered(self, number: int, tickets: Chunk, epoch: Epoch) -> Chunk:
        """An indexed reader is drawn from at random, so that an epoch that uses a part of it uses another each time."""
        reader = self.readers[number]
        if not reader.indexed or reader.endless:
            return tickets
        if number in self._block_orders:
            order, key = self._block_orders[number], epoch.key(self.salt, number)
            return tickets if order is None else tickets.updated({"index": order.indices(tickets.indices, key)})
        return tickets.updated(
            {"index": permute(tickets.indices, reader.ticket_count(epoch), epoch.key(self.salt, number))}
        )

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return numbered(self._drawn(run, rows), start)

    def _drawn(self, run: Run, rows: int) -> Iterator[Chunk]:
        taps = {number: _Tap(self._rounds(run, number, rows)) for number in self._used}
        bounds = np.cumsum(self.weights)
        unfinished, end = set(taps), self.num_samples
        for first in itertools.count(0, rows):
            places = np.arange(first, first + rows if end is None else min(first + rows, end))
            draws = uniforms(scramble(places, run.epoch.key(self.salt)), 0, 1)[:, 0]
            numbers = np.searchsorted(bounds / bounds[-1], draws, side="right")
            parts, finishes = [], []
            for number in np.unique(numbers).tolist():
                own = places[numbers == number]
                tickets, lasts = untagged(taps[number].draw(len(own)), f"last {self.facts.uid}")
                parts.append(tickets.with_positions(own))
                if number in unfinished and lasts.any():
                    unfinished.remove(number)
                    finishes.append(int(own[lasts.argmax()]))
            if end is None and not unfinished:
                end = max(finishes) + 1
            yield merged(parts).take(slice(None if end is None else end - first))
            if end is not None and first + rows >= end:
                return

    def _rounds(self, run: Run, number: int, rows: int) -> Iterator[Chunk]:
        """A reader's tickets, pass after pass, with the last of each pass marked."""
        for branch in itertools.count(number, len(self.readers)):
            chunks = filter(len, run.branch(branch).tickets(self.readers[number], 0, rows))
            tickets = next(chunks, None)
            if tickets is None:
                raise self._empty(number)
            while tickets is not None:
                following, lasts = next(chunks, None), np.zeros(len(tickets), bool)
                lasts[-1] = following is None
                tickets = self._scattered(number, tickets, run.epoch.branch(branch))
                yield tagged(tickets, f"branch {self.facts.uid}", branch).updated({f"last {self.facts.uid}": lasts})
                tickets = following

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        self._require_alike(self._used, job)
        if not self.indexed:
            tickets, branches = untagged(tickets, f"branch {self.facts.uid}")
            count = len(self.readers)
            return load_branches(tickets, branches, lambda n, own: job.branch(n).load(self.readers[n % count], own))

        def load_draws(number: int, own: Chunk) -> Chunk:
            rounds, indices = np.divmod(own.indices, self.readers[number].ticket_count(job.epoch))
            own = self._scattered(number, salted(own, rounds, self.salt).updated({"index": indices}), job.epoch)
            return job.branch(number).load(self.readers[number], own)

        total, key = self.ticket_count(job.epoch), job.epoch.key(self.salt)
        if self._block_orders:
            places = lane_by_lane(tickets.indices, total, job.epoch.lanes)
            numbers, draws = _share_out_in_order(places, self.weights, total, key)
            job = job.at(replace(job.epoch, lanes=0))
        else:
            numbers, draws = share_out(tickets.indices, self.weights, total, key)
        return load_branches(tickets.updated({"index": draws}), numbers, load_draws)


def _share_out_in_order(places: Indices, weights: Array, total: int, key: int) -> tuple[Indices, Indices]:
    """As `share_out`, but each reader's draws rise with the place, so that it needs few blocks at a time."""
    stretches, draws = np.divmod(places, _STRETCH)
    for stretch in set(stretches.tolist()):
        own, first = stretches == stretch, stretch * _STRETCH
        draws[own] = first + permute(draws[own], min(_STRETCH, total - first), derive(key, stretch))
    # Each reader in turn takes its share of the places, evenly spread, and the others are numbered anew.
    used = np.flatnonzero(weights).tolist()
    numbers, open_rows = np.full(len(places), used[-1]), np.arange(len(places))
    for number in used[:-1]:
        share, offset = weights[number] / weights[number:].sum(), (derive(key, "offset", number) % 1000 + 0.5) / 1000
        before, after = (np.floor((draws[open_rows] + step) * share + offset).astype(np.int64) for step in (0, 1))
        taken = after > before
        draws[open_rows] = np.where(taken, before, draws[open_rows] - before)
        numbers[open_rows[taken]] = number
        open_rows = open_rows[~taken]
    return numbers, draws


class _Tap:
    """Hands out any number of rows at a time from chunks that never end."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._rest: Chunk | None = None

    def draw(self, rows: int) -> Chunk:
        parts = []
        while rows:
            chunk = self._rest or next(self._chunks)
            parts.append(chunk.take(slice(rows)))
            self._rest = chunk.take(slice(rows, None))
            rows -= len(parts[-1])
        return join(parts)
