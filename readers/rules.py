"""Every rule about which steps may follow which, and about a config's sections together. They read traits alone."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .engine import Epoch, Step, Traits, is_built_in, roles_of, walk
from .engine.chain import Facts, given_options
from .engine.schemes import WHOLE_SHUFFLES
from .errors import ConfigError, require, warn_once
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


def require_pairs_kept(zipped: Step, paired: bool = True) -> None:
    if paired and len(zipped.upstream) > 1 and (step := _first(zipped, lambda step: step.traits.order == "by_epoch")):
        raise ConfigError(
            f"{step.step_name} shuffles one of zip's readers on its own, so the wrong samples would be paired. Shuffle "
            "after zip. If the samples do not belong together, set paired: false."
        )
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


def check_pass(reader: Step, epoch: Epoch) -> None:
    require_free_names(reader)
    _require_one_deal(reader)
    for step in walk(reader) if epoch.scheme >= WHOLE_SHUFFLES else ():
        earlier = list(walk(step))[:-1] if _shuffles(step) and not step.indexed else []
        ahead = [other for other in earlier if other.traits.reads_ahead and other.upstream[0].indexed]
        if ahead and not any(other.traits.order == "by_epoch" for other in earlier):
            raise ConfigError(
                f"{ahead[0].step_name} hands its samples on as a stream, so {step.step_name} would mix only "
                f"neighbours. Put {step.step_name} before {ahead[0].step_name}."
            )


def _require_one_deal(reader: Step) -> None:
    """Steps that were given their `shard_id` may divide each other's parts. Those that ask the launcher may not."""
    for step in filter(_follows_launcher, walk(reader)):
        if (first := _first(step, _follows_launcher)) is not step:
            name = "`shard`" if first.upstream else f"{first.step_name}'s shard_by"
            raise ConfigError(
                f"{name} and a later `shard` both give each rank its part, so some of the data would never be read. "
                "Remove one of them."
            )


def _follows_launcher(step: Step) -> bool:
    return bool(step.traits.share and step.traits.share[1] > 1 and given_options(step).get("shard_id") is None)


def _shuffles(step: Step) -> bool:
    return step.traits.order == "by_epoch" and len(step.upstream) == 1 and step.traits.rows == "one_each"


def require_own_generators(source: Step) -> None:
    """For `prefetch`: seeding the global generators on its thread would disturb the training loop's."""
    for step in walk(source):
        traits = step.traits
        if traits.users_code and (traits.rows == "regroups" or not (step.upstream or step.indexed)):
            remedy = "Remove prefetch, and read ahead with workers."  # Workers never take this over.
        elif traits.chance == "globals" and not step.facts.workers:
            remedy = "Let it take `rng`, set random: false if it draws nothing, or run it in workers."
        else:
            continue
        raise ConfigError(
            f"{step.step_name} would seed `random` and `np.random` on prefetch's thread, which disturbs the other "
            f"threads that use them. {remedy}"
        )


def seed_decides_shares(reader: Step) -> bool:
    """Whether ranks with different seeds would get overlapping parts."""
    cuts = [step for step in walk(reader) if step.traits.share and step.traits.share[1] > 1]
    return any(_first(step, lambda earlier: earlier.traits.order == "by_epoch") for step in cuts if step.upstream)


def check_ranks(reader: Step, refuse: bool = True) -> None:
    """Without a launcher, nothing tells whether the shards are ranks that wait for each other."""
    if problem := _why_ranks_fail(reader):
        require(not refuse or rank_and_world_size()[1] == 1, problem)
        warn_once(("ranks", reader.facts.uid), problem)


