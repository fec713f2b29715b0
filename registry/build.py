"""Builds the chain of readers that a plan describes."""

from ..readers import DecoratedReader, FileReader, OnError, ReaderBase
from ..readers.engine.overrides import hidden_methods_named
from ..readers.errors import require
from .config.keys import Config
from .declared import declare
from .plan import Plan


def build(config: Config, plan: Plan) -> ReaderBase:
    options = dict(plan.source.options)
    if plan.parts:
        options["readers"] = [build(config, part) for part in plan.parts]
    with config.at(plan.source.key):
        reader: ReaderBase = plan.source.make(**options)
        require(
            isinstance(reader, ReaderBase),
            f"{plan.source.name} gave a {type(reader).__name__}. Subclass FileReader, or write a generator function.",
        )
        ReaderBase.named(reader, plan.source.name)
        if plan.declaration:
            require(isinstance(reader, FileReader), "Only a file reader can declare a spec. Do it in `readers`.")
            assert isinstance(reader, FileReader)
            declare(reader, **plan.declaration)
    for step in plan.steps:
        if isinstance(step.make, type) and issubclass(step.make, DecoratedReader) and step.make.collects(reader):
            reader = _guarded(config, plan, reader)
        with config.at(step.key), hidden_methods_named(reader):
            reader = ReaderBase.named(step.make(reader, **step.options), step.name)
    return reader if plan.inherits_on_error and reader.indexed else _guarded(config, plan, reader)


def _guarded(config: Config, plan: Plan, reader: ReaderBase) -> ReaderBase:
    """`on_error` acts on single samples, as late as it can, to cover every step up to the one that collects them."""
    if plan.on_error == "raise" or reader.batched or not reader.deferred or isinstance(reader, OnError):
        return reader
    with config.at((*plan.source.key, "on_error")):
        return OnError(reader, plan.on_error, plan.max_bad_share).named("on_error")  # type: ignore[arg-type]
