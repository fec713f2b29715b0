"""The saved state of a reader: a cursor, and enough about the chain to refuse the wrong one.

Format version 1:

    version, seed, epoch
    cursor   the position of the next row
    chain    per step: its class, the options that differ from their defaults, and its data's fingerprint
    shard    if there is one: count, id, offset (see `Epoch.shard_offset`) and `used`, the number of samples
             that all ranks have used up, or null where one rank cannot know it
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
from .decorators.shard import Shard
from .errors import StateError
from .file_reader import FileReader
from .randomness import Epoch

VERSION = 1
#: Stands for an option that names a file or folder. Data may move, so it matches anything.
_SOMEWHERE = "<path>"
_LONGEST_OPTION = 80


def save(reader: ReaderBase, chain: list[dict[str, Any]], epoch: Epoch, cursor: int) -> dict[str, Any]:
    state = {"version": VERSION, "seed": epoch.seed, "epoch": epoch.number, "cursor": cursor, "chain": chain}
    if shard := _shard_of(reader):
        used = _samples_used(reader, shard, epoch, cursor)
        state["shard"] = {"count": shard.num_shards, "id": shard.shard_id, "offset": epoch.shard_offset, "used": used}
    return dict(json.loads(json.dumps(state)))


def restore(reader: ReaderBase, chain: list[dict[str, Any]], seed: int, state: Mapping[str, Any]) -> tuple[Epoch, int]:
    """The epoch and cursor at which this reader continues a saved one."""
    try:
        if state["version"] != VERSION:
            raise StateError(f"The state has format version {state['version']!r}. Upgrade feedline to read it.")
        number, cursor = state["epoch"], state["cursor"]
        if not all(type(value) is int and value >= 0 for value in (number, cursor)):
            raise ValueError(f"epoch {number!r}, cursor {cursor!r}")
        differences = _differences(state["chain"], chain)
        if state["seed"] != seed:
            differences.append(f"the seed was {state['seed']} and is {seed}")
        if differences:
            raise StateError(
                f"The state was saved by another reader: {'; '.join(differences)}. "
                "Restore the old config and data, or start anew without the state."
            )
        shard = _shard_of(reader)
        if shard is None:
            return Epoch(seed, number), cursor
        saved = state["shard"]
        in_step = saved["used"] is not None or (
            reader.row_count(Epoch()) is not None and not any(step.lossy for step in reader.walk())
        )
        if saved["count"] == shard.num_shards and (saved["id"] == shard.shard_id or in_step):
            return Epoch(seed, number, shard_offset=int(saved["offset"])), cursor
        if saved["used"] is None:
            raise StateError(
                f"The state was saved mid-epoch by shard {saved['id']} of {saved['count']}, and this is shard "
                f"{shard.shard_id} of {shard.num_shards}. In this chain each rank has a place of its own, because "
                "samples are dropped, or are repeated or reordered after `shard`. Give each rank the state that it "
                "saved, or use one from the end of an epoch."
            )
        return Epoch(seed, number, shard_offset=int(saved["used"])), 0
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StateError(f"This is not a state from state_dict(), or it is damaged ({error!r}).") from None


def _shard_of(reader: ReaderBase) -> Shard | None:
    return next((step for step in reader.walk() if isinstance(step, Shard)), None)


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
    for step in reader.walk():
        options = _options(step)
        if options is None:
            continue
        if isinstance(step, FileReader) and step.indexed:
            options["number of samples"] = step.ticket_count(Epoch())
        if (fingerprint := step.fingerprint()) is not None:
            options["content"] = fingerprint
        chain.append({"step": type(step).__name__, **options})
    return list(json.loads(json.dumps(chain)))


def _options(step: ReaderBase) -> dict[str, Any] | None:
    """The arguments that a step was built with. None: the step has no effect on the stream."""
    if "*" in step.neutral_options:
        return None
    signature = inspect.signature(type(step).__init__)
    args, kwargs = step.arguments
    options = {}
    for name, value in list(signature.bind_partial(step, *args, **kwargs).arguments.items())[1:]:
        if name in ("source", "readers", *step.neutral_options):
            continue
        plain = _plain(value)
        if plain != _plain(signature.parameters[name].default):  # So a later release can add options.
            text = json.dumps(plain, sort_keys=True)
            short = len(text) <= _LONGEST_OPTION
            options[name] = plain if short else f"#{hashlib.sha256(text.encode()).hexdigest()[:16]}"
            if _names_files(value) and "Literal" not in str(signature.parameters[name].annotation):
                options[name] = _SOMEWHERE
    return options


def _names_files(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_names_files, value[:1]))
    return isinstance(value, os.PathLike) or (isinstance(value, str) and ("://" in value or os.path.exists(value)))


def _plain(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return _plain(value.tolist()) if value.size <= 1024 else f"array{value.shape}"
    if isinstance(value, float) and not math.isfinite(value):  # JSON has none, and NaN differs from itself.
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):  # The options of a user's function, or **kwargs.
        return {str(key): _SOMEWHERE if _names_files(item) else _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return str(getattr(value, "__name__", type(value).__name__))


def _differences(saved: list[dict[str, Any]], present: list[dict[str, Any]]) -> list[str]:
    was, now = (" > ".join(step["step"] for step in chain) for chain in (saved, present))
    if was != now:
        return [f"the chain was {was} and is {now}"]
    return [
        f"{old['step']}'s {name} was {_shown(old, name)} and is {_shown(new, name)}"
        for old, new in zip(saved, present, strict=True)
        for name in {**old, **new}
        if old.get(name, ...) != new.get(name, ...) and _SOMEWHERE not in (old.get(name), new.get(name))
    ]


def _shown(options: dict[str, Any], name: str) -> str:
    return repr(options[name]) if name in options else "the default"
