"""How `mix` drew before `schemes.MIX_USES_UP`: anew in each pass. Runs that were begun then go on in this way."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engine import Array, Chunk, Epoch, Indices, Job, Run
from ..engine.randomness import derive, permute, scramble, uniforms
from .block_order import lane_by_lane
from .branches import Tap, empty_reader, load_branches, merged, salted, tagged, untagged
from .quotas import share_out

#: Where draws must come in order, the readers' turns are shuffled within stretches of this length.
_STRETCH = 1024


@dataclass
class FormerMix:
    mix: Any

    def _scattered(self, number: int, tickets: Chunk, epoch: Epoch) -> Chunk:
        """An indexed reader is drawn from at random, so that an epoch that uses a part of it uses another each time."""
        reader = self.mix.readers[number]
        if not reader.indexed or reader.endless:
            return tickets
        if number in self.mix.block_orders:
            order, key = self.mix.block_orders[number], epoch.key(self.mix.salt, number)
            return tickets if order is None else tickets.updated({"index": order.indices(tickets.indices, key)})
        return tickets.updated(
            {"index": permute(tickets.indices, reader.ticket_count(epoch), epoch.key(self.mix.salt, number))}
        )

    def drawn(self, run: Run, rows: int) -> Iterator[Chunk]:
        taps = {number: Tap(self._rounds(run, number, rows)) for number in self.mix.used}
        bounds = np.cumsum(self.mix.schedule[0])
        unfinished, end = set(taps), self.mix.num_samples
        for first in itertools.count(0, rows):
            places = np.arange(first, first + rows if end is None else min(first + rows, end))
            draws = uniforms(scramble(places, run.epoch.key(self.mix.salt)), 0, 1)[:, 0]
            numbers = np.searchsorted(bounds / bounds[-1], draws, side="right")
            parts, finishes = [], []
            for number in np.unique(numbers).tolist():
                own = places[numbers == number]
                tickets, lasts = untagged(taps[number].draw(len(own)), f"last {self.mix.facts.uid}")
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
        for branch in itertools.count(number, len(self.mix.readers)):
            chunks = filter(len, run.branch(branch).tickets(self.mix.readers[number], 0, rows))
            tickets = next(chunks, None)
            if tickets is None:
                raise empty_reader(number)
            while tickets is not None:
                following, lasts = next(chunks, None), np.zeros(len(tickets), bool)
                lasts[-1] = following is None
                tickets = self._scattered(number, tickets, run.epoch.branch(branch))
                yield tagged(tickets, f"branch {self.mix.facts.uid}", branch).updated(
                    {f"last {self.mix.facts.uid}": lasts}
                )
                tickets = following

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not self.mix.indexed:
            tickets, branches = untagged(tickets, f"branch {self.mix.facts.uid}")
            count = len(self.mix.readers)
            return load_branches(tickets, branches, lambda n, own: job.branch(n).load(self.mix.readers[n % count], own))

        def load_draws(number: int, own: Chunk) -> Chunk:
            rounds, indices = np.divmod(own.indices, self.mix.readers[number].ticket_count(job.epoch))
            own = self._scattered(number, salted(own, rounds, self.mix.salt).updated({"index": indices}), job.epoch)
            return job.branch(number).load(self.mix.readers[number], own)

        total, key = self.mix.ticket_count(job.epoch), job.epoch.key(self.mix.salt)
        if self.mix.block_orders:
            places = lane_by_lane(tickets.indices, total, job.epoch.lanes)
            numbers, draws = _share_out_in_order(places, self.mix.schedule[0], total, key)
            job = job.at(replace(job.epoch, lanes=0))
        else:
            numbers, draws = share_out(tickets.indices, self.mix.schedule[0], total, key)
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
