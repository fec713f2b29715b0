"""Checks that a training's ranks share the samples out between them, and get equal numbers of batches."""

import hashlib
import itertools
import math
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from ..engine import Epoch, shares_of
from ..errors import DataError, require
from ..holder import ReaderHolder
from ..host.ranks import group_ranks
from ..rules import FIX_THE_STEPS, seed_decides_shares

T = TypeVar("T")


class _Start(NamedTuple):
    seed: int
    length: int | None
    shards: tuple[tuple[int, int], ...]
    first_batch: bytes | None


def world_size() -> int:
    return (group_ranks() or (0, 1))[1]


def from_all_ranks(value: T) -> list[T]:
    """Every rank has to call this at the same point."""
    values = [value] * world_size()
    if len(values) > 1:
        sys.modules["torch.distributed"].all_gather_object(values, value)
    return values


def with_all_ranks(state: dict[str, Any]) -> dict[str, Any]:
    """A state for trainers that store only rank 0's. Every rank has to call this."""
    states = from_all_ranks(state)
    return {**states[0], "ranks": states} if len(states) > 1 else state


def checked_across_ranks(
    reader: ReaderHolder, batches: Iterator[Any], replicas: int, rows_are_steps: bool = True, limit: float = math.inf
) -> Iterator[Any]:
    """The reader's pass. It raises, on every rank, what would otherwise be a hang or a wrong share of the data.

    The loop takes at most `limit` of the epoch's batches, so the ranks may differ beyond that.
    """
    if world_size() == 1:
        yield from batches
        return
    first = list(itertools.islice(batches, 1))
    shards = tuple(shares_of(reader.reader))
    if (length := reader.reader.row_count(Epoch(reader.seed))) is not None:
        length = int(min(length, limit))
    starts = from_all_ranks(_Start(reader.seed, length, shards, _digest(first[0]) if first else None))
    _require_shared_out(reader, starts, replicas)
    lengths = [start.length for start in starts]
    batches = itertools.chain([first.pop()] if first else [], batches)
    if rows_are_steps and None in lengths and not reader.reader.endless:
        batches = _ending_together(batches)
    elif rows_are_steps:
        require(
            len(set(lengths)) == 1,
            f"The ranks have unequal numbers of batches, from {min(filter(None, lengths), default=0)} to "
            f"{max(filter(None, lengths), default=0)}, so training would hang. Give `shard` the remainder pad or drop, "
            f"or {FIX_THE_STEPS}",
        )
    yield from batches


def _digest(batch: Any) -> bytes | None:
    with suppress(pickle.PicklingError, TypeError, AttributeError):  # A user's step may put anything in a batch.
        return hashlib.sha256(pickle.dumps(batch)).digest()
    return None


def _require_shared_out(reader: ReaderHolder, starts: list[_Start], replicas: int) -> None:
    shares, own = shares_of(reader.reader), starts[0]
    if replicas < len(starts):
        require(
            len({start.shards for start in starts}) <= replicas,
            f"The {len(starts)} ranks make {replicas} copies of the model, and the ranks of one copy need the same "
            f"batches. Give `shard` num_shards: {replicas}, and the number of this rank's copy as shard_id.",
        )
        return
    # Equal batches are the proof, since a generator or a reader of the user's may pick its rank's share itself.
    alike = own.first_batch and all(
        (start.shards, start.first_batch) == (own.shards, own.first_batch) for start in starts
    )
    meant = shares and math.prod(count for _, count in shares) == 1
    require(
        meant or not alike,
        f"All {len(starts)} ranks would train on the same batches. Add a `shard` step without shard_id after "
        "`shuffle`. If equal batches are meant, add `shard: {num_shards: 1}`.",
    )
    require(
        not seed_decides_shares(reader.reader) or len({start.seed for start in starts}) == 1,
        "The ranks shuffle with different seeds before `shard`, so some samples would come twice and others never. "
        "Give all ranks the same seed: their random draws differ anyway.",
    )


def _ending_together(batches: Iterator[Any]) -> Iterator[Any]:
    while True:
        batch = next(batches, None)
        ended = from_all_ranks(batch is None)
        if all(ended):
            return
        if any(ended):
            raise DataError(
                f"Rank {ended.index(True)} has run out of batches while rank {ended.index(False)} has more, so "
                f"training would hang. Use on_error: replace, or {FIX_THE_STEPS}",
                "unequal ranks",
            )
        yield batch
