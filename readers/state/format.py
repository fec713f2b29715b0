"""Saves a position, and finds it again.

Format version 2:

    version, seed, epoch
    scheme   which mends apply to the run: see `engine/schemes.py`
    cursor   the position of the next row
    chain    per step: its name, the options that differ from their defaults, and its data's fingerprint
    shard    if there is one: count, id, offset (see `Epoch.shard_offset`) and `used`, the number of samples
             that all ranks have used up, or null where one rank cannot know it; `lanes`, if an epoch over blocks
             was resumed on another number of ranks: the number that began it
    further_shards   if there are several: the count and id of each but the first
    ranks    from a trainer that stores only rank 0's state: every rank's
    unusable if the state must not be loaded: why

`extras.py` adds two optional keys.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..base import ReaderBase
from ..engine import Epoch, walk
from ..errors import StateError
from ..host.ranks import group_ranks
from .description import differences
from .extras import restore_extras, save_extras
from .upgrade import VERSION, upgraded


def save(reader: ReaderBase, chain: list[dict[str, Any]], epoch: Epoch, cursor: int) -> dict[str, Any]:
    state: dict[str, Any] = {
        "version": VERSION,
        "scheme": epoch.scheme,
        "seed": epoch.seed,
        "epoch": epoch.number,
        "cursor": cursor,
        "chain": chain,
    }
    for shard in _shard_steps(reader)[:1]:
        used = _samples_used(reader, shard, epoch, cursor)
        state["shard"] = {"count": shard.num_shards, "id": shard.shard_id, "offset": epoch.shard_offset, "used": used}
        if epoch.lanes:
            state["shard"]["lanes"] = epoch.lanes
    if further := _further_shards(reader):
        state["further_shards"] = further
    return dict(json.loads(json.dumps({**state, **save_extras(reader, epoch, cursor)})))


def restore(reader: ReaderBase, chain: list[dict[str, Any]], seed: int, state: Mapping[str, Any]) -> tuple[Epoch, int]:
    """The epoch and cursor at which this reader continues a saved one."""
    try:
        state = upgraded(state)
        rank, world_size = group_ranks() or (0, 1)
        if len(state.get("ranks", ())) == world_size:
            state = upgraded(state["ranks"][rank])
        if "unusable" in state:
            raise StateError(f"The state cannot be loaded: {state['unusable']}")
        number, cursor = state["epoch"], state["cursor"]
        if not all(type(value) is int and value >= 0 for value in (number, cursor)):
            raise ValueError(f"epoch {number!r}, cursor {cursor!r}")
        found = differences(state["chain"], chain, reader)
        if state["seed"] != seed:
            found.append(f"the seed was {state['seed']} and is {seed}")
        if found:
            raise StateError(
                f"The state was saved by another reader: {'; '.join(found)}. "
                "Restore the old config and data, or start anew without the state."
            )
        if cursor and "further_shards" in state:
            _require_same_shards(reader, state["further_shards"])
        shard = next(iter(_shard_steps(reader)), None)
        saved = state["shard"] if shard else {"offset": 0}
        epoch = Epoch(
            seed, number, shard_offset=int(saved["offset"]), lanes=int(saved.get("lanes", 0)), scheme=state["scheme"]
        )
        if cursor:
            restore_extras(reader, epoch, cursor, state)
        if shard is None:
            return epoch, cursor
        in_step = saved["used"] is not None or _ranks_share_a_place(reader)
        if saved["count"] == shard.num_shards and (saved["id"] == shard.shard_id or in_step):
            return epoch, cursor
        if saved["used"] is None:
            raise StateError(
                f"The state was saved mid-epoch by shard {saved['id']} of {saved['count']}, and this is shard "
                f"{shard.shard_id} of {shard.num_shards}. In this chain each rank has a place of its own, because "
                "samples are dropped, or are repeated or reordered after `shard`. Give each rank the state that it "
                "saved, or use one from the end of an epoch."
            )
        lanes = int(saved.get("lanes", saved["count"])) if shard.deals_blocks and saved["used"] else 0
        return replace(epoch, shard_offset=int(saved["used"]), lanes=lanes), 0
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"This is not a state from state_dict(), or it is damaged ({error!r}).") from None


def is_mid_epoch(state: Mapping[str, Any]) -> bool:
    return bool(state["cursor"] or state.get("shard", {}).get("offset"))


def after_epoch(state: dict[str, Any]) -> dict[str, Any]:
    """The state for a loop that has left the epoch, whether or not the reader has seen its end."""
    if not is_mid_epoch(state):
        return state
    following = {**state, "epoch": state["epoch"] + 1, "cursor": 0}
    if shard := state.get("shard"):
        following["shard"] = {"count": shard["count"], "id": shard["id"], "offset": 0, "used": 0}
    return following


def _shard_steps(reader: ReaderBase) -> list[Any]:
    return [step for step in walk(reader) if step.traits.share and step.upstream]


def _ranks_share_a_place(reader: ReaderBase) -> bool:
    """Whether all ranks have the same cursor after the same number of batches."""
    return reader.row_count(Epoch()) is not None and not any(step.lossy for step in walk(reader))


def _further_shards(reader: ReaderBase) -> list[list[int]]:
    return [[step.num_shards, step.shard_id] for step in _shard_steps(reader)[1:]]


def _require_same_shards(reader: ReaderBase, saved: list[list[int]]) -> None:
    for (count, number), (count_now, number_now) in zip(saved, _further_shards(reader), strict=True):
        if count != count_now or (number != number_now and not _ranks_share_a_place(reader)):
            raise StateError(
                f"The state was saved mid-epoch by shard {number} of {count}, and this is shard {number_now} of "
                f"{count_now}. With several `shard` steps, the rest of an epoch cannot be dealt out anew. "
                "Give each rank the state that it saved, or use one from the end of an epoch."
            )


def _samples_used(reader: Any, shard: Any, epoch: Epoch, cursor: int) -> int | None:
    if cursor and shard.lossy:  # Samples are dropped before it, but from each rank's tickets.
        return None
    while cursor and reader is not shard:
        place = None if reader.lossy or not hasattr(reader, "source_place") else reader.source_place(epoch, cursor)
        if place is None or not place.exact:
            return None
        reader, cursor = reader.source, place.cursor
    return int(epoch.shard_offset + cursor * shard.num_shards)
