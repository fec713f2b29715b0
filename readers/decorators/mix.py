"""Several readers, interleaved at random by weight."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Array, Chunk, Epoch, Indices, Job, Run, Traits, derive, note, numbered, scramble, walk
from ..engine.places import Marks, Place, Resumed, across_epochs, anchored, lap_of
from ..engine.schemes import MIX_USES_UP
from ..errors import ConfigError, StateError, require, require_count
from .block_order import BlockOrder, block_order, has_blocks, lane_by_lane
from .branches import Tap, empty_reader, load_branches, merged, salted, tagged, untagged
from .combine import Combiner
from .former_mix import FormerMix
from .mixture import LAST_PLACE, Mixture
from .quotas import permute_each


class Mix(Combiner):
    """Draws samples from its `readers` in random order, in the proportions of `weights`.

    A reader is used up before any of it comes again, across passes and epochs. Over rows of one length the weights
    are shares of tokens, which the epoch's totals count. A saved run may go on with other weights.

    Args:
        readers: The sections to draw from.
        weights: One for each reader; by default all are equal. `{by_sample: {0: [3, 1], 100000: [1, 1]}}` changes
            them after that many samples of the whole run, those of all ranks of a later `shard` together.
        num_samples: The length of an epoch. By default as many samples as the readers have together, or with streams,
            as many as it takes to use up each.

    Example:
        reader_function: mix
        weights: [3, 1]
        readers: [{reader_function: jsonl, path: web.jsonl}, {reader_function: jsonl, path: books.jsonl}]
    """

    traits = Traits(order="by_epoch")
    elastic = ("weights", "num_samples")
    carries_over = True

    def __init__(
        self,
        readers: Sequence[ReaderBase],
        weights: Sequence[float] | Mapping[str, Any] | None = None,
        num_samples: int | None = None,
    ) -> None:
        super().__init__(readers)
        if num_samples is not None:
            require_count("num_samples", num_samples)
        self.schedule, self.num_samples = _schedule(weights, len(readers)), num_samples
        self.used = {n: reader for n, reader in enumerate(readers) if any(w[n] for w in self.schedule.values())}
        for number, reader in self.used.items():
            if reader.indexed and not reader.ticket_count(Epoch()):
                raise empty_reader(number)
        #: Whether the number of an epoch's samples is known, so that the next epoch can go on from there.
        self._has_laps = self.indexed or num_samples is not None
        require(
            len(self.schedule) == 1 or self._has_laps or self.endless,
            "by_sample must know how long an epoch of streams is. Set num_samples, or give the readers a `repeat`.",
        )
        self.marks = self.facts.marks = Marks()

    @property
    def indexed(self) -> bool:
        return super().indexed and not self.endless

    @property
    def endless(self) -> bool:
        return self.num_samples is None and any(reader.endless for reader in self.used.values())

    def ticket_count(self, epoch: Epoch) -> int:
        return self.num_samples or sum(reader.ticket_count(epoch) for reader in self.used.values())

    def row_count(self, epoch: Epoch) -> int | None:
        return None if self.lossy else self.ticket_count(epoch) if self.indexed else self.num_samples

    @cached_property
    def block_orders(self) -> dict[int, BlockOrder | None]:
        """For each reader that decodes blocks. None: a step of its own has reordered them, and that order stays."""
        return {number: block_order(reader) for number, reader in self.used.items() if has_blocks(reader)}

    # The place in the whole run

    def _course(self, epoch: Epoch) -> tuple[int, int, Mixture]:
        """The key of the run that this epoch is a part of, the place at which it begins, and the run's turns."""
        key, laps = lap_of(epoch)
        total = self.ticket_count(epoch) if self._has_laps else None
        if total is None and laps:
            key = derive(key, laps) % LAST_PLACE
        anchor = anchored(self, epoch)
        plan = derive(epoch.seed, self.salt, key), total, anchor[1:] if anchor[:1] == (key,) else ()
        if (known := self.facts.known.get("mixture", [None]))[0] != plan:
            known = self.facts.known["mixture"] = plan, Mixture(self.schedule, *plan)
        return key, laps * (total or 0) % LAST_PLACE, known[1]

    def _round(self, epoch: Epoch, key: int, number: int, count: int) -> Epoch:
        """The epoch of a reader's pass with this count."""
        own = across_epochs(epoch, (key, number, count), derive(key, self.salt, number) % LAST_PLACE, count)
        return replace(own, anchors=(), lanes=0)

    def source_places(self, epoch: Epoch, cursor: int) -> dict[int, Place]:
        if self.indexed or epoch.scheme < MIX_USES_UP:
            return {}
        key, first, mixture = self._course(epoch)
        places = {}
        for number, drawn in enumerate(mixture.drawn(first + cursor)):
            mark = self.marks.find(self._round(epoch, key, number, 0), drawn, number)
            places[number] = Place(self._round(epoch, key, number, mark.number), mark.source_cursor, False, mark)
        return places

    def progress(self, epoch: Epoch, cursor: int) -> list[int]:
        if epoch.scheme < MIX_USES_UP or (cursor and self._lanes(epoch) > 1):
            return []
        key, first, mixture = self._course(epoch)
        total = self.ticket_count(epoch) if self._has_laps else 0
        return [total, key, first + cursor, *mixture.drawn(first + cursor)]

    def resumed(self, epoch: Epoch, cursor: int, progress: list[int], source_cursor: int) -> Resumed:
        if not progress and cursor:
            raise StateError(
                "mix cannot tell how far it has read, since the ranks read blocks of their own or an earlier release "
                "began the run. Change the weights at the end of an epoch, or convert the data to token files."
            )
        if progress and progress[0] != (self.ticket_count(epoch) if self._has_laps else 0):
            remedy = f"Set num_samples: {progress[0]}" if progress[0] else "Remove num_samples"
            raise StateError(f"an epoch of mix would have another length. {remedy}.")
        return Resumed(epoch, cursor, progress[1:])

    def _lanes(self, epoch: Epoch) -> int:
        """Each rank may have a stretch of the epoch, and so blocks of its own, unless the weights change on the way."""
        return epoch.lanes if self.indexed and self.block_orders and len(self.schedule) == 1 else 1

    # Streams

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        if run.epoch.scheme < MIX_USES_UP:
            return numbered(self._former().drawn(run, rows), start)
        _, before, mixture = self._course(run.epoch)
        if before + start < mixture.anchor:  # A later step that has no marks counts up to the change of weights.
            end = min(mixture.anchor - before, self.num_samples or LAST_PLACE)
            earlier = self._drawn(run, start, rows, end)
            return itertools.chain(earlier, self._drawn(run, end, rows, self.num_samples))
        return self._drawn(run, start, rows, self.num_samples)

    def _former(self) -> FormerMix:
        require(len(self.schedule) == 1, "by_sample cannot apply to a run that feedline 0.2 began. Start a new run.")
        return FormerMix(self)

    def _drawn(self, run: Run, start: int, rows: int, end: int | None) -> Iterator[Chunk]:
        key, before, mixture = self._course(run.epoch)
        drawn = mixture.drawn(before + start)
        #: For an epoch that lasts until each reader is used up: the lengths that have turned out.
        sizes = {n: reader.ticket_count(run.epoch) for n, reader in self.used.items() if reader.indexed}
        taps = {n: Tap(self._rounds(run, key, n, drawn[n], rows, sizes)) for n in self.used.keys() - sizes.keys()}
        for first in itertools.count(start, rows):
            places = np.arange(first, first + rows if end is None else min(first + rows, end))
            if not len(places):
                return
            numbers, draws = mixture.turns(before + places)
            parts = []
            for number in sorted(set(numbers.tolist())):
                own = numbers == number
                tickets = taps[number].draw(int(own.sum())) if number in taps else self._tagged(number, draws[own])
                parts.append(tickets.with_positions(places[own]))
                drawn[number] += len(tickets)
            if end is None and not self.endless:
                for number in taps.keys() - sizes.keys():
                    taps[number].look_ahead()
                if all(sizes.get(number, math.inf) <= drawn[number] for number in self.used):
                    needed = draws < np.array([sizes[number] for number in numbers.tolist()])
                    end = int(places[needed].max(initial=first - 1)) + 1
            yield merged(parts).take(slice(None if end is None else end - first))

    def _tagged(self, number: int, draws: Indices) -> Chunk:
        return tagged(Chunk.tickets(draws), f"branch {self.facts.uid}", number)

    def _rounds(self, run: Run, key: int, number: int, start: int, rows: int, sizes: dict[int, int]) -> Iterator[Chunk]:
        """A stream's tickets from a draw on, pass after pass. An empty chunk follows each pass."""
        epoch = self._round(run.epoch, key, number, 0)
        mark = self.marks.find(epoch, start, number)
        if mark.number:
            sizes[number] = 0

        def passes() -> Iterator[tuple[int, Chunk]]:
            drawn, cursor = mark.cursor, mark.source_cursor
            for count in itertools.count(mark.number):
                own, before = replace(run, epoch=self._round(run.epoch, key, number, count)), drawn
                for tickets in filter(len, own.tickets(self.readers[number], cursor, rows)):
                    drawn += len(tickets)
                    yield count, tagged(tickets, f"branch {self.facts.uid}", count * len(self.readers) + number)
                if drawn == before and not cursor:
                    raise empty_reader(number)
                sizes.setdefault(number, drawn)
                yield count, Chunk.tickets(np.arange(0))
                cursor = 0

        return self.marks.numbered(epoch, mark, start, passes())

    # Loading

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        self._require_alike(self.used, job)
        if job.epoch.scheme < MIX_USES_UP:
            return self._former().load_rows(tickets, job)
        key, before, mixture = self._course(job.epoch)
        if self.indexed:
            places = lane_by_lane(tickets.indices, self.ticket_count(job.epoch), self._lanes(job.epoch))
            branches, draws = mixture.turns(before + places)
            tickets = tickets.updated({"index": draws})
        else:
            tickets, branches = untagged(tickets, f"branch {self.facts.uid}")

        def load(branch: int, own: Chunk) -> Chunk:
            count, number = divmod(branch, len(self.readers))
            if self.readers[number].indexed:
                chunk = self._load_draws(number, own, key, job)
            else:
                chunk = job.at(self._round(job.epoch, key, number, count)).load(self.readers[number], own)
            if tokens := _tokens_in(chunk):
                note(f"token from reader {number} of {self.step_name}", tokens)
            return chunk

        return load_branches(tickets, branches, load)

    def _load_draws(self, number: int, tickets: Chunk, key: int, job: Job) -> Chunk:
        """Each pass over an indexed reader has a random order of its own."""
        reader, first = self.readers[number], self._round(job.epoch, key, number, 0)
        size, salt = reader.ticket_count(first), first.key(self.salt)
        rounds, indices = np.divmod(tickets.indices, size)
        if not reader.endless and number not in self.block_orders:
            indices = permute_each(indices, np.full(len(indices), size), scramble(rounds, salt))
            if all(step.traits.order == "kept" for step in walk(reader)):  # Then one call serves all passes.
                return job.at(first).load(reader, salted(tickets, rounds, self.salt).updated({"index": indices}))

        def load(count: int, own: Chunk) -> Chunk:
            if order := self.block_orders.get(number):
                own = own.updated({"index": order.indices(own.indices, derive(salt, count))})
            return job.at(self._round(job.epoch, key, number, count)).load(reader, own)

        return load_branches(tickets.updated({"index": indices}), rounds, load)


