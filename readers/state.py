"""The saved state of a reader: a cursor, and enough about the chain to refuse the wrong one.

Format version 1:

    version, seed, epoch
    cursor   the position of the next row
    chain    per step: its class, the options that differ from their defaults, and its data's fingerprint
    shard    if there is one: count, id, offset (see `Epoch.shard_offset`) and `used`, the number of samples
             that all ranks have used up, or null where one rank cannot know it; `lanes`, if an epoch over blocks
             was resumed on another number of ranks: the number that began it
    further_shards   if there are several: the count and id of each but the first
    ranks    from a trainer that stores only rank 0's state: every rank's
    unusable if the state must not be loaded: why

`decorators/resuming.py` adds two optional keys.
"""

import hashlib
import inspect
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .base import DecoratedReader, ReaderBase
from .decorators.resuming import restore_extras, save_extras
from .decorators.shard import Shard
from .engine.randomness import Epoch
from .errors import StateError
from .file_reader import FileReader
from .host.ranks import group_ranks

VERSION = 1
#: Stands for an option that names a file or folder. Data may move, so it matches anything.
_SOMEWHERE = "<path>"
_LONGEST_OPTION = 80


def save(reader: ReaderBase, chain: list[dict[str, Any]], epoch: Epoch, cursor: int) -> dict[str, Any]:
    state: dict[str, Any] = {
        "version": VERSION,
        "seed": epoch.seed,
        "epoch": epoch.number,
        "cursor": cursor,
        "chain": chain,
    }
    if shard := _shard_of(reader):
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
        if state["version"] != VERSION:
            raise StateError(f"The state has format version {state['version']!r}. Upgrade feedline to read it.")
        rank, world_size = group_ranks() or (0, 1)
        if len(state.get("ranks", ())) == world_size:
            state = state["ranks"][rank]
        if "unusable" in state:
            raise StateError(f"The state cannot be loaded: {state['unusable']}")
        number, cursor = state["epoch"], state["cursor"]
        if not all(type(value) is int and value >= 0 for value in (number, cursor)):
            raise ValueError(f"epoch {number!r}, cursor {cursor!r}")
        differences = _differences(state["chain"], chain, reader)
        if state["seed"] != seed:
            differences.append(f"the seed was {state['seed']} and is {seed}")
        if differences:
            raise StateError(
                f"The state was saved by another reader: {'; '.join(differences)}. "
                "Restore the old config and data, or start anew without the state."
            )
        if cursor and "further_shards" in state:
            _require_same_shards(reader, state["further_shards"])
        shard = _shard_of(reader)
        saved = state["shard"] if shard else {"offset": 0}
        epoch = Epoch(seed, number, shard_offset=int(saved["offset"]), lanes=int(saved.get("lanes", 0)))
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
        return Epoch(seed, number, shard_offset=int(saved["used"]), lanes=lanes), 0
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


def _shard_of(reader: ReaderBase) -> Shard | None:
    return next((step for step in reader.walk() if isinstance(step, Shard)), None)


def _ranks_share_a_place(reader: ReaderBase) -> bool:
    """Whether all ranks have the same cursor after the same number of batches."""
    return reader.row_count(Epoch()) is not None and not any(step.lossy for step in reader.walk())


def _further_shards(reader: ReaderBase) -> list[list[int]]:
    return [[step.num_shards, step.shard_id] for step in reader.walk() if isinstance(step, Shard)][1:]


def _require_same_shards(reader: ReaderBase, saved: list[list[int]]) -> None:
    for (count, number), (count_now, number_now) in zip(saved, _further_shards(reader), strict=True):
        if count != count_now or (number != number_now and not _ranks_share_a_place(reader)):
            raise StateError(
                f"The state was saved mid-epoch by shard {number} of {count}, and this is shard {number_now} of "
                f"{count_now}. With several `shard` steps, the rest of an epoch cannot be dealt out anew. "
                "Give each rank the state that it saved, or use one from the end of an epoch."
            )


