"""Every rule about which steps may follow which, and about a config's sections together. They read traits alone."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .engine import Epoch, Step, Traits, is_built_in, roles_of, walk
from .engine.chain import Facts
from .errors import ConfigError, log, require, warn_once
from .host.ranks import rank_and_world_size

FIX_THE_STEPS = "fix the number of steps: `repeat` before `batch`, and `take` after it."


def _first(reader: Step, test: Callable[[Any], object]) -> Any:
    return next(filter(test, walk(reader)), None)


# When a step is built


def require_free_names(step: Step) -> None:
    """A user's class shares its namespace with the contract."""
    if is_built_in(type(step)):
        return
    bases = [vars(base) for base in type(step).__mro__ if is_built_in(base)]
    unused = ("records", "parse", "detach") if step.indexed else ("read", "read_columns")
    methods = {name for base in bases for name, member in base.items() if inspect.isfunction(member)} - {*unused}
    taken = [name for name in sorted(methods) if not callable(getattr(step, name))]
    taken += [name for name, kind in (("traits", Traits), ("facts", Facts)) if type(getattr(step, name)) is not kind]
    if taken:
        raise ConfigError(
            f"{type(step).__name__}'s attribute '{taken[0]}' hides a member that feedline needs. Give it another name."
        )


def require_fixed_order(source: Step) -> None:
    """For `split`: both parts must see the same samples at the same places."""
    require(not source.batched, "split needs single samples. Put it before batch.")
    for step in walk(source):
        traits = step.traits
        require(
            not (traits.guards and traits.reads == "other_samples"),
            "on_error: replace before split would draw from both parts. Set it for the section that has split.",
        )
        require(
            step.upstream or (traits.order != "by_epoch" and not traits.share),
            "split needs the same samples in the same order in every epoch and on every rank. Remove "
            f"{'shard_by' if traits.share else 'shuffle_files'}, and put `shuffle` and `shard` after split.",
        )
        mixes = traits.order == "by_epoch" or traits.rows in ("repeats", "regroups") or traits.reads == "other_samples"
        # Reading ahead hides the index, and a stream has other parts than the same data in a section without it.
        require(
            not (mixes or traits.share or traits.reads_ahead),
            f"split cannot come after {step.step_name}: held-out samples would reach the other part. Put it first.",
        )
        dropping = [s for s in walk(step) if s.traits.rows == "drops"] if traits.rows == "cuts" else []
        require(
            not dropping or not all(s.traits.guards and s.indexed for s in dropping),
            f"on_error: skip before {step.step_name} would change what split holds out. Set on_error only for the "
            "section that has split, and not for its readers.",
        )


def require_partners_of_one_part(bypassed: Step) -> None:
    require(
        not bypassed.traits.holds_out,
        f"bypass reaches past {bypassed.step_name}, so partners would come from the held-out samples. Lower bypass, "
        f"or put {bypassed.step_name} first.",
    )


def require_one_order(source: Step) -> None:
    """For `balance`, which learns each sample's class once."""
    require(
        source.indexed and not source.batched and not source.endless,
        "balance needs single samples from an indexed source. Put it directly after such a file reader; "
        "for streams, use mix with one reader for each class.",
    )
    if step := _first(source, lambda step: step.traits.order == "by_epoch"):
        raise ConfigError(
            f"balance cannot come after {step.step_name}, whose order changes with each epoch. "
            "Put it first: it shuffles by itself."
            if step.upstream
            else "balance needs the samples in one fixed order. Turn shuffle_files off: balance shuffles by itself."
        )


def why_not_cacheable(source: Step) -> str | None:
    """Users' code may draw or not, so `cache` watches it as it runs."""
    for step in walk(source):
        traits = step.traits
        own_values = traits.reads == "sample" or traits.guards
        if traits.rows in ("batches", "regroups", "joins") or traits.stores or not (own_values and step.deferred):
            return (
                f"cache keeps one result for each source sample, so it cannot come after {step.step_name}. "
                "Put it before that step, or in each of its readers."
            )
        if traits.chance == "keys":
            return frozen_chance(step)
        if not step.upstream and traits.order == "by_epoch" and not step.indexed:
            return (
                "cache knows a stream's records by their places, which shuffle_files changes in each epoch. "
                "Unpack the files, or use the shuffle step instead."
            )
    return None


def frozen_chance(step: Step) -> str:
    return (
        f"cache cannot keep what {step.step_name} makes: that step draws random numbers, and every epoch would get "
        "the first one's draws again. Put cache before it."
    )


def require_pairs_kept(zipped: Step) -> None:
    require(
        not _first(zipped, lambda step: step.traits.guards and step.traits.reads == "other_samples"),
        "on_error: replace inside one of zip's readers would pair the wrong samples. Set it beside `readers`.",
    )


