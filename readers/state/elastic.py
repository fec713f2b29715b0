"""Goes on with a saved run under other ranks or options, so that no sample is lost or repeated.

A state holds `places`: from the last step down to the first that has no one place in its source, each step's cursor,
whether that place is exact, whether it outlasts the epoch, and its `progress`. A step may define:

    elastic         the options that may differ from the saved ones
    carries_over    whether an epoch goes on in its sources where the last one ended
    progress(epoch, cursor)                            numbers that `resumed` will need
    resumed(epoch, cursor, progress, source_cursor)    its new cursor, and an anchor for its arithmetic
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..base import ReaderBase
from ..engine import Epoch, Place, walk
from ..engine.places import with_anchor
from ..errors import StateError
from .description import differences

_TOKEN_FILES = "For a run that can change at any step, convert text to token files"


class _Stand(NamedTuple):
    cursor: int
    exact: bool
    lasting: bool
    progress: list[int]


def _spine(step: Any, epoch: Epoch, cursor: int) -> Iterator[tuple[Any, Epoch, int, Place | None]]:
    while True:
        place = step.source_place(epoch, cursor) if hasattr(step, "source_place") else None
        if not step.traits.neutral:
            yield step, epoch, cursor, place
        if place is None:
            return
        step, epoch, cursor = step.source, place.epoch, place.cursor


def _built_in(step: Any, name: str, default: Any = None) -> Any:
    """A user's class may have such a name for its own ends."""
    return next((getattr(step, name) for base in type(step).__mro__ if _defines(base, name)), default)


def _defines(base: type, name: str) -> bool:
    return name in vars(base) and base.__module__.startswith("feedline.")


def save_places(reader: ReaderBase, epoch: Epoch, cursor: int) -> list[Any]:
    places, needed = [], 0
    for step, own_epoch, own_cursor, place in _spine(reader, epoch, cursor):
        progress = _built_in(step, "progress", lambda *_: [])(own_epoch, own_cursor)
        lasting = (place.epoch if place else own_epoch).continued or _carries_draws(step)
        places.append(_Stand(int(own_cursor), bool(place and place.exact), lasting, progress))
        needed = len(places) + 1 if _built_in(step, "resumed") else needed
    return places[:needed] if cursor or epoch.shard_offset or any(place.lasting for place in places) else []


def _carries_draws(step: Any) -> bool:
    """Whether it is a mix."""
    return hasattr(step, "source_places") and bool(_built_in(step, "carries_over"))


def samples_used(reader: ReaderBase, shard: Any, epoch: Epoch, cursor: int) -> int | None:
    """How many samples all ranks together have used up, if one rank can know that. They then share their marks."""
    for step, own_epoch, own_cursor, place in _spine(reader, epoch, cursor):
        if step.lossy or step.traits.rows == "repeats":  # Samples are dropped from each rank's own tickets.
            break
        if step is shard:
            return int(shard.progress(own_epoch, own_cursor)[0])
        if place is None or not place.exact:
            break
    return None


def changed_steps(
    state: Mapping[str, Any], present: Sequence[Mapping[str, Any]], steps: Sequence[ReaderBase], seed: int
) -> dict[Any, str]:
    """The steps whose elastic options differ, each with a clause that says how. Any other difference is refused."""
    was, now = (" > ".join(step["step"] for step in chain) for chain in (state["chain"], present))
    refused, changed = [f"the chain was {was} and is {now}"] * (was != now), {}
    between_epochs = state["epoch"] and not _is_mid_epoch(state)
    for old, new, step in zip(state["chain"], present, steps, strict=True) if was == now else ():
        for name, clause in differences(old, new, step).items():
            if name in _built_in(step, "elastic", ()):
                changed[step] = clause
            elif name == "content" or not (between_epochs and _is_free(step, steps)):
                refused.append(clause)
    if state["seed"] != seed:
        refused.append(f"the seed was {state['seed']} and is {seed}")
    if refused:
        raise StateError(
            f"The state was saved by another reader: {'; '.join(refused)}. "
            "Restore the old config and data, or start anew without the state."
        )
    return changed


def _is_mid_epoch(state: Mapping[str, Any]) -> bool:
    return bool(state["cursor"] or state.get("shard", {}).get("offset"))


def _is_free(step: ReaderBase, steps: Sequence[ReaderBase]) -> bool:
    """Whether the next epoch has the same samples whatever the step's options are, as with a larger `resize`."""
    traits = step.traits
    if len(step.upstream) != 1 or traits.order != "kept" or traits.holds_out:
        return False
    counted = any(_built_in(later, "carries_over") and step in walk(later) for later in steps)
    return traits.rows == "one_each" or (traits.rows in ("batches", "regroups") and not counted)


