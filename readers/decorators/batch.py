"""Samples into batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..base import DecoratedReader, ReaderBase
from ..engine import (
    Chunk,
    Column,
    Epoch,
    Failure,
    Indices,
    Job,
    Run,
    Sample,
    Spec,
    Traits,
    by_uid,
    join,
    roles_of,
    walk,
)
from ..engine.chunk import in_parts
from ..engine.given_tasks import PARTS, relayed, worth_relaying
from ..engine.job import TaskRunner
from ..engine.looking import probed_spec
from ..engine.places import Place, Resumed, anchored
from ..engine.spec import with_roles
from ..errors import require, require_count
from .collate import Collate
from .collate_function import CollateFunction, of_any_size

#: A filter that keeps few samples spreads a batch over so many results.
_RESULTS_IN_A_BATCH = 24
_USUAL_PREFETCH = 3


class Batch(DecoratedReader):
    """Groups `batch_size` samples: arrays and numbers are stacked, text and bytes become lists.

    Fields whose shapes differ need `pad`, `lod` or `lists`. A saved run may go on with another size.

    Args:
        batch_size: The samples in a batch.
        drop_last: Leaves out the epoch's short batch.
        pad: The fields to pad, or true for every array. Adds `NAME_length`, and `NAME_shape` for several axes.
        pad_value: One number, or one for each field, in which a missing field gets 0. Some fields have their own
            padding, by their role or their usual name: -100 for `labels`, 0 for `attention_mask`.
        lod: The fields to join, with the offsets `NAME_lod` (then `NAME_lod2` ... for deeper nesting).
        lists: The fields that stay lists, with one value for each sample.
        collate: In place of those options, a function from the list of samples to a dict. It runs in the workers, and
            may take `rng`; otherwise `random` and `np.random` are seeded for each batch.
        global_batch_size: In place of `batch_size`, the samples of all ranks together. With an indexed reader,
            a step then holds the same samples for any number of ranks.

    Example:
        - batch: {batch_size: 32, pad: [input_ids]}
    """

    traits = Traits(rows="batches", lets_go=True)
    lossy = False
    elastic = ("batch_size", "global_batch_size")

    def __init__(
        self,
        source: ReaderBase,
        batch_size: int | None = None,
        drop_last: bool = False,
        pad: bool | Sequence[str] = False,
        pad_value: float | Mapping[str, float] = 0,
        lod: Sequence[str] = (),
        lists: Sequence[str] = (),
        collate: Callable[..., Any] | None = None,
        global_batch_size: int | None = None,
    ) -> None:
        require(batch_size is not None or global_batch_size is not None, "the option 'batch_size' is missing. Add it.")
        if global_batch_size is not None:
            require(batch_size is None, "batch_size follows from global_batch_size. Remove one of them.")
            batch_size = _part_of(global_batch_size, _shards(source))
        require_count("batch_size", batch_size)
        assert batch_size is not None
        self.batch_size, self.global_batch_size, self.drop_last = int(batch_size), global_batch_size, drop_last
        require(
            collate is None or not (pad or pad_value or lod or lists),
            "collate makes the whole batch, so pad, pad_value, lod and lists would have no effect. Remove them.",
        )
        self._function = None if collate is None else CollateFunction(collate)
        if self._function is not None:
            self.set_traits(users_code=True, chance="rng" if self._function.takes_rng else "globals")
        self.collate = Collate(self, pad, pad_value, lod, lists)
        samples = (
            None if not drop_last else source.ticket_count(Epoch()) if source.indexed else source.row_count(Epoch())
        )
        require(
            samples is None or samples >= batch_size,
            f"drop_last leaves no batch: there are {samples} samples and batch_size is {batch_size}. "
            "Lower batch_size, or set drop_last to false.",
        )

    @property
    def step_name(self) -> str:
        return super().step_name + (f"({self._function.name})" if self._function else "")

    @property
    def _whole_in_workers(self) -> bool:
        """Whether a batch's samples are known from their tickets. If not, the caller cuts up the finished rows."""
        return self.source.deferred and not self.source.lossy

    @property
    def indexed(self) -> bool:
        return self.source.indexed and self._whole_in_workers

    @property
    def deferred(self) -> bool:
        return self._whole_in_workers or self._function is not None

    @property
    def spec(self) -> Spec:
        if self._function is not None:
            return {name: of_any_size(field) for name, field in probed_spec(self).items()}
        return with_roles(
            self.collate.spec(self.source.spec, self.batch_size if self.drop_last else None), roles_of(self)
        )

    def _count(self, samples: int) -> int:
        return (samples + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def ticket_count(self, epoch: Epoch) -> int:
        return self._count(self.source.ticket_count(epoch) - self._shift(epoch))

    def row_count(self, epoch: Epoch) -> int | None:
        samples = self.source.row_count(epoch)
        return None if samples is None else self._count(samples - self._shift(epoch))

    def fingerprint(self) -> Any:
        return None if self.indexed else "cursor counts samples"

    def _shift(self, epoch: Epoch) -> int:
        """Where batch 0 would begin, in a run that was resumed with another size."""
        return sum(anchored(self, epoch))

    def _source_epoch(self, epoch: Epoch) -> Epoch:
        """Ranks that share their steps cannot each have blocks of their own."""
        return replace(epoch, lanes=1) if self.global_batch_size else epoch

    def source_place(self, epoch: Epoch, cursor: int) -> Place | None:
        first = cursor * self.batch_size + self._shift(epoch) if self.indexed else cursor
        return Place(self._source_epoch(epoch), first)

    def resumed(self, epoch: Epoch, cursor: int, progress: list[int], source_cursor: int) -> Resumed:
        if not self.indexed:
            return Resumed(epoch, source_cursor)
        return Resumed(epoch, cursor, [source_cursor - cursor * self.batch_size])

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return self._cut(replace(run, epoch=self._source_epoch(run.epoch)), start)

    def _cut(self, run: Run, start: int) -> Iterator[Chunk]:
        size = self.batch_size
        if self._whole_in_workers or not (run.sharing_workers and self.source.deferred):
            return self._rows((run.tickets if self._whole_in_workers else run.results)(self.source, start, size), False)
        held = _RESULTS_IN_A_BATCH + run.sharing_workers * (_USUAL_PREFETCH if self.deferred else 1)
        rows = self._rows(replace(run, held=held).results(self.source, start, size), True)
        return rows if self.deferred else relayed(run, self, rows)

    def _rows(self, chunks: Iterator[Chunk], may_relay: bool) -> Iterator[Chunk]:
        """A batch has the position of its last sample, so the cursor goes straight through to the source."""
        size, describe, deferred = self.batch_size, TaskRunner(by_uid(self)).describe, self.deferred
        waiting: list[list[Chunk]] = []
        groups = in_parts(chunks, size, multiples=not deferred)
        while parts := waiting.pop() if waiting else next(groups, None):
            if len(parts[0]) > size:
                if (folded := self._folded(parts[0], parts[0].positions[size - 1 :: size])) is not None:
                    yield folded
                else:
                    waiting = list(in_parts(parts, size))[::-1]
                continue
            if self.drop_last and sum(map(len, parts)) < size:
                continue
            sources = b"".join(part.sources() for part in parts)
            row = Chunk({}, parts[-1].positions[-1:], parts[0].keys[:1], parts[0].origins[:1], [sources])
            if self._whole_in_workers:
                yield row.with_columns({"members": [join(parts)]})
            elif deferred or (may_relay and worth_relaying(parts, self.collate.lists)):
                yield row.with_columns({PARTS: [parts]})
            else:
                yield row.with_samples([self.collate(join(parts), describe)])

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not self.deferred and PARTS not in tickets.columns:
            return tickets
        job = job.at(self._source_epoch(job.epoch))
        batches: list[Sample] = []
        keys, origins, sources = [], [], []
        rows = []
        loaded = self._loaded_together(tickets, job)
        if loaded is not None and (folded := self._folded(loaded, tickets.positions)) is not None:
            return folded
        for row, position in enumerate(tickets.positions.tolist()):
            inner = job.with_own_failures()
            if loaded is not None:
                members = loaded.take(slice(row * self.batch_size, (row + 1) * self.batch_size))
            elif self._whole_in_workers:
                members = inner.gather(self.source, self._members(tickets, row, job.epoch))
            else:
                members = join(tickets.columns[PARTS][row], job.runner.allocate)
            made = [] if inner.failures else self._collated(members, inner)
            if failure := inner.first_failure():
                job.failures.append(replace(failure, position=position))
                continue
            batches += made
            rows.append(row)
            keys.append(members.keys[0])
            origins.append(members.origins[0])
            sources.append(members.sources())
        chunk = Chunk({}, tickets.positions[rows], np.array(keys, np.uint64), np.array(origins, np.int64))
        return chunk.with_members(sources).with_samples(batches)

    def _folded(self, samples: Chunk, positions: Indices) -> Chunk | None:
        """Full batches of arrays that only need stacking are one more axis of the same memory."""
        size, columns = self.batch_size, dict[str, Column]()
        if self._function is not None or not self.collate.only_stacks or len(samples) != len(positions) * size:
            return None
        for name, column in samples.columns.items():
            if not isinstance(column, np.ndarray) or column.dtype.kind in "USO" or not column.flags.carray:
                return None
            columns[name] = column.reshape(len(positions), size, *column.shape[1:])
        if samples.members is not None:
            return None
        members = [origins.tobytes() for origins in samples.origins.reshape(-1, size)]
        return Chunk(columns, positions, samples.keys[::size], samples.origins[::size], members)

    def _loaded_together(self, tickets: Chunk, job: Job) -> Chunk | None:
        """The samples of a task's cheap batches in one go, since each call of a step has a fixed cost.

        Timing decides which batches share a task, and must not show. So a result that is not wholly regular is thrown
        away, and this process goes batch by batch from then on.
        """
        if len(tickets) < 2 or job.task.row_by_row or not self._loads_together:
            return None
        if tickets.keys.any() or (np.diff(tickets.indices) != 1).any():
            return None
        first = int(tickets.indices[0]) * self.batch_size + self._shift(job.epoch)
        end = min(first + len(tickets) * self.batch_size, self.source.ticket_count(job.epoch))
        members = Chunk.tickets(np.arange(first, end))
        outcome = job.runner.perform(job.task._replace(uid=self.source.facts.uid, tickets=members, epoch=job.epoch))
        if outcome.failure or outcome.report.bad or not all(map(_is_regular, outcome.chunk.columns.values())):
            self._loads_together = False
            return None
        job.report.extend(outcome.report)
        return outcome.chunk

    @cached_property
    def _loads_together(self) -> bool:
        return self.indexed and self.traits.order == "kept" and all(map(_leaves_no_trace, walk(self)))

    def _collated(self, members: Chunk, job: Job) -> list[Sample]:
        """The batch, or else nothing and a failure in `job`."""
        if self._function is not None:
            return self._function.make(self, members, job)
        try:
            return [self.collate(members, job.runner.describe)]
        except Exception as error:
            job.failures.append(Failure(0, error, self.step_name, ""))
            return []

    def _members(self, tickets: Chunk, row: int, epoch: Epoch) -> Chunk:
        if not self.indexed:
            return tickets.columns["members"][row]  # type: ignore[no-any-return]
        first = int(tickets.indices[row]) * self.batch_size + self._shift(epoch)
        members = Chunk.tickets(np.arange(first, min(first + self.batch_size, self.source.ticket_count(epoch))))
        return members.with_keys(members.keys ^ tickets.keys[row]) if tickets.keys[row] else members


def _shards(step: ReaderBase) -> int:
    return (step.traits.share or (0, 1))[1] * max(map(_shards, step.upstream), default=1)


def _part_of(global_batch_size: int, shards: int) -> int:
    require_count("global_batch_size", global_batch_size)
    require(
        global_batch_size % shards == 0,
        f"global_batch_size {global_batch_size} cannot be divided among {shards} shards. Use a multiple of {shards}, "
        "or another number of ranks.",
    )
    return global_batch_size // shards


def _leaves_no_trace(step: ReaderBase) -> bool:
    """Whether loading a row twice goes unnoticed. A step that seeds the global generators does so for others' code."""
    traits = step.traits
    return traits.chance in ("none", "keys") and not (
        traits.users_code or traits.stores or (traits.reads == "other_samples" and not traits.guards)
    )


def _is_regular(column: Column) -> bool:
    return isinstance(column, np.ndarray) or set(map(type, column)) in ({str}, {bytes})