def require_one_numbering(readers: Sequence[Step]) -> None:
    """For readers that take turns: a class number must mean the same in each. One may list more classes."""
    listed: dict[str, tuple[str, ...]] = {}
    for name, role in (item for reader in readers for item in roles_of(reader).items()):
        other = listed.get(name, ())
        for number, (one, two) in enumerate(zip(other, role.classes, strict=False)):
            require(
                one == two,
                f"In '{name}', the number {number} is {one!r} in one of the readers and {two!r} in another. "
                "Give them the same `classes`.",
            )
        listed[name] = max(other, role.classes, key=len)


# When a pass begins


def check_pass(reader: Step) -> None:
    require_free_names(reader)
    for step in walk(reader):
        earlier = list(walk(step))[:-1] if _shuffles(step) and not step.indexed else []
        ahead = [b for a, b in pairwise(earlier) if b.traits.reads_ahead and a.indexed]
        if ahead and not any(map(_shuffles, earlier)):
            warn_once(
                ("lost index", step.facts.uid),
                f"{ahead[0].step_name} hands its samples on as a stream, so {step.step_name} mixes only "
                f"{getattr(step, 'buffer_size', 'some')} neighbours at a time. To shuffle all of the data, "
                f"put {step.step_name} first.",
            )


def _shuffles(step: Step) -> bool:
    return step.traits.order == "by_epoch" and len(step.upstream) == 1 and step.traits.rows == "one_each"


def seeds_in_caller(reader: Step) -> tuple[Step, str] | None:
    """For `prefetch`: a step that seeds the global generators in the calling process, and the remedy."""
    for step in walk(reader):
        traits = step.traits
        if traits.users_code and (traits.rows == "regroups" or not (step.upstream or step.indexed)):
            return step, "Remove prefetch, and read ahead with workers."  # Workers never take this over.
        if step.upstream and traits.chance == "globals" and not step.facts.workers:
            return (
                step,
                f"Let its function take `rng`,{' set random: false,' * (not step.batched)} or run it in workers.",
            )
    return None


def seed_decides_shares(reader: Step) -> bool:
    """Whether ranks with different seeds would get overlapping parts."""
    cuts = [step for step in walk(reader) if step.traits.share and step.traits.share[1] > 1]
    return any(_first(step, lambda earlier: earlier.traits.order == "by_epoch") for step in cuts if step.upstream)


# When a config's section is built


def check_ranks(reader: Step, training: bool) -> None:
    for step in walk(reader):
        count = step.traits.share[1] if step.traits.share and step.upstream else 1
        twins = [s for s in walk(step) if not s.upstream and s.traits.share and s.traits.share[1] == count > 1]
        for source in twins:
            log.warning(
                "%s's shard_by and the `shard` step both split the data %d ways, so some of it is never read. "
                "Remove one of them.",
                source.step_name,
                count,
            )
    if not training:
        return
    if not _first(reader, lambda s: s.traits.share or s.traits.lanes) and (ranks := rank_and_world_size()[1]) > 1:
        log.warning("All %d ranks will train on the same samples. Add a `shard` step after `shuffle`.", ranks)
    unequal = "the ranks may get unequal numbers of batches, and training would hang."
    if _first(reader, lambda s: not s.upstream and not s.traits.even) and not _first(reader, lambda s: s.endless):
        log.warning("With shard_by: files %s Use shard_by: rows, or %s", unequal, FIX_THE_STEPS)
    if not _is_dealt_out(reader) or reader.row_count(Epoch()) is not None:
        return
    if _first(reader, lambda step: step.lossy):
        log.warning("Samples are dropped, so %s Use on_error: replace, or %s", unequal, FIX_THE_STEPS)
    elif step := _first(reader, lambda step: step.traits.rows == "regroups" and _is_dealt_out(step)):
        log.warning(
            "The length of %s is unknown, so %s Put `shard` after it, or %s", step.step_name, unequal, FIX_THE_STEPS
        )


def _is_dealt_out(reader: Step) -> bool:
    return bool(_first(reader, lambda step: step.upstream and step.traits.share and step.traits.share[1] > 1))


class Outline(NamedTuple):
    """One file reader of a section with the steps after it, as the config tells before anything is read."""

    section: str
    #: Equal for file readers of the same data.
    source: Any
    steps: Sequence[tuple[Traits, Mapping[str, Any]]]


def check_sections(training: Sequence[Outline], others: Sequence[Outline]) -> None:
    for train, other in ((train, other) for train in training for other in others if train.source == other.source):
        ours, theirs = (
            [{name: options[name] for name in options if name not in t.unsaved} for t, options in steps if t.holds_out]
            for steps in (train.steps, other.steps)
        )
        # A further split of one part, as into validation and test, keeps it apart all the same.
        require(
            ours[:1] == theirs[:1] or not theirs,
            f"{train.section} and {other.section} read the same data, but their `split` steps differ, so held-out "
            "samples would be trained on. Give both the same split.",
        )
