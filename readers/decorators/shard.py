"""One rank's part of the samples."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ..base import ReaderBase, Reorder
from ..engine.chunk import Array, Chunk, numbered, recut
from ..engine.job import Job
from ..engine.randomness import Epoch, scramble
from ..engine.run import Run
from ..engine.spec import Field, Spec
from ..errors import require, require_choice, require_count
from ..host.ranks import rank_and_world_size


class Shard(Reorder):
    """Keeps every `num_shards`-th sample, starting at `shard_id`. Both default to the launcher's variables.

    `remainder` settles the last samples when they do not go round: `pad` repeats samples so that all shards are
    equal (the default in training), `drop` leaves them out, and `keep` lets shards differ by one (the default
    otherwise). `mask` names a new boolean field that is False on padding, and makes `pad` the default.
    """

    neutral_options = ("num_shards", "shard_id", "mode")

    def __init__(
        self,
        source: ReaderBase,
        num_shards: int | None = None,
        shard_id: int | None = None,
        remainder: Literal["pad", "drop", "keep"] | None = None,
        mask: str | None = None,
        mode: str | None = None,
    ) -> None:
        if num_shards is None or shard_id is None:
            rank, world_size = rank_and_world_size()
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

    @property
    def spec(self) -> Spec:
        return {**self.source.spec, self.mask: Field(bool)} if self.mask else self.source.spec

    @property
    def deferred(self) -> bool:
        return bool(self.mask) or self.source.deferred

    @property
    def splits_unevenly(self) -> bool:
        return self.num_shards > 1 and self.remainder == "keep"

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
        return f"padding {self._step_uid}"

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return numbered(self._dealt(run, rows), start)

    def _dealt(self, run: Run, rows: int) -> Iterator[Chunk]:
        remaining = numbered(run.tickets(self.source, 0, rows), run.epoch.shard_offset)
        for round_ in recut(remaining, rows * self.num_shards):
            wanted = np.arange(self._share(len(round_))) * self.num_shards + self.shard_id
            yield self._flagged(round_.take(np.minimum(wanted, len(round_) - 1)), wanted >= len(round_))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self.indexed:
            tickets = self.route(tickets, job.epoch)
        if not self.mask:
            return job.load(self.source, tickets)
        columns = dict(tickets.columns)
        padding = tickets.positions[np.asarray(columns.pop(self._padding_column, np.zeros(len(tickets))), bool)]
        chunk = job.load(self.source, tickets.with_columns(columns))
        return chunk.updated({self.mask: ~np.isin(chunk.positions, padding)})
