"""What a state holds beside its cursor, for steps whose place the cursor alone does not settle.

marks        for each `repeat` or `take` that would otherwise count from the start: a `Mark`, the last step's first.
             They hold only for the rank and the shards that are named with them. So does a place in a pool
reads_ahead  the steps, by their numbers in the chain, whose order is changed by a `prefetch` or `multiprocess` before

Both are optional: a state without them continues as it did when they were not saved.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..base import DecoratedReader, ReaderBase
from ..engine import Epoch, shares_of, walk
from ..engine.places import Mark
from ..errors import ConfigError, StateError
from ..host.ranks import rank_and_world_size
from .description import effective_steps


def save_extras(reader: ReaderBase, epoch: Epoch, cursor: int) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    marks = _follow_marks(reader, epoch, cursor, lambda: None)
    if marks or (cursor and _pooling_a_shard(reader)):
        extras["marks"] = {"rank": _rank(), "shards": [shard for shard, _ in shares_of(reader)], "places": marks}
    if cursor and any(map(_orders, walk(reader))):
        extras["reads_ahead"] = _changed_by_reading_ahead(reader)
    return extras


def restore_extras(reader: ReaderBase, epoch: Epoch, cursor: int, state: Mapping[str, Any]) -> None:
    present = _changed_by_reading_ahead(reader)
    if differing := set(state.get("reads_ahead", present)) ^ set(present):
        step = effective_steps(reader)[min(differing)]
        raise StateError(
            f"The state was saved mid-epoch {'without' if min(differing) in present else 'with'} prefetch or "
            f"multiprocess before {step.step_name}, which changes the order. Restore the old config, or use a state "
            "from the end of an epoch."
        )
    if "marks" not in state:
        return
    same_shards = state["marks"]["shards"] == [shard for shard, _ in shares_of(reader)]
    if not same_shards and (pooling := _pooling_a_shard(reader)):
        raise StateError(
            f"The state was saved mid-epoch by another shard. {pooling.step_name} makes other rows of each shard, so "
            "each rank has a place of its own. Give each rank the state that it saved, or use one from the end of an "
            "epoch."
        )
    if same_shards and state["marks"]["rank"] == _rank():  # Another rank's passes may be longer.
        saved = iter(state["marks"]["places"])
        _follow_marks(reader, epoch, cursor, lambda: next(saved, None))


def _rank() -> int | None:
    """A user's reader may pick its rank's share itself."""
    with suppress(ConfigError):
        return rank_and_world_size()[0]
    return None


def _pooling_a_shard(reader: ReaderBase) -> ReaderBase | None:
    pooling = (step for step in walk(reader) if step.traits.rows == "regroups" and step.source_place(Epoch(), 1))
    return next(filter(shares_of, pooling), None)


def _follow_marks(reader: ReaderBase, epoch: Epoch, cursor: int, saved: Callable[[], Any]) -> list[Mark]:
    """Go down the chain as a resumed pass would, and give each step that keeps marks the next of the saved ones."""
    marks: list[Mark] = []
    while cursor and not reader.indexed and isinstance(reader, DecoratedReader):
        if (kept := reader.facts.marks) is not None:
            if (numbers := saved()) is not None:
                if not all(type(number) is int and number >= 0 for number in numbers) or [*numbers[:1]] != [cursor]:
                    raise ValueError(f"mark {numbers!r}")
                kept.restore(epoch, Mark(*numbers))
            marks += filter(None, [kept.find(epoch, cursor)])
        epoch, cursor, _ = reader.source_place(epoch, cursor) or (epoch, 0, False)
        reader = reader.source
    return marks


def _orders(step: ReaderBase) -> bool:
    return (
        bool(step.upstream)
        and step.traits.rows != "batches"
        and (step.traits.order != "kept" or step.traits.rows == "repeats")
    )


def _changed_by_reading_ahead(reader: ReaderBase) -> list[int]:
    """Reading ahead hands on a stream of finished rows: they have no index, and those dropped are not counted."""
    changed = []
    for number, step in enumerate(effective_steps(reader)):
        if _orders(step):
            hidden = [s.upstream[0] for s in walk(step) if s.traits.reads_ahead]
            uses_index = step.traits.order == "by_epoch" or step.traits.rows == "repeats"
            if any(source.lossy or (uses_index and source.indexed) for source in hidden):
                changed.append(number)
    return changed
