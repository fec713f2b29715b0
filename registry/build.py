"""Builds the chain of readers that a plan describes."""

from ..readers import FileReader, OnError, ReaderBase
from ..readers.engine import named
from ..readers.engine.looking import set_workers
from ..readers.errors import require
from ..readers.rules import require_free_names
from .config.keys import Config
from .declared import declare
from .plan import Plan


def build(config: Config, plan: Plan, workers: str = "") -> ReaderBase:
    """`workers` is how those of the section around this one start."""
    options = dict(plan.source.options)
    if plan.parts:
        options["readers"] = [build(config, part, plan.workers_after(0) or workers) for part in plan.parts]
    with config.at(plan.source.key):
        reader: ReaderBase = plan.source.make(**options)
        require(
            isinstance(reader, ReaderBase),
            f"{plan.source.name} gave a {type(reader).__name__}. Subclass FileReader, or write a generator function.",
        )
        require_free_names(reader)
        named(reader, plan.source.name)
        set_workers(reader, plan.workers_after(0) or workers)
        if plan.declaration:
            require(isinstance(reader, FileReader), "Only a file reader can declare a spec. Do it in `readers`.")
            assert isinstance(reader, FileReader)
            declare(reader, **plan.declaration)
    for number, step in enumerate(plan.steps, 1):
        if step.traits.collects(reader.lossy):
            reader = _guarded(config, plan, reader)
        with config.at(step.key):
            reader = named(step.make(reader, **step.options), step.name)
        set_workers(reader, plan.workers_after(number) or workers)
    return reader if plan.inherits_on_error and reader.indexed else _guarded(config, plan, reader)


def _guarded(config: Config, plan: Plan, reader: ReaderBase) -> ReaderBase:
    """`on_error` acts on single samples, as late as it can, to cover every step up to the one that collects them."""
    if plan.on_error == "raise" or reader.batched or not reader.deferred or reader.traits.guards:
        return reader
    with config.at((*plan.source.key, "on_error")):
        return named(OnError(reader, plan.on_error, plan.max_bad_share), "on_error")  # type: ignore[arg-type]
