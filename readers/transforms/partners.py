"""Steps that combine a sample with others from the same data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import rules
from ..base import ReaderBase
from ..engine import Chunk, Job, Sample, derive, note, require_fields, scramble, uniforms
from ..engine.chain import draw_salt
from ..engine.tally import Report
from ..errors import require, require_count
from ..transform import Transform, apply_to_rows

_TRIES = 10


class PartnerTransform(Transform):
    """A step whose `apply(sample, partners)` gets other samples of its source, drawn uniformly with replacement.

    A partner that is bad or unsuitable is drawn again, up to 10 times, and then done without. Only the samples
    that `prob` picks get partners, so no others are loaded.
    """

    def use_partners(self, count: int, prob: float = 1.0, bypass: int = 0) -> None:
        require_count("The number of partners", count, 0)
        require_count("bypass", bypass, 0)
        require(0 <= prob <= 1, f"prob must be from 0 to 1, not {prob}.")
        require(
            not count or (self.source.indexed and not self.source.batched),
            f"{type(self).__name__} draws single samples at random, so it needs an indexed source and must come "
            "before batch.",
        )
        self.count, self.prob = count, prob
        self.set_traits(reads="other_samples" if count else "sample")
        self._partner_source: ReaderBase = self.source
        while bypass:
            require(len(self._partner_source.upstream) == 1, "bypass is more than the steps before this one.")
            rules.require_partners_of_one_part(self._partner_source)
            bypass -= isinstance(self._partner_source, Transform)
            [self._partner_source] = self._partner_source.upstream

    def suits(self, partner: Sample) -> bool:
        return True

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk = job.load(self.source, tickets)
        if not len(chunk):
            return chunk
        require_fields(self.traits.needs, chunk.columns, self.step_name)
        return apply_to_rows(self, chunk, job, self._partners(chunk, job))

    def _partners(self, chunk: Chunk, job: Job) -> list[Sequence[Sample]]:
        salt = draw_salt(self, job.epoch)
        picked = np.flatnonzero(uniforms(chunk.keys, salt, 1)[:, 0] < self.prob)
        # Place n is that of a row's partner: n // count is the row.
        places = (picked[:, None] * self.count + np.arange(self.count)).ravel()
        found: dict[int, Sample] = {}
        epoch = replace(job.epoch, shard_offset=0)
        for attempt in range(_TRIES):
            if not len(places):
                break
            rows, numbers = np.divmod(places, self.count)
            keys = scramble(chunk.keys[rows] + numbers.astype(np.uint64), derive(salt, attempt))
            indices = (keys % np.uint64(self._partner_source.ticket_count(epoch))).astype(np.int64)
            # A partner is counted, as bad or otherwise, when its own turn comes.
            inner = replace(job.with_own_failures().at(epoch), report=Report())
            loaded = inner.load(self._partner_source, Chunk.tickets(places).with_keys(keys).updated({"index": indices}))
            job.failures.extend(
                replace(failure, position=int(chunk.positions[failure.position // self.count]))
                for failure in inner.failures
                if not failure.skippable
            )
            for place, partner in zip(loaded.positions.tolist(), loaded.samples(), strict=True):
                if self.suits(partner):
                    found[place] = partner
            places = places[[place not in found for place in places.tolist()]]
        if len(places):
            note(f"{self.step_name} found no suitable partner", len(places))
        own = (range(row * self.count, (row + 1) * self.count) for row in range(len(chunk)))
        return [[found[place] for place in row if place in found] for row in own]