def _samples_used(reader: ReaderBase, shard: Shard, epoch: Epoch, cursor: int) -> int | None:
    if cursor and shard.lossy:  # Samples are dropped before it, but from each rank's tickets.
        return None
    while cursor and reader is not shard:
        inner = None if reader.lossy else reader.source_cursor(cursor)
        if inner is None or not isinstance(reader, DecoratedReader):
            return None
        reader, cursor = reader.source, inner
    return epoch.shard_offset + cursor * shard.num_shards


def describe_chain(reader: ReaderBase) -> list[dict[str, Any]]:
    chain = []
    for step in _effective_steps(reader):
        options = _options(step)
        if isinstance(step, FileReader) and step.indexed:
            options["number of samples"] = step.ticket_count(Epoch())
        if (fingerprint := step.fingerprint()) is not None:
            options["content"] = fingerprint
        chain.append({"step": type(step).__name__, **options})
    return list(json.loads(json.dumps(chain)))


def _effective_steps(reader: ReaderBase) -> list[ReaderBase]:
    return [step for step in reader.walk() if "*" not in step.neutral_options]


def _options(step: ReaderBase, find_paths: bool | None = None) -> dict[str, Any]:
    """The arguments that a step was built with.

    Only the disk can tell whether a user's own option names a file. A built-in step says which of its options may.
    """
    signature = inspect.signature(type(step).__init__)
    built_in = getattr(type(step).__init__, "__module__", "").startswith("feedline.")
    args, kwargs = step._step_arguments
    options = {}
    for name, value in list(signature.bind_partial(step, *args, **kwargs).arguments.items())[1:]:
        if name in ("source", "readers", *step.neutral_options):
            continue
        parameter = signature.parameters[name]
        paths = (not built_in or name in step._step_path_options) if find_paths is None else find_paths
        plain = _plain(value, paths)
        if plain == _plain(parameter.default, paths):  # So a later release can add options.
            continue
        text = json.dumps(plain, sort_keys=True)
        if paths and _names_files(value) and "Literal" not in str(parameter.annotation):
            options[name] = _SOMEWHERE
        elif len(text) > _LONGEST_OPTION:
            options[name] = f"#{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        else:
            options[name] = plain
    return options


def _names_files(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_names_files, value[:1]))
    return isinstance(value, os.PathLike) or (isinstance(value, str) and ("://" in value or os.path.exists(value)))


def _plain(value: Any, paths: bool) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return _plain(value.tolist(), paths) if value.size <= 1024 else f"array{value.shape}"
    if isinstance(value, float) and not math.isfinite(value):  # JSON has none, and NaN differs from itself.
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):  # The options of a user's function, or **kwargs.
        return {
            str(key): _SOMEWHERE if paths and _names_files(item) else _plain(item, paths) for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_plain(item, paths) for item in value]
    return str(getattr(value, "__name__", type(value).__name__))


def _differences(saved: list[dict[str, Any]], present: list[dict[str, Any]], reader: ReaderBase) -> list[str]:
    was, now = (" > ".join(step["step"] for step in chain) for chain in (saved, present))
    if was != now:
        return [f"the chain was {was} and is {now}"]
    return [
        f"{old['step']}'s {name} was {_shown(old, name)} and is {_shown(new, name)}"
        for old, new, step in zip(saved, present, _effective_steps(reader), strict=True)
        for name in {**old, **new}
        if not _matches(old.get(name, ...), new.get(name, ...)) and not _hash_matches(old.get(name), step, name)
    ]


def _matches(old: Any, new: Any) -> bool:
    if _SOMEWHERE in (old, new):
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_matches(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_matches, old, new))
    return bool(old == new)


def _hash_matches(old: Any, step: ReaderBase, name: str) -> bool:
    """A long option is saved as a hash, which does not show whether a part of it was taken for a path."""
    hashed = isinstance(old, str) and old.startswith("#")
    return hashed and any(_options(step, find_paths).get(name) == old for find_paths in (True, False))


def _shown(options: dict[str, Any], name: str) -> str:
    return repr(options[name]) if name in options else "the default"
