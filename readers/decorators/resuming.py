"""What a state holds beside its cursor, for steps whose place the cursor alone does not settle.

marks        for each `repeat` or `take` that would otherwise count from the start: a `Mark`, the last step's first.
             They hold only for the rank and the shards that are named with them. So does a place in a pool
reads_ahead  the steps, by their numbers in the chain, whose order is changed by a `prefetch` or `multiprocess` before

Both are optional: a state without them continues as it did when they were not saved.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..base import DecoratedReader, ReaderBase, Reorder
from ..engine.randomness import Epoch
from ..errors import ConfigError, StateError
from ..host.ranks import rank_and_world_size
from .combine import Combiner
from .marks import Mark
from .mix import Mix
from .pooled import PooledDecorator
from .repeat import Repeat
from .shard import splitting_steps
from .shuffle import Shuffle
from .take import Skip, Take

_ORDERING = (Reorder, Repeat, Combiner)


def save_extras(reader: ReaderBase, epoch: Epoch, cursor: int) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    marks = _follow_marks(reader, epoch, cursor, lambda: None)
    if marks or (cursor and _pooling_a_shard(reader)):
        extras["marks"] = {"rank": _rank(), "shards": _shards(reader), "places": marks}
    if cursor and any(isinstance(step, _ORDERING) for step in reader.walk()):
        extras["reads_ahead"] = _changed_by_reading_ahead(reader)
    return extras


def restore_extras(reader: ReaderBase, epoch: Epoch, cursor: int, state: Mapping[str, Any]) -> None:
    present = _changed_by_reading_ahead(reader)
    if differing := set(state.get("reads_ahead", present)) ^ set(present):
        step = _effective_steps(reader)[min(differing)]
        raise StateError(
            f"The state was saved mid-epoch {'without' if min(differing) in present else 'with'} prefetch or "
            f"multiprocess before {step.step_name}, which changes the order. Restore the old config, or use a state "
            "from the end of an epoch."
        )
    if "marks" not in state:
        return
    same_shards = state["marks"]["shards"] == _shards(reader)
    if not same_shards and (pooling := _pooling_a_shard(reader)):
        raise StateError(
            f"The state was saved mid-epoch by another shard. {pooling.step_name} makes other rows of each shard, so "
            "each rank has a place of its own. Give each rank the state that it saved, or use one from the end of an "
            "epoch."
        )
    if same_shards and state["marks"]["rank"] == _rank():  # Another rank's passes may be longer.
        saved = iter(state["marks"]["places"])
        _follow_marks(reader, epoch, cursor, lambda: next(saved, None))


def _shards(reader: ReaderBase) -> list[int]:
    return [int(step.shard_id) for step in splitting_steps(reader)]


def _rank() -> int | None:
    """A user's reader may pick its rank's share itself."""
    with suppress(ConfigError):
        return rank_and_world_size()[0]
    return None


def _pooling_a_shard(reader: ReaderBase) -> ReaderBase | None:
    return next((step for step in reader.walk() if isinstance(step, PooledDecorator) and splitting_steps(step)), None)


def _follow_marks(reader: ReaderBase, epoch: Epoch, cursor: int, saved: Callable[[], Any]) -> list[Mark]:
    """Go down the chain as a resumed pass would, and give each step that keeps marks the next of the saved ones."""
    marks = []
    while cursor and not reader.indexed and isinstance(reader, DecoratedReader):
        if isinstance(reader, Take) and reader.packs:
            cursor = reader.mark_at(epoch, cursor).source_cursor
        elif isinstance(reader, (Repeat, Take)):
            if (numbers := saved()) is not None:
                if not all(type(number) is int and number >= 0 for number in numbers) or [*numbers[:1]] != [cursor]:
                    raise ValueError(f"mark {numbers!r}")
                reader.marks.restore(epoch, Mark(*numbers))
            if (mark := reader.marks.find(epoch, cursor)) is None:
                break
            marks.append(mark)
            cursor = mark.source_cursor
            epoch = epoch.branch(mark.number) if isinstance(reader, Repeat) else epoch
        elif hasattr(reader, "_step_pool_start"):
            cursor = reader._step_pool_start(cursor)
        elif not isinstance(reader, Skip):
            cursor = reader.source_cursor(cursor) or 0
        reader = reader.source
    return marks


def _effective_steps(reader: ReaderBase) -> list[ReaderBase]:
    return [step for step in reader.walk() if "*" not in step.neutral_options]


def _changed_by_reading_ahead(reader: ReaderBase) -> list[int]:
    """Reading ahead hands on a stream of finished rows: they have no index, and those dropped are not counted."""
    changed = []
    for number, step in enumerate(_effective_steps(reader)):
        if isinstance(step, _ORDERING):
            hidden = [s.upstream[0] for s in step.walk() if getattr(s, "_step_reads_ahead", False)]
            uses_index = isinstance(step, (Shuffle, Mix, Repeat))
            if any(source.lossy or (uses_index and source.indexed) for source in hidden):
                changed.append(number)
    return changed
