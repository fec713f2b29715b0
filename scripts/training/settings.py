"""Which settings a run was begun with, and whether it can go on with these."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...readers import ReaderBase
from ...readers.engine.chain import given_options, walk
from ...registry.config.public import is_secret
from .sections import Sections

#: These change neither the losses nor which model is the best.
_FREE = ("output", "device", "find_unused_parameters", "save_every", "log_every", "loggers", "report_samples")
_MAY_GROW = ("Trainer.epochs", "Trainer.steps", "Trainer.patience", "TrainReader.take.count")


def remembered(sections: Sections, reader: ReaderBase) -> dict[str, Any]:
    """By dotted key. Text is hashed, since it may be a secret."""
    parts = {"Model": sections.model, "Loss": sections.loss, "Optimizer": sections.optimizer}
    parts["Scheduler"] = sections.scheduler
    values: dict[str, Any] = {name: part and vars(part) for name, part in parts.items()}
    values["Metrics"] = {name: vars(metric) for name, metric in sections.metrics.items()}
    values["Trainer"] = {name: value for name, value in vars(sections.trainer).items() if name not in _FREE}
    # A reader's state goes on with another batch size or other weights, but the losses would differ.
    values["TrainReader"] = {}
    for step in walk(reader):
        if not isinstance(elastic := getattr(step, "elastic", None), tuple) or not elastic:
            continue
        options = given_options(step, defaults=True)
        name = step.facts.label or step.step_name
        name += f"#{len(values['TrainReader'])}" if name in values["TrainReader"] else ""
        values["TrainReader"][name] = {option: options.get(option) for option in elastic}
    return dict(_leaves("", values))


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if not is_secret(name, inner):
                yield from _leaves(f"{key}.{name}" if key else name, inner)
    elif isinstance(value, (int, float)):
        yield key, value
    elif value is not None and value not in ((), []):
        yield key, hashlib.sha256(repr(getattr(value, "__qualname__", value)).encode()).hexdigest()[:16]


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key that differs, other than to make the run longer, and how."""
    for key in {**old, **new}:
        before, now = old.get(key), new.get(key)
        if before != now and not (key in _MAY_GROW and (now or math.inf) > (before or math.inf)):
            numbers = not isinstance(before, str) and not isinstance(now, str)
            yield (
                key,
                f"{key} was {before} and is now {now}".replace("None", "not set") if numbers else f"{key} differs",
            )
