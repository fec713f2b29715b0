"""Checks that a training's ranks share the samples out between them, and get equal numbers of batches."""

import functools
import hashlib
import io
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


class Copies(NamedTuple):
    """How many copies of the model there are, each with data of its own, and which one this rank is a part of."""

    number: int
    own: int


class _Start(NamedTuple):
    copy: int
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
        distributed = sys.modules["torch.distributed"]
        on_cpu = "gloo" in distributed.get_backend() or not distributed.is_gloo_available()
        distributed.all_gather_object(values, value, None if on_cpu else _cpu_group(distributed.group.WORLD))
    return values


@functools.lru_cache(1)
def _cpu_group(world: Any) -> Any:
    """Under NCCL an exchange goes through the GPU, and so waits for all the work that is queued there."""
    return sys.modules["torch.distributed"].new_group(backend="gloo")


def with_all_ranks(state: dict[str, Any]) -> dict[str, Any]:
    """A state for trainers that store only rank 0's. Every rank has to call this."""
    states = from_all_ranks(state)
    return {**states[0], "ranks": states} if len(states) > 1 else state


def checked_across_ranks(
    reader: ReaderHolder, batches: Iterator[Any], copies: Copies, rows_are_steps: bool = True, limit: float = math.inf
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
    starts = from_all_ranks(_Start(copies.own, reader.seed, length, shards, _digest(first[0]) if first else None))
    _require_shared_out(reader, starts, copies.number)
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


class _ByValue(pickle.Pickler):
    """A tensor's own pickle holds its address."""

    def persistent_id(self, value: Any) -> Any:
        torch = sys.modules["torch"]
        if not torch.is_tensor(value):
            return None
        dense = value.detach().cpu().to_dense().contiguous()
        return str(dense.dtype), tuple(dense.shape), dense.reshape(-1).view(torch.uint8).numpy().tobytes()


def _digest(batch: Any) -> bytes | None:
    with suppress(pickle.PicklingError, TypeError, AttributeError, RuntimeError):  # A batch may hold anything.
        _ByValue(pickled := io.BytesIO()).dump(batch)
        return hashlib.sha256(pickled.getbuffer()).digest()
    return None


def _require_shared_out(reader: ReaderHolder, starts: list[_Start], replicas: int) -> None:
    shares, own = shares_of(reader.reader), starts[0]
    by_copy = {start.copy: start for start in starts}
    remedy = f"Give `shard` num_shards: {replicas}, and the number of this rank's copy as shard_id"
    require(
        all((start.shards, start.seed) == (by_copy[start.copy].shards, by_copy[start.copy].seed) for start in starts),
        f"The {len(starts)} ranks make {replicas} copies of the model, and the ranks of one copy need the same "
        f"batches. {remedy}, and give all ranks the same seed.",
    )
    if replicas == 1:
        return
    if replicas == len(starts):
        remedy = "Add a `shard` step without shard_id after `shuffle`"
    # Equal batches are the proof, since a generator or a reader of the user's may pick its rank's share itself.
    alike = own.first_batch and all(
        (start.shards, start.first_batch) == (own.shards, own.first_batch) for start in starts
    )
    meant = shares and math.prod(count for _, count in shares) == 1
    require(
        meant or not alike,
        f"All {len(starts)} ranks would train on the same batches. {remedy}. "
        "If equal batches are meant, add `shard: {num_shards: 1}`.",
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
