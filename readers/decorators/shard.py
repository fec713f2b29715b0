"""One rank's part of the samples."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from ..base import ReaderBase, Reorder, blocks_of
from ..engine import Array, Chunk, Epoch, Field, Indices, Job, Run, Spec, Traits, join, numbered, recut, scramble, walk
from ..engine.chain import given_options
from ..engine.places import Marks, Place, Resumed
from ..engine.traits import is_built_in
from ..errors import require, require_choice, require_count
from ..host.ranks import awaits_group, group_ranks, rank_and_world_size, require_known_rank
from .block_order import has_blocks


class Shard(Reorder):
    """Keeps every `num_shards`-th sample, starting at `shard_id`. Both default to the launcher's variables.

    Args:
        num_shards: The number of ranks. 1 lets each rank read everything.
        shard_id: This rank's number, from 0.
        remainder: If the samples do not divide evenly: `pad` repeats a few so that all shards are equal
            (the default in training), `drop` leaves them out, and `keep` lets shards differ by one.
        mask: Names a new boolean field that is False on padding, and makes `pad` the default.
        mode: The section's mode, which a config supplies.
        allow_unequal: Accepts that ranks may get unequal numbers of batches, for a loop that can deal with it.

    Example:
        - shard
    """

    traits = Traits(unsaved=("num_shards", "shard_id", "mode", "allow_unequal"))

    def __init__(
        self,
        source: ReaderBase,
        num_shards: int | None = None,
        shard_id: int | None = None,
        remainder: Literal["pad", "drop", "keep"] | None = None,
        mask: str | None = None,
        mode: str | None = None,
        allow_unequal: bool = False,
    ) -> None:
        self.allow_unequal = allow_unequal
        self.marks = self.facts.marks = Marks()
        self._follows_launcher = shard_id is None and num_shards != 1
        if num_shards is None or shard_id is None:
            # Until a group tells the rank, this is the lone process that the script's first copy takes itself for.
            rank, world_size = (0, 1) if shard_id is None and awaits_group() else rank_and_world_size()
            require(
                num_shards in (None, 1, world_size),
                f"num_shards is {num_shards}, but the launcher started {world_size} ranks. Give shard_id as well.",
            )
            shard_id = (0 if num_shards == 1 else rank) if shard_id is None else shard_id
            num_shards = num_shards or world_size
        require_count("num_shards", num_shards)
        require_count("shard_id", shard_id, 0)
        require(shard_id < num_shards, f"shard_id must be below num_shards ({num_shards}), not {shard_id}.")
        self.num_shards, self.shard_id, self.mask = int(num_shards), int(shard_id), mask
        self.remainder = remainder or ("pad" if mode == "train" or mask else "keep")
        require_choice("remainder", self.remainder, ("pad", "drop", "keep"))
        self.set_traits(
            share=(self.shard_id, self.num_shards),
            even=self.num_shards == 1 or self.remainder != "keep",
            reads="plan" if mask else "sample",
        )

    def reinit(self) -> None:
        if self._follows_launcher:
            if self.num_shards == 1:
                require_known_rank()
            rank, world_size = group_ranks() or (0, 1)
            require(
                world_size == 1 or (rank, world_size) == (self.shard_id, self.num_shards),
                f"`shard` was built as shard {self.shard_id} of {self.num_shards}, but the process group now makes "
                f"this rank {rank} of {world_size}. Build the reader once the group exists, or read it through a "
                "ReaderHolder, which follows the group.",
            )
        super().reinit()

    @property
    def spec(self) -> Spec:
        return {**self.source.spec, self.mask: Field(bool)} if self.mask else self.source.spec

    @property
    def deferred(self) -> bool:
        return bool(self.mask) or self.source.deferred

    @cached_property
    def deals_blocks(self) -> bool:
        """Whether the order before this step depends on `Epoch.lanes`."""
        return self.indexed and not self.batched and has_blocks(self.source)

    def block_starts(self) -> Indices | None:
        starts = blocks_of(self.source)
        return None if starts is None else -((self.shard_id - starts) // self.num_shards)

    def _share(self, total: int) -> int:
        spare = {"pad": self.num_shards - 1, "drop": 0, "keep": self.num_shards - 1 - self.shard_id}[self.remainder]
        return max(0, (total + spare) // self.num_shards)

    def ticket_count(self, epoch: Epoch) -> int:
        return self._share(self.source.ticket_count(epoch) - epoch.shard_offset)

    def row_count(self, epoch: Epoch) -> int | None:
        total = self.source.row_count(epoch)
        return None if total is None else self._share(total - epoch.shard_offset)

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        wanted = tickets.indices * self.num_shards + (epoch.shard_offset + self.shard_id)
        total = self.source.ticket_count(epoch)
        if self.remainder == "pad" and wanted.max() >= total:
            return self._flagged(tickets, wanted >= total).updated({"index": wanted % total})
        return tickets.updated({"index": wanted})

    def _flagged(self, tickets: Chunk, padding: Array) -> Chunk:
        """Padding gets random draws of its own, and is remembered for the mask."""
        keys = np.where(padding, scramble(tickets.keys, self.salt ^ self.shard_id), tickets.keys)
        return tickets.with_keys(keys).updated({self._padding_column: padding} if self.mask else {})

    @property
    def _padding_column(self) -> str:
        return f"padding {self.facts.uid}"

    def _dealt_before(self, epoch: Epoch, cursor: int) -> int:
        return epoch.shard_offset + cursor * self.num_shards

    def source_place(self, epoch: Epoch, cursor: int) -> Place:
        dealt = self._dealt_before(epoch, cursor)
        if self.indexed:
            return Place(replace(epoch, lanes=epoch.lanes or self.num_shards * self.deals_blocks), dealt)
        mark = self.marks.find(epoch, dealt)
        return Place(epoch, mark.source_cursor, mark.cursor == dealt, mark)

    def progress(self, epoch: Epoch, cursor: int) -> list[int]:
        return [self._dealt_before(epoch, cursor), self.source_place(epoch, cursor).epoch.lanes]

    def resumed(self, epoch: Epoch, cursor: int, progress: list[int], source_cursor: int) -> Resumed:
        return Resumed(replace(epoch, shard_offset=progress[0], lanes=progress[1] if progress[0] else 0), 0)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        chunks = numbered(recut(self._dealt(run, self._dealt_before(run.epoch, start), rows), rows))
        return (chunk.with_positions(chunk.positions + start) for chunk in chunks)

    def _dealt(self, run: Run, first: int, rows: int) -> Iterator[Chunk]:
        """The other ranks' records are let go as they come."""
        seen, held, mark = 0, list[Chunk](), self.marks.find(run.epoch, first)
        arrivals = ((0, chunk) for chunk in run.tickets(self.source, mark.source_cursor, rows) if len(chunk))
        for chunk in self.marks.numbered(run.epoch, mark, first, arrivals):
            own = chunk.take(np.arange((self.shard_id - seen) % self.num_shards, len(chunk), self.num_shards))
            seen += len(chunk)
            # A row waits until every rank has one of its round, so that all ranks have the same marks.
            own = join([*held, own])
            ready = len(own) - (seen % self.num_shards > self.shard_id)
            own, held = own.take(slice(ready)), [own.take(slice(ready, None))]
            if len(own):
                yield self._flagged(own, np.zeros(len(own), bool))
        if self.remainder != "drop" and held and len(held[0]):
            yield self._flagged(held[0], np.zeros(1, bool))
        if self.remainder == "pad" and 0 < seen % self.num_shards <= self.shard_id:
            yield self._flagged(chunk.take([len(chunk) - 1]), np.ones(1, bool))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self.indexed:
            tickets = self.route(tickets, job.epoch)
            if self.deals_blocks and not job.epoch.lanes:
                job = job.at(replace(job.epoch, lanes=self.num_shards))
        if not self.mask:
            return job.load(self.source, tickets)
        columns = dict(tickets.columns)
        padding = tickets.positions[np.asarray(columns.pop(self._padding_column, np.zeros(len(tickets))), bool)]
        chunk = job.load(self.source, tickets.with_columns(columns))
        return chunk.updated({self.mask: ~np.isin(chunk.positions, padding)})


def follow_group(reader: ReaderBase, ranks: tuple[int, int]) -> bool:
    """Set up anew the steps that took their rank before the process group existed, and the built-in ones after them.

    It is done in place, so that references to the steps stay good. Returns whether the share has changed.
    """
    changed: set[int] = set()
    for step in walk(reader):
        if any(source.facts.uid in changed for source in step.upstream):
            changed.add(step.facts.uid)
            _set_up_anew(step)
        elif (before := step.traits.share) not in (None, ranks) and not _was_given_its_shard(step):
            _set_up_anew(step)
            if step.traits.share != before:
                changed.add(step.facts.uid)
    return bool(changed)


def _was_given_its_shard(step: ReaderBase) -> bool:
    given = given_options(step)
    return given.get("num_shards") == 1 or None not in (given.get("num_shards"), given.get("shard_id"))


def _set_up_anew(step: ReaderBase) -> None:
    if is_built_in(type(step).__init__):
        step.close()
        for name in list(vars(step)):
            if isinstance(getattr(type(step), name, None), cached_property):
                del vars(step)[name]
        step.facts.known.clear()
        args, kwargs = step.facts.arguments
        type(step).__init__(step, *args, **kwargs)