def _why_ranks_fail(reader: Step) -> str | None:
    """For a training whose loop does not compare the ranks itself."""
    ranks = rank_and_world_size()[1]
    if ranks == 1 and all(step.traits.even and (step.traits.share or (0, 1))[1] == 1 for step in walk(reader)):
        return None
    if ranks > 1 and not _first(
        reader, lambda step: step.traits.share or (step.traits.users_code and not step.upstream)
    ):
        return (
            f"All {ranks} ranks would train on the same samples. Add a `shard` step after `shuffle`. If that is "
            "meant, add `shard: {num_shards: 1}`."
        )
    if _first(reader, lambda step: step.endless or getattr(step, "allow_unequal", False)):
        return None
    unequal = "the ranks may get unequal numbers of batches, and training would hang."
    if _first(reader, lambda step: not step.upstream and not step.traits.even):
        return f"With shard_by: files {unequal} Use shard_by: rows, or {FIX_THE_STEPS}"
    allow = "If your loop copes with that, give `shard` allow_unequal: true."
    if _first(reader, lambda step: step.lossy and _is_dealt_out(step)):
        return f"Samples are dropped, so {unequal} Use on_error: replace, or {FIX_THE_STEPS} {allow}"
    if step := _first(reader, _makes_its_own_length):
        return (
            f"The length of {step.step_name} is unknown, so {unequal} Put `shard` after it, or {FIX_THE_STEPS} {allow}"
        )
    return None


def _makes_its_own_length(step: Step) -> bool:
    if not _is_dealt_out(step) or step.row_count(Epoch()) is not None:
        return False
    return step.traits.rows == "regroups" or (step.traits.rows == "batches" and bool(getattr(step, "max_size", None)))


def _is_dealt_out(reader: Step) -> bool:
    return bool(_first(reader, lambda step: step.upstream and step.traits.share and step.traits.share[1] > 1))


# When a config is read


class Outline(NamedTuple):
    """One file reader of a section with the steps after it, as the config tells before anything is read."""

    section: str
    mode: str
    #: Equal for file readers of the same data.
    source: Any
    steps: Sequence[tuple[Traits, Mapping[str, Any]]]


def check_sections(training: Sequence[Outline], others: Sequence[Outline]) -> None:
    for train, other in itertools.product(training, others):
        _require_same_classes(train, other)
        if train.source == other.source and (problem := _leak(train, other)):
            raise ConfigError(f"{train.section} and {other.section} read the same data, but {problem}")


def _leak(train: Outline, other: Outline) -> str | None:
    """Two sections without any division are taken at their word: the model is to be measured on what it learns."""
    ours, theirs = ([step for step in steps if step[0].holds_out][:1] for steps in (train.steps, other.steps))
    remedy = "so held-out samples would be trained on. Give both the same `split`, directly after the file reader."
    if ours and theirs:  # A further split of one part, as into validation and test, keeps it apart all the same.
        (traits, one), (_, two) = ours[0], theirs[0]
        if any(one[name] != two.get(name) for name in one if name not in traits.unsaved):
            return f"their `split` steps differ, {remedy}"
        return (
            f"both keep the held-out part, {remedy}"
            if (one.get("part"), two.get("part")) == ("held_out", None)
            else None
        )
    if theirs or (ours and other.mode == "eval"):
        return f"their `split` steps differ: only one has any, {remedy}"
    (our_cuts, shuffled), (their_cuts, also_shuffled) = _cuts(train), _cuts(other)
    if our_cuts and their_cuts and our_cuts != their_cuts and (shuffled or also_shuffled):
        return f"`take` and `skip` after `shuffle` choose other samples in each epoch, {remedy}"
    return None


def _cuts(outline: Outline) -> tuple[set[str], bool]:
    """The steps that count single samples off, and whether the order has changed before one of them."""
    steps = list(itertools.takewhile(lambda traits: traits.rows != "batches", (traits for traits, _ in outline.steps)))
    cuts = [at for at, traits in enumerate(steps) if traits.rows == "cuts"]
    return {steps[at].name for at in cuts}, any(traits.order == "by_epoch" for traits in steps[: max(cuts, default=0)])


def _require_same_classes(train: Outline, other: Outline) -> None:
    for (one, ours), (two, theirs) in itertools.product(train.steps, other.steps):
        lists = [options.get("classes") for options in (ours, theirs)]
        if one.name == two.name and ours.get("field") == theirs.get("field") and all(type(c) is list for c in lists):
            for number, pair in enumerate(zip(*lists, strict=False)):
                require(
                    str(pair[0]) == str(pair[1]),
                    f"Class {number} is {pair[0]!r} in {train.section} and {pair[1]!r} in {other.section}. Give both "
                    "the same `classes`.",
                )
