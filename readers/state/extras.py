"""What a state holds beside its cursor, for steps whose place the cursor alone does not settle.

marks        `rows` has each `Mark` that spares a step the count from the start, after that step's number in the chain.
             Those after a `shard` hold only for the rank and the shards named with them. So does a place in a pool
reads_ahead  the steps, by their numbers in the chain, whose order is changed by a `prefetch` or `multiprocess` before

Both are optional: a state without them continues as it did when they were not saved.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..base import ReaderBase
from ..engine import Epoch, Place, shares_of, walk
from ..engine.places import Mark, anchored, mark_key
from ..errors import ConfigError, StateError
from ..host.ranks import rank_and_world_size
from .description import effective_steps
from .elastic import samples_used


def save_extras(reader: ReaderBase, epoch: Epoch, cursor: int) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    steps = effective_steps(reader)
    marks = [[steps.index(step), *mark] for step, mark in _marks(reader, epoch, cursor)]
    if marks or (cursor and _pooling_a_shard(reader)):
        shares = shares_of(reader)
        extras["marks"] = {
            "rank": _rank(),
            "shards": [s[0] for s in shares],
            "of": [s[1] for s in shares],
            "rows": marks,
        }
        shards = [step for step in steps if step.traits.share]
        if len(shards) == 1 and shards[0].upstream and samples_used(reader, shards[0], epoch, cursor) is not None:
            extras["marks"]["in_step"] = True
    if cursor and any(map(_orders, walk(reader))):
        extras["reads_ahead"] = _changed_by_reading_ahead(steps)
    return extras


def restore_extras(
    reader: ReaderBase, steps: Sequence[Any], epoch: Epoch, state: Mapping[str, Any], going_on: Epoch
) -> None:
    """`steps` are those that the state knows, `epoch` is its own, and `going_on` the one that is read from now on."""
    present, cursor = _changed_by_reading_ahead(steps), state["cursor"]
    if cursor and (differing := set(state.get("reads_ahead", present)) ^ set(present)):
        raise StateError(
            f"The state was saved mid-epoch {'without' if min(differing) in present else 'with'} prefetch or "
            f"multiprocess before {steps[min(differing)].step_name}, which changes the order. Restore the old config, "
            "or use a state from the end of an epoch."
        )
    shares = [step.traits.share for step in steps if step.traits.share]
    saved = state.get("marks", {})
    same_shards = saved.get("shards") == [shard for shard, _ in shares]
    if cursor and saved and not same_shards and (pooling := _pooling_a_shard(reader)):
        raise StateError(
            f"The state was saved mid-epoch by another shard. {pooling.step_name} makes other rows of each shard, so "
            "the ranks have not read equally far. Give each rank the state that it saved, or use one from the end of "
            "an epoch."
        )
    counts = [count for _, count in shares]
    # Another rank's passes may be longer.
    same_rank = same_shards and saved.get("of", counts) == counts and saved["rank"] == _rank()
    same_rank = same_rank or (saved.get("in_step") and saved["of"] == counts)
    for step in steps:
        if step.facts.marks is not None:
            step.facts.marks.clear()
    for number, *numbers in saved.get("rows", ()):
        step, mark = steps[_counts([number])[0]], Mark(*_counts(numbers))
        renumbered = step.traits.rows == "cuts" and anchored(step, epoch) != anchored(step, going_on)
        if (same_rank or not _depends_on_rank(step, bool(shares))) and not renumbered:
            step.facts.marks.restore(mark)
    if same_rank and cursor:
        _restore_in_turn(reader, epoch, cursor, list(saved.get("places", ())))


def _counts(numbers: list[Any]) -> list[int]:
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError(f"mark {numbers!r}")
    return numbers


def _depends_on_rank(step: ReaderBase, has_shard: bool) -> bool:
    """Without a `shard`, a user's reader may pick its rank's share itself."""
    earlier = list(walk(step))[:-1]
    return any(s.traits.share or (s.traits.users_code and not s.upstream and not has_shard) for s in earlier)


def _marks(step: Any, epoch: Epoch, cursor: int) -> Iterator[tuple[ReaderBase, Mark]]:
    """Go down the chain as a resumed pass would."""
    places: dict[int, Place | None] = {}
    if hasattr(step, "source_places"):
        places = step.source_places(epoch, cursor)
    elif hasattr(step, "source_place") and not step.indexed:
        places = {0: step.source_place(epoch, cursor)}
    for number, place in places.items():
        if place is not None:
            if place.mark is not None and place.mark.cursor and place.mark.key:
                yield step, place.mark
            yield from _marks(step.upstream[number], place.epoch, place.cursor)


def _restore_in_turn(step: Any, epoch: Epoch, cursor: int, marks: list[list[int]]) -> None:
    """feedline 0.2 saved a mark for each `repeat` and each `take` that needs one, the last step's first."""
    while marks and cursor and hasattr(step, "source_place"):
        if step.traits.rows in ("repeats", "cuts") and step.facts.marks and not getattr(step, "packs", False):
            own, number, source_cursor = _counts(marks.pop(0))
            if own != cursor:
                raise ValueError(f"mark at {own}")
            step.facts.marks.restore(Mark(own, number, source_cursor, mark_key(epoch)))
        epoch, cursor, *_ = step.source_place(epoch, cursor) or (epoch, 0)
        step = step.source


def _rank() -> int | None:
    """A user's reader may pick its rank's share itself."""
    with suppress(ConfigError):
        return rank_and_world_size()[0]
    return None


def _pooling_a_shard(reader: ReaderBase) -> ReaderBase | None:
    pooling = (step for step in walk(reader) if step.traits.rows == "regroups" and step.source_place(Epoch(), 1))
    return next(filter(shares_of, pooling), None)


def _orders(step: ReaderBase) -> bool:
    return (
        bool(step.upstream)
        and step.traits.rows != "batches"
        and (step.traits.order != "kept" or step.traits.rows == "repeats")
    )


def _changed_by_reading_ahead(steps: Sequence[ReaderBase]) -> list[int]:
    """Reading ahead hands on a stream of finished rows: they have no index, and those dropped are not counted."""
    changed = []
    for number, step in enumerate(steps):
        if _orders(step):
            hidden = [s.upstream[0] for s in walk(step) if s.traits.reads_ahead]
            uses_index = step.traits.order == "by_epoch" or step.traits.rows == "repeats"
            if any(source.lossy or (uses_index and source.indexed) for source in hidden):
                changed.append(number)
    return changed
