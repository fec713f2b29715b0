"""Builds the chain of readers that a plan describes."""

from ..readers import FileReader, OnError, ReaderBase
from ..readers.engine import named
from ..readers.engine.looking import set_workers
from ..readers.errors import require, require_count
from ..readers.rules import require_free_names
from .config.keys import Config
from .config.yaml_file import Key
from .declared import declare
from .plan import Plan

#: The steps so far that no schedule changes, by their key and their number in the plan.
Built = dict[tuple[Key, int], ReaderBase]


def build(config: Config, plan: Plan, workers: str = "", built: Built | None = None) -> ReaderBase:
    """`workers` is how those of the section around this one start. What is in `built` is used, and added to."""
    built = {} if built is None else built
    fixed = not any(part.changes for part in plan.parts)
    reader = built.get((plan.source.key, 0)) or source_of(config, plan, plan.workers_after(0) or workers, built)
    built.update({(plan.source.key, 0): reader} if fixed else {})
    for number, step in enumerate(plan.steps, 1):
        if (plan.source.key, number) in built:
            reader = built[plan.source.key, number]
            continue
        if step.traits.collects(reader.lossy):
            reader = _guarded(config, plan, reader)
        with config.at(step.key):
            reader = step.after(reader)
        set_workers(reader, plan.workers_after(number) or workers)
        fixed = fixed and not step.changes
        built.update({(plan.source.key, number): reader} if fixed else {})
    return reader if plan.inherits_on_error and reader.indexed else _guarded(config, plan, reader)


def source_of(config: Config, plan: Plan, workers: str, built: Built) -> ReaderBase:
    options = dict(plan.source.options)
    if plan.parts:
        options["readers"] = [build(config, part, workers, built) for part in plan.parts]
    with config.at(plan.source.key):
        reader: ReaderBase = plan.source.make(**options)
        require(
            isinstance(reader, ReaderBase),
            f"{plan.source.name} gave a {type(reader).__name__}. Subclass FileReader, or write a generator function.",
        )
        require_free_names(reader)
        set_workers(named(reader, plan.source.name), workers)
        require_count("threads", plan.threads)
        require(
            plan.threads == 1 or plan.parts or reader.indexed,
            "threads needs a reader with an index, and this is a stream. Remove it.",
        )
        reader.facts.threads = plan.threads
        if plan.declaration:
            require(isinstance(reader, FileReader), "Only a file reader can declare a spec. Do it in `readers`.")
            assert isinstance(reader, FileReader)
            declare(reader, **plan.declaration)
    return reader


def _guarded(config: Config, plan: Plan, reader: ReaderBase) -> ReaderBase:
    """`on_error` acts on single samples, as late as it can, to cover every step up to the one that collects them."""
    if plan.on_error == "raise" or reader.batched or not reader.deferred or reader.traits.guards:
        return reader
    with config.at((*plan.source.key, "on_error")):
        return named(OnError(reader, plan.on_error, plan.max_bad_share), "on_error")  # type: ignore[arg-type]
