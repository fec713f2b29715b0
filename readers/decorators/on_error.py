"""What becomes of bad samples."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np

from ..base import DecoratedReader, ReaderBase
from ..engine import Chunk, Failure, Job, Traits, derive, join, scramble
from ..engine.schemes import NEARBY_SUBSTITUTES
from ..engine.tally import BadSample, BadSampleCount
from ..errors import DataError, require, require_choice, without_secrets
from .block_order import has_blocks

_REDRAWS, _NEARBY_DRAWS, _NEARBY = 32, 8, 256


class OnError(DecoratedReader):
    """Skips or replaces the samples that fail in the steps before it. The key `on_error` of a section adds this step.

    Args:
        action: `skip` drops them, so the length becomes unknown. `replace` draws another sample of the same source, the
            same one in every run.
        max_bad_share: A greater share of bad samples is an error.

    Example:
        - on_error: {action: replace, max_bad_share: 0.05}
    """

    traits = Traits(guards=True, lets_go=True, unsaved=("max_bad_share",))

    def __init__(self, source: ReaderBase, action: Literal["skip", "replace"], max_bad_share: float = 0.5) -> None:
        require_choice("action", action, ("skip", "replace"))
        require(0 <= max_bad_share <= 1, f"max_bad_share must be from 0 to 1, not {max_bad_share}.")
        require(
            action == "skip" or source.indexed,
            "on_error: replace needs an indexed source to draw from, and this is a stream. Use on_error: skip.",
        )
        self.action, self.max_bad_share = action, max_bad_share
        self.set_traits(**({"rows": "drops"} if action == "skip" else {"reads": "other_samples"}))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk, skipped = self._attempt(tickets, job)
        self.count(tickets, len(skipped), job)
        if not skipped:
            return chunk
        job.report.suspect = job.report.suspect or next((f for f in skipped if f.may_be_a_bug), None)
        job.report.bad.extend(BadSample(f.origin, f.step, f.reason, without_secrets(str(f.error))) for f in skipped)
        return chunk if self.action == "skip" else self._refilled(chunk, tickets, skipped, job)

    def count(self, tickets: Chunk, bad: int, job: Job) -> None:
        """Report that these tickets were seen, and how many of them were bad."""
        passes = sum(job.epoch.branches) if self.indexed else 0
        earlier = int(tickets.positions[0]) + (passes and passes * self.ticket_count(job.epoch))
        job.report.bad_counts.append(BadSampleCount(self.facts.uid, len(tickets), bad, self.max_bad_share, earlier))

    def _attempt(self, tickets: Chunk, job: Job) -> tuple[Chunk, list[Failure]]:
        inner = job.with_own_failures()
        chunk = inner.load(self.source, tickets)
        job.failures.extend(failure for failure in inner.failures if not failure.skippable)
        return chunk, sorted((f for f in inner.failures if f.skippable), key=lambda failure: failure.position)

    def _refilled(self, good: Chunk, tickets: Chunk, failures: list[Failure], job: Job) -> Chunk:
        parts, first = [good], {failure.position: failure for failure in failures}
        reasons: dict[int, Counter[str]] = {position: Counter() for position in first}
        # From the whole shard: what is left of an epoch that was resumed on other ranks may be all bad.
        job = job.at(replace(job.epoch, shard_offset=0))
        for attempt in range(_REDRAWS):
            failed = tickets.take(np.isin(tickets.positions, [failure.position for failure in failures]))
            keys = scramble(failed.indices, derive(job.epoch.key(self.salt), attempt)) ^ failed.keys
            total = self.ticket_count(job.epoch)
            indices = (keys % np.uint64(total)).astype(np.int64)
            if attempt < _NEARBY_DRAWS and job.epoch.scheme >= NEARBY_SUBSTITUTES and has_blocks(self.source):
                indices = (failed.indices - 1 - indices % _NEARBY) % total
            part, failures = self._attempt(failed.with_keys(keys).updated({"index": indices}), job)
            parts.append(part)
            if not failures:
                break
            for failure in failures:
                reasons[failure.position][failure.reason] += 1
        for failure in failures:
            original = first[failure.position]
            if original.may_be_a_bug and reasons[failure.position].keys() == {original.reason}:
                job.failures.append(original)
                continue
            counts = ", ".join(f"{count} x {reason}" for reason, count in reasons[failure.position].most_common())
            error = DataError(
                f"{original.error} All {_REDRAWS} samples drawn to replace it were bad too ({counts}). "
                "Mend the data or the config.",
                "too many bad samples",
            )
            job.failures.append(replace(original, error=error))
        return join(parts).in_order()