def _tokens_in(chunk: Chunk) -> int:
    if isinstance(segments := chunk.columns.get("segment_ids"), np.ndarray):
        return int(np.count_nonzero(segments))
    ids = chunk.columns.get("input_ids", ())
    return ids.size if isinstance(ids, np.ndarray) else sum(len(row) for row in ids if hasattr(row, "__len__"))


def _schedule(weights: Sequence[float] | Mapping[str, Any] | None, readers: int) -> dict[int, Array]:
    given: Any = {0: [1.0] * readers if weights is None else weights}
    if isinstance(weights, Mapping):
        given = weights.get("by_sample") if len(weights) == 1 else None
        require(
            isinstance(given, Mapping) and all(str(place).isdecimal() for place in given) and 0 in map(int, given),
            "weights is a list, or a schedule that starts at 0, such as {by_sample: {0: [3, 1], 100000: [1, 1]}}.",
        )
    schedule = {}
    for place, listed in given.items():
        try:
            schedule[int(place)] = row = np.array([float(weight) for weight in listed])
        except (TypeError, ValueError):
            raise ConfigError(f"weights must be a list of numbers, not {listed!r:.60}.") from None
        require(len(row) == readers, f"There are {readers} readers, but {len(row)} weights.")
        require(
            (row >= 0).all() and 0 < row.sum() < math.inf,
            f"weights must be 0 or more, and not all 0, but they are {list(listed)}.",
        )
        require(int(place) < LAST_PLACE, f"by_sample names sample {place}, which no run reaches. Remove it.")
    return schedule
