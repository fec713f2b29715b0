"""Saves a position, and finds it again.

Format version 2:

    version, seed, epoch
    scheme   which mends apply to the run: see `engine/schemes.py`
    cursor   the position of the next row
    chain    per step: its name, the options that are not defaults (text as a hash), and its data's fingerprint
    shard    if there is one: count, id, offset (see `Epoch.shard_offset`) and `used`, the number of samples
             that all ranks have used up, or null where one rank cannot know it; `lanes`, if an epoch over blocks
             was resumed on another number of ranks: the number that began it
    further_shards   if there are several: the count and id of each but the first
    places   how far each step has come, for a run that goes on with other options: see `elastic.py`
    anchors  if it has done so: see `Epoch.anchors`
    ranks    from a trainer that stores only rank 0's state: every rank's
    unusable if the state must not be loaded: why

`extras.py` adds two optional keys.
"""

import json
from collections.abc import Mapping
from typing import Any

from ..base import ReaderBase
from ..engine import Epoch, walk
from ..errors import StateError
from ..host.ranks import group_ranks
from .description import effective_steps, steps_to_compare
from .elastic import changed_steps, rebased, samples_used, save_places
from .extras import restore_extras, save_extras
from .upgrade import VERSION, upgraded

_SEVERAL_SHARDS = (
    "With several `shard` steps, the rest of an epoch cannot be divided among other ranks. "
    "Give each rank the state that it saved, or use one from the end of an epoch."
)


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
        used = samples_used(reader, shard, epoch, cursor) if cursor else epoch.shard_offset
        state["shard"] = {"count": shard.num_shards, "id": shard.shard_id, "offset": epoch.shard_offset, "used": used}
        if epoch.lanes:
            state["shard"]["lanes"] = epoch.lanes
    if further := _further_shards(reader):
        state["further_shards"] = further
    if places := save_places(reader, epoch, cursor):
        state["places"] = places
    if epoch.anchors:
        state["anchors"] = epoch.anchors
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
        steps = steps_to_compare(state["chain"], reader)
        present = [options for options, step in zip(chain, effective_steps(reader), strict=True) if step in steps]
        changed = changed_steps(state, present, steps, seed)
        shard = next((step for step in _shard_steps(reader) if step in steps), None)
        if cursor and shard is None and not all(map(_numbers_rows_alike, _shard_steps(reader))):
            raise StateError("The state was saved mid-epoch without `shard`. Put that step before `pack` or `take`.")
        saved = state["shard"] if shard else {"offset": 0}
        anchors = tuple(
            (int(salt), since, tuple(map(int, numbers))) for salt, since, numbers in state.get("anchors", ())
        )
        offset, lanes = int(saved["offset"]), int(saved.get("lanes", 0))
        epoch = Epoch(seed, number, shard_offset=offset, lanes=lanes, scheme=state["scheme"], anchors=anchors)
        if not is_mid_epoch(state):
            epoch = epoch.numbered(number)
        if cursor and "further_shards" in state:
            _require_same_shards(reader, state["further_shards"])
        if shard is not None and _is_dealt_anew(reader, shard, state):
            if cursor and "further_shards" in state:
                raise StateError(_SEVERAL_SHARDS)
            changed[shard] = f"the shards were {saved['count']} and are {shard.num_shards}"
        going_on = rebased(reader, steps, state, epoch, changed) if changed else (epoch, cursor)
        restore_extras(reader, steps, epoch, state, going_on[0])
        return going_on
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"This is not a state from state_dict(), or it is damaged ({error!r}).") from None


def _is_dealt_anew(reader: ReaderBase, shard: Any, state: Mapping[str, Any]) -> bool:
    saved = state["shard"]
    in_step = saved["used"] is not None or _ranks_share_a_place(reader)
    if saved["count"] == shard.num_shards and (saved["id"] == shard.shard_id or in_step):
        return False
    if saved["used"] is None:
        raise StateError(
            f"The state was saved mid-epoch by shard {saved['id']} of {saved['count']}, and this is shard "
            f"{shard.shard_id} of {shard.num_shards}. In this chain the ranks have not read equally far, because "
            "samples are dropped, or are repeated, packed or reordered after `shard`. Give each rank the state that it "
            "saved, or use one from the end of an epoch. For a run that can change its ranks at any step, put `shard` "
            "after those steps, or convert text to token files."
        )
    return True


def _numbers_rows_alike(shard: Any) -> bool:
    """Whether a lone shard's cursor is its source's."""
    counting = (step.traits.rows in ("one_each", "drops", "repeats", "joins") for step in walk(shard))
    return shard.indexed or all(counting)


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
                f"{count_now}. {_SEVERAL_SHARDS}"
            )
