"""Checks a reader section, without reading any data, and turns it into a plan for `build`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from ..readers import DecoratedReader, Generator, Map, Multiprocess, ReaderBase
from ..readers.engine import Traits
from ..readers.engine.chain import named
from ..readers.engine.looking import USUAL_START
from ..readers.rules import Outline
from .config.keys import Config
from .config.yaml_file import Key
from .declared import declare
from .names import is_reader_class, resolve
from .options import Schema
from .schedules import at_epoch, is_schedule

#: A longer list is data, and is told by its identity.
_MOST_COMPARED = 1000
#: A file reader's options that say where its data lies, and some that have no say in which samples it has.
_THE_PLACE = ("path", "root", "data")
_NOT_THE_PLACE = (
    "mode",
    "with_path",
    "classes",
    "labels",
    "columns",
    "encoding",
    "types",
    "fill",
    "masks",
    "keypoints",
)


@dataclass
class Step:
    key: Key
    name: str
    make: Any
    options: dict[str, Any]
    #: The epochs at which a `by_epoch` schedule changes one of its options.
    changes: frozenset[int] = frozenset()

    @property
    def traits(self) -> Traits:
        """Those of its class, since the step is not built yet."""
        return self.make.traits if is_reader_class(self.make) else Traits()

    def after(self, source: ReaderBase) -> ReaderBase:
        return named(self.make(source, **self.options), self.name)  # type: ignore[no-any-return]

    @property
    def all_options(self) -> dict[str, Any]:
        return {name: option.default for name, option in Schema(self.make, skip=1).parameters.items()} | self.options


@dataclass
class Plan:
    source: Step
    steps: list[Step]
    #: The arguments for `declare`.
    declaration: dict[str, Any]
    on_error: str
    max_bad_share: float
    #: Whether `on_error` is only that of the section around this one, whose own guard then covers it.
    inherits_on_error: bool
    #: For a source that combines others, such as `concat`: the plans of its `readers`.
    parts: list["Plan"] = field(default_factory=list)
    threads: int = 1

    @property
    def changes(self) -> frozenset[int]:
        return frozenset().union(*(each.changes for each in (*self.steps, *self.parts)))  # type: ignore[attr-defined]

    def leaves(self) -> list["Plan"]:
        """The plans that have a file reader."""
        return [leaf for part in self.parts for leaf in part.leaves()] or [self]

    def workers_after(self, number: int) -> str:
        """How the workers start that run the chain as it is after this many steps. "": there are none."""
        for options in (step.options for step in _worker_steps(self.steps[number:])):
            if options.get("num_workers") != 0:
                return "spawn" if options.get("backend") == "ray" else options.get("start_method") or USUAL_START
        return ""

    def outlines(self, section: str, mode: str, later: Sequence[Step] = ()) -> list[Outline]:
        """Each file reader with the steps after it."""
        steps = [*self.steps, *later]
        if self.parts:
            return [outline for part in self.parts for outline in part.outlines(section, mode, steps)]
        data = {name: _place(value) for name, value in self.source.options.items() if name not in _NOT_THE_PLACE}
        # A reader that takes the mode picks other data in each, unless there is only one set, which `split` divides.
        by_mode = None if any(step.traits.holds_out for step in steps) else self.source.options.get("mode")
        return [Outline(section, mode, (self.source.make, data, by_mode), [(s.traits, s.all_options) for s in steps])]


def _worker_steps(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.make is Multiprocess]


def _place(value: Any) -> Any:
    """A value that is equal for the same data."""
    if isinstance(value, (str, os.PathLike)):
        return os.path.realpath(value) if os.path.exists(value) else value
    if isinstance(value, Mapping):
        return {name: _place(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)) and len(value) <= _MOST_COMPARED:
        return list(map(_place, value))
    return value if isinstance(value, (int, float)) else id(value)


def _section_keys(
    reader_function: Any,
    decorators: Any = None,
    num_workers: int | Literal["auto"] | None = None,
    on_error: Literal["raise", "skip", "replace"] = "raise",
    max_bad_share: float = 0.5,
    seed: int = 0,
    mode: str = "",
    threads: int = 1,
) -> None:
    """The keys of every section, as a signature."""


_SECTION, _DECLARATION = Schema(_section_keys), Schema(declare, skip=1)


def plan_section(config: Config, key: Key, section: Any, mode: str, outer: Plan | None = None, epoch: int = 0) -> Plan:
    if not isinstance(section, Mapping):
        raise config.error(key, f"expected keys such as reader_function, not {section!r:.60}.")
    settings = {name: value for name, value in (config.get("Global") or {}).items() if value is not None}
    if outer is not None:
        settings.pop("num_workers", None)
    values = {**section, "mode": mode, **settings}
    keys = {name: ("Global", name) if name in settings else (*key, name) for name in values}

    def given(names: Any) -> dict[Key, Any]:
        return {keys[name]: value for name, value in values.items() if name in names}

    if values.get("reader_function") is None:
        close = [name for name in section if str(name).startswith("read") and name != "readers"]
        if close and close != ["reader_function"]:
            raise config.unknown((*key, close[0]), ["reader_function"])
        raise config.error(key, "reader_function is missing. Add it; `feedline list` shows the choices.")
    with config.at(keys["reader_function"]):
        target = resolve(values["reader_function"], "reader")
    schema = Schema(target)
    if is_reader_class(target) and issubclass(target, DecoratedReader) and "readers" not in schema.parameters:
        raise config.error(keys["reader_function"], "this is a step, not a file reader. List it under decorators.")
    reserved = {*_SECTION.parameters, *_DECLARATION.parameters}
    for name in section:
        if name not in reserved and name not in schema.parameters and not schema.open_ended:
            raise config.unknown((*key, name), {*schema.parameters, *reserved} - {"mode"})
    for name in _THE_PLACE:
        both = name in schema.parameters and section.get(name) is not None and name in settings
        if both and _place(section[name]) != _place(settings[name]):
            raise config.error((*key, name), f"Global.{name} wins over this, so other data would be read. Remove one.")
    own = {*schema.parameters, *(section.keys() - reserved)}
    supplied = () if is_reader_class(target) else ("epoch",)
    options = schema.check(config, key, given(own - set(supplied)), supplied)
    common = _SECTION.check(config, key, given(_SECTION.parameters))
    # Global is the trainer's too, so a key there such as `fields` is not taken for a spec.
    declared = {(*key, name): section[name] for name in section.keys() & _DECLARATION.parameters.keys() - own}
    if isinstance(spec := declared.get((*key, "spec")), Mapping) and {"shape_concat", "ranks"} <= spec.keys():
        declared.update({(*key, "spec", name): value for name, value in declared.pop((*key, "spec")).items()})
    plan = Plan(
        _source(key, _label(values["reader_function"]), target, options),
        _steps(config, keys.get("decorators", key), common.get("decorators"), mode, epoch),
        _DECLARATION.check(config, key, declared),
        common.get("on_error", outer.on_error if outer else "raise"),
        common.get("max_bad_share", outer.max_bad_share if outer else 0.5),
        outer is not None and ("on_error" in settings or "on_error" not in common),
    )
    if "threads" not in schema.parameters:
        plan.threads = common.get("threads", outer.threads if outer else 1)
    if common.get("num_workers") is not None:
        _set_workers(plan, keys["num_workers"], common["num_workers"])
    if "readers" in schema.parameters and is_reader_class(target):
        nested = section.get("readers")
        if not isinstance(nested, list) or not nested:
            raise config.error((*key, "readers"), "expected a list of sections, each with its reader_function.")
        plan.parts = [
            plan_section(config, (*key, "readers", at), part, mode, plan, epoch) for at, part in enumerate(nested)
        ]
    return plan


def _label(name: Any) -> str:
    return name if isinstance(name, str) else getattr(name, "__name__", type(name).__name__)


def _source(key: Key, name: str, target: Any, options: dict[str, Any]) -> Step:
    if inspect.isgeneratorfunction(target):
        return Step(key, name, Generator, {"function": target, "options": options})
    return Step(key, name, target, options)


def _set_workers(plan: Plan, key: Key, count: Any) -> None:
    explicit = _worker_steps(plan.steps)
    if explicit:
        explicit[-1].options["num_workers"] = count
    else:
        plan.steps.append(Step(key, "multiprocess", Multiprocess, {"num_workers": count}))


def _steps(config: Config, key: Key, entries: Any, mode: str, epoch: int) -> list[Step]:
    if entries is not None and not isinstance(entries, (list, tuple)):
        raise config.error(key, "expected a list of steps. Put '- ' before each.")
    return [_step(config, (*key, at), entry, mode, epoch) for at, entry in enumerate(entries or ())]


def _step(config: Config, key: Key, entry: Any, mode: str, epoch: int) -> Step:
    name, given = entry, None
    if isinstance(entry, Mapping):
        if len(entry) != 1:
            raise config.error(key, f"a step has one name, not {list(entry)}. Indent its options below the name.")
        [(name, given)] = entry.items()
        key = (*key, name)
    with config.at(key):
        target: Callable[..., Any] = resolve(name, "step")
    is_step_class = isinstance(target, type) and issubclass(target, DecoratedReader)
    if is_reader_class(target) and not is_step_class:
        raise config.error(key, "this is a reader, not a step. Name it in reader_function.")
    makes_function = isinstance(target, type) and not is_step_class
    schema = Schema(target, skip=0 if makes_function else 1)
    if given is not None and (not isinstance(given, Mapping) or is_schedule(given)):
        first = next(iter(schema.parameters), None)
        if first is None:
            raise config.error(key, f"this step takes no options, so {given!r:.60} means nothing. Remove it.")
        given = {first: given}
    with config.at(key):
        given, changes = at_epoch(given or {}, epoch)
    options = schema.check(config, key, {(*key, n): value for n, value in given.items()}, ("mode", "rng", "epoch"))
    if isinstance(groups := options.get(nested := getattr(target, "steps_option", "")), Mapping):
        options[nested] = {
            name: [step.after for step in _steps(config, (*key, nested, name), entries, mode, epoch)]
            for name, entries in groups.items()
        }
    if "mode" in schema.parameters and schema.hints.get("mode", str) in (str, str | None):
        options.setdefault("mode", mode)
    if is_step_class:
        return Step(key, _label(name), target, options, changes)
    if makes_function:
        return Step(key, "map", partial(_mapping_an_instance, target, options), {}, changes)
    return Step(key, "map", Map, {"function": target, "options": options}, changes)


def _mapping_an_instance(target: Any, options: dict[str, Any], source: Any) -> Map:
    return Map(source, target(**options))
