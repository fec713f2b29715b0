"""Samples into batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..base import DecoratedReader, ReaderBase
from ..engine import Chunk, Column, Epoch, Failure, Job, Run, Sample, Spec, Traits, by_uid, recut, roles_of, walk
from ..engine.job import TaskRunner
from ..engine.looking import probed_spec
from ..engine.places import Place
from ..engine.spec import with_roles
from ..errors import require, require_count
from .collate import Collate
from .collate_function import CollateFunction, of_any_size


class Batch(DecoratedReader):
    """Groups `batch_size` samples: arrays and numbers are stacked, text and bytes become lists.

    Fields whose shapes differ need one of three options, each a list of field names. `pad` (or `pad: true` for
    every array) fills with `pad_value`, and adds `NAME_length`, and `NAME_shape` if there are several axes.
    `lod` joins the values and adds the offsets `NAME_lod` (then `NAME_lod2` ... for deeper nesting).
    `lists` leaves one value per sample in a list. `pad_value` is one number, or a mapping with one for each field,
    in which a missing field gets 0. A field with a role has its own padding, such as -100 for token labels.

    `collate` takes the place of all that: a function of the list of samples, which returns the batch as a dict. It
    runs in the workers, and may take `rng`; otherwise `random` and `np.random` are seeded for each batch.
    """

    traits = Traits(rows="batches", lets_go=True)
    lossy = False

    def __init__(
        self,
        source: ReaderBase,
        batch_size: int,
        drop_last: bool = False,
        pad: bool | Sequence[str] = False,
        pad_value: float | Mapping[str, float] = 0,
        lod: Sequence[str] = (),
        lists: Sequence[str] = (),
        collate: Callable[..., Any] | None = None,
    ) -> None:
        require_count("batch_size", batch_size)
        self.batch_size, self.drop_last = int(batch_size), drop_last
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
        return self._count(self.source.ticket_count(epoch))

    def row_count(self, epoch: Epoch) -> int | None:
        samples = self.source.row_count(epoch)
        return None if samples is None else self._count(samples)

    def fingerprint(self) -> Any:
        return None if self.indexed else "cursor counts samples"

    def source_place(self, epoch: Epoch, cursor: int) -> Place | None:
        return Place(epoch, cursor * self.batch_size if self.indexed else cursor)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return super().tickets(run, start, rows) if self.indexed else self._cut(run, start)

    def _cut(self, run: Run, start: int) -> Iterator[Chunk]:
        """A batch has the position of its last sample, so the cursor goes straight through to the source."""
        size, describe = self.batch_size, TaskRunner(by_uid(self)).describe
        chunks = (run.tickets if self._whole_in_workers else run.results)(self.source, start, size)
        for members in recut(chunks, size):
            if len(members) == size or not self.drop_last:
                row = members.take(slice(1)).with_positions(members.positions[-1:]).with_members([members.sources()])
                yield row.with_samples([{"members": members} if self.deferred else self.collate(members, describe)])

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not self.deferred:
            return tickets
        batches: list[Sample] = []
        keys, origins, sources = [], [], []
        rows = []
        loaded = self._loaded_together(tickets, job)
        for row, position in enumerate(tickets.positions.tolist()):
            inner = job.with_own_failures()
            if loaded is not None:
                members = loaded.take(slice(row * self.batch_size, (row + 1) * self.batch_size))
            elif self._whole_in_workers:
                members = inner.gather(self.source, self._members(tickets, row, job.epoch))
            else:
                members = self._members(tickets, row, job.epoch)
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

    def _loaded_together(self, tickets: Chunk, job: Job) -> Chunk | None:
        """The samples of a task's cheap batches in one go, since each call of a step has a fixed cost.

        Timing decides which batches share a task, and must not show. So a result that is not wholly regular is thrown
        away, and this process goes batch by batch from then on.
        """
        if len(tickets) < 2 or job.task.row_by_row or not self._loads_together:
            return None
        if tickets.keys.any() or (np.diff(tickets.indices) != 1).any():
            return None
        first, size = int(tickets.indices[0]), self.batch_size
        end = min((first + len(tickets)) * size, self.source.ticket_count(job.epoch))
        members = Chunk.tickets(np.arange(first * size, end))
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
        first = int(tickets.indices[row]) * self.batch_size
        members = Chunk.tickets(np.arange(first, min(first + self.batch_size, self.source.ticket_count(epoch))))
        return members.with_keys(members.keys ^ tickets.keys[row]) if tickets.keys[row] else members


def _leaves_no_trace(step: ReaderBase) -> bool:
    """Whether loading a row twice goes unnoticed. A step that seeds the global generators does so for others' code."""
    traits = step.traits
    return traits.chance in ("none", "keys") and not (
        traits.users_code or traits.stores or (traits.reads == "other_samples" and not traits.guards)
    )


def _is_regular(column: Column) -> bool:
    return isinstance(column, np.ndarray) or set(map(type, column)) in ({str}, {bytes})