def rebased(
    reader: Any, steps: Sequence[Any], state: Mapping[str, Any], epoch: Epoch, changed: Mapping[Any, str]
) -> tuple[Epoch, int]:
    """The epoch and the cursor with which the changed steps go on where they were."""
    mid_epoch = _is_mid_epoch(state)
    if not mid_epoch and not epoch.number:
        return epoch, 0
    spine, step = [], reader
    while step is not None:
        spine += [step] * (step in steps)
        step = step.upstream[0] if hasattr(step, "source_place") else None
    stands = [_Stand(*stand) for stand in state.get("places", ())]
    placed = dict(zip(spine, stands, strict=False))
    if not mid_epoch:  # Only what carries over has a place.
        carriers = [step for step, stand in placed.items() if stand.lasting and _is_counted(step, stand)]
        changed = {step: why for step, why in changed.items() if any(_is_under(step, c) for c in carriers)}
    elif not stands and (shard := next(iter(changed))).traits.share and len(changed) == 1:  # From feedline 0.2.
        saved = state["shard"]
        lanes = int(saved.get("lanes", saved["count"])) if shard.deals_blocks and saved["used"] else 0
        return replace(epoch, shard_offset=int(saved["used"]), lanes=lanes), 0
    try:
        for step in changed:
            _require_one_place(step, spine, placed, state, mid_epoch)
        return _moved(placed, changed, epoch, mid_epoch) if changed else (epoch, 0)
    except StateError as error:
        raise StateError(f"The run cannot go on, since {'; '.join(changed.values())}: {error}") from None


def _is_counted(step: Any, stand: _Stand) -> bool:
    return bool(stand.progress and _built_in(step, "carries_over"))


def _is_under(step: Any, carrier: Any) -> bool:
    """Over an index, a mix goes on with any share of its readers, as a new shuffle would."""
    return step is carrier or (step in walk(carrier) and not (_carries_draws(carrier) and carrier.indexed))


def _require_one_place(
    step: Any, spine: list[Any], placed: Mapping[Any, _Stand], state: Mapping[str, Any], mid_epoch: bool
) -> None:
    ways = f"Restore the old setting{', or change it at the end of an epoch' * mid_epoch}. {_TOKEN_FILES}"
    if not placed:
        raise StateError(f"an earlier release saved the state. {ways}.")
    mixes = _carries_draws(step)
    for later in spine[: spine.index(step)] if step in spine else spine:
        stand = placed.get(later)
        if not mid_epoch and stand and not stand.lasting:
            continue
        # A stream's `take` gets other positions, which the marks of a step after it would still count on.
        between = spine[spine.index(later) + 1 : spine.index(step) + 1] if step in spine and not mixes else ()
        if later.facts.marks and not later.indexed and any(s.traits.rows == "cuts" and not s.indexed for s in between):
            stand = None
        if stand is None or not stand.exact or (later.traits.rows == "repeats" and not mixes):
            raise StateError(
                f"{later.step_name} comes after {step.step_name}, and cannot tell how far it has read. {ways}."
            )
        if mixes and later.traits.share and later.traits.share[1] > 1 and any(s.lossy for s in walk(spine[0])):
            raise StateError(
                f"samples are dropped, so the ranks have not read equally far. Use on_error: replace. {ways}."
            )
    if step not in placed or not (mixes or step.traits.share or placed[step].exact or not mid_epoch):
        raise StateError(f"{step.step_name} cannot tell how far it has read. {ways}.")


def _moved(
    placed: Mapping[Any, _Stand], changed: Mapping[Any, str], epoch: Epoch, mid_epoch: bool
) -> tuple[Epoch, int]:
    """From the first changed step on, each takes its cursor from the one before."""
    cursor, moved = 0, False
    for step, stand in reversed(list(placed.items())):
        own = stand.cursor if mid_epoch or (stand.lasting and not _is_counted(step, stand)) else 0
        keeps_offset = epoch.shard_offset and stand.lasting and step.traits.rows == "cuts"
        if not mid_epoch and not stand.lasting:
            cursor, moved = 0, False
        elif (step in changed or moved or keeps_offset) and (resumed := _built_in(step, "resumed")):
            epoch, cursor, anchor = resumed(epoch, own, stand.progress, cursor)
            if anchor:
                epoch = with_anchor(step, epoch, anchor, epoch.number + mid_epoch if stand.lasting else None)
            moved = cursor != own or bool(step.traits.share) or not (anchor or _carries_draws(step))
        elif not moved:
            cursor = stand.cursor
    return epoch, cursor if mid_epoch else 0
