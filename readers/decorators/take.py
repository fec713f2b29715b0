"""The first rows of an epoch, or all but those."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..base import DecoratedReader, ReaderBase, blocks_of
from ..engine import Chunk, Epoch, Indices, Job, Run, Traits, walk
from ..engine.places import Mark, Marks, Place, Resumed, across_epochs, anchored, lap_of, mark_key
from ..engine.schemes import TAKE_GOES_ON
from ..errors import log, require_count

#: Up to this count, a position has room for the source's position as well.
_MOST_PACKED = 1 << 24
_LONG_CATCHING_UP = 1000


class _Counting(DecoratedReader):
    """Counts tickets if each becomes a row, and else finished rows."""

    traits = Traits(rows="cuts")
    lossy = False

    def __init__(self, source: ReaderBase, count: int) -> None:
        require_count("count", count, 0)
        self.count = int(count)

    @property
    def indexed(self) -> bool:
        return self.source.indexed and not self.source.lossy

    @property
    def deferred(self) -> bool:
        return self.source.deferred and not self.source.lossy

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return super().tickets(run, start, rows) if self.indexed else self._counted(run, start, rows)

    def _counted(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        raise NotImplementedError

    def _arrivals(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return run.tickets(self.source, start, rows) if self.deferred else run.results(self.source, start, rows)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, tickets) if self.deferred else tickets


class Take(_Counting):
    """Ends the epoch after `count` samples, or batches if it comes after `batch`.

    After an endless source, a training epoch goes on where the last one ended, so that every sample is reached. Only
    an index that is shuffled as a whole starts a new shuffle instead. A saved run may go on with another count.

    Args:
        count: The rows in an epoch.
        mode: The section's mode, which a config supplies. Evaluation takes the same rows each time.

    Example:
        - take: 10000
    """

    traits = Traits(unsaved=("mode",))
    endless = False
    elastic = ("count",)

    def __init__(self, source: ReaderBase, count: int, mode: str | None = None) -> None:
        super().__init__(source, count)
        nested = any(step.traits.rows == "cuts" and getattr(step, "packs", False) for step in walk(source))
        #: Whether a position holds the source's position beside the count, so that resuming needs no replay.
        self.packs = not self.indexed and not nested and self.count <= _MOST_PACKED
        self.marks = self.facts.marks = Marks()
        self._training = mode in (None, "train")

    @cached_property
    def carries_over(self) -> bool:
        return self._training and self.source.endless and not _is_shuffled_whole(self.source)

    def _course(self, epoch: Epoch) -> tuple[Epoch, int, Mark]:
        """The source's epoch, the rows that earlier epochs took of it, and the mark from which counting starts."""
        rows, source_cursor, offset, lanes = anchored(self, epoch) or (0, 0, 0, 0)
        if not self.carries_over or epoch.scheme < TAKE_GOES_ON:
            return epoch, 0, Mark(rows, 0, source_cursor)
        key, laps = lap_of(epoch)
        lasting = tuple(anchor for anchor in epoch.anchors if anchor[1] is not None)
        inner = across_epochs(epoch, (key,) if key else (), key, 0)
        inner = replace(inner, shard_offset=offset, lanes=lanes or epoch.lanes, anchors=lasting)
        return inner, laps * self.count, Mark(rows, 0, source_cursor)

    def ticket_count(self, epoch: Epoch) -> int:
        inner, _, origin = self._course(epoch)
        return min(self.count, self.source.ticket_count(inner) + origin.cursor - origin.source_cursor)

    def row_count(self, epoch: Epoch) -> int | None:
        length = self.count if self.source.endless else self.source.row_count(epoch)
        return None if length is None else min(self.count, length)

    def fingerprint(self) -> Any:
        return "cursor holds two counts" if self.packs else None

    def _taken(self, cursor: int) -> int:
        return cursor % (self.count + 1) if self.packs else cursor

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        inner, before, origin = self._course(epoch)
        rows = before + self._taken(cursor)
        if self.indexed or rows == origin.cursor:
            return Place(inner, origin.source_cursor + rows - origin.cursor)
        if self.packs and rows > before:
            mark = Mark(rows, 0, cursor // (self.count + 1) + 1, mark_key(inner))
        else:
            mark = max(origin, self.marks.find(inner, rows), key=lambda mark: mark.cursor)
        return Place(inner, mark.source_cursor, mark.cursor == rows, mark)

    def progress(self, epoch: Epoch, cursor: int) -> list[int]:
        inner = self._course(epoch)[0]
        return [self._taken(cursor), *((inner.shard_offset, inner.lanes) if inner is not epoch else ())]

    def resumed(self, epoch: Epoch, cursor: int, progress: list[int], source_cursor: int) -> Resumed:
        taken, shards = min(progress[0], self.count) if cursor else 0, [0, 0]
        if progress[1:]:  # The shards' offset outlasts this epoch too.
            shards = [epoch.shard_offset, epoch.lanes] if epoch.shard_offset else progress[1:]
            epoch = replace(epoch, shard_offset=0, lanes=0)
        cursor = max(0, source_cursor - 1) * (self.count + 1) + taken if self.packs and taken else taken
        return Resumed(epoch, cursor, [self._course(epoch)[1] + taken, source_cursor, *shards])

    def _counted(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        base, (_, before, _), skipped = self.count + 1, self._course(run.epoch), self._taken(start)
        place = self.source_place(run.epoch, start)
        if skipped >= self.count:
            return
        taken = skipped if place.mark is None else place.mark.cursor - before
        if taken < -_LONG_CATCHING_UP:
            log.warning("%s first reads past the %d rows that earlier epochs left unread.", self.step_name, -taken)
        for chunk in self._arrivals(replace(run, epoch=place.epoch), place.cursor, rows):
            chunk = chunk.take(slice(self.count - taken))
            self.marks.record(place.epoch, before + taken, 0, chunk.positions)
            numbers = np.arange(taken, taken + len(chunk))
            taken += len(chunk)
            if taken > skipped and self.packs:
                fits = not len(chunk) or (int(chunk.positions[-1]) + 1) * base < 1 << 63
                chunk = chunk.with_positions(chunk.positions.astype(np.int64 if fits else object) * base + numbers)
                yield chunk.take(slice(max(0, len(chunk) - taken + skipped), None))
            elif taken > skipped:
                yield chunk.with_positions(numbers).take(numbers >= skipped)
            if taken == self.count:
                return

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        inner, before, origin = self._course(job.epoch)
        if self.indexed and (shift := before + origin.source_cursor - origin.cursor):
            tickets = tickets.updated({"index": tickets.indices + shift})
        return super().load_rows(tickets, job.at(inner))


def _is_shuffled_whole(step: ReaderBase) -> bool:
    """Whether each epoch starts at random samples, and no step wants to use its data up first."""
    if any(getattr(earlier, "carries_over", False) for earlier in walk(step)):
        return False
    if step.traits.order == "by_epoch" and step.indexed and not step.endless:
        return True
    return bool(step.upstream) and all(map(_is_shuffled_whole, step.upstream))


class Skip(_Counting):
    """Leaves out the first samples of each epoch, or batches if it comes after `batch`.

    Args:
        count: The rows to leave out.

    Example:
        - skip: 100
    """

    def ticket_count(self, epoch: Epoch) -> int:
        return max(0, self.source.ticket_count(epoch) - self.count)

    def row_count(self, epoch: Epoch) -> int | None:
        length = self.source.row_count(epoch)
        return None if length is None else max(0, length - self.count)

    def block_starts(self) -> Indices | None:
        starts = blocks_of(self.source)
        return None if starts is None else starts - self.count

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        return Place(epoch, cursor + self.count * self.indexed, exact=False)

    def fingerprint(self) -> Any:
        return None if self.indexed else "cursor is the source's"

    def _counted(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        unwanted = 0 if start else self.count  # A cursor lies behind a delivered row, so behind the skipped ones.
        for chunk in self._arrivals(run, start, rows):
            if len(chunk) > unwanted:
                yield chunk.take(slice(unwanted, None))
            unwanted = max(0, unwanted - len(chunk))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return super().load_rows(
            tickets.updated({"index": tickets.indices + self.count}) if self.indexed else tickets, job
        )
