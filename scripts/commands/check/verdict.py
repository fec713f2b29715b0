"""The report of `feedline check`, as values that JSON can hold. docs/data.md describes it."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ....readers.errors import log
from .findings import repeated
from .media import MEASURES
from .survey import Survey

VERSION = 1


def verdict(surveys: Mapping[str, Survey], warnings: list[str]) -> dict[str, Any]:
    modes = {mode: _section(survey) for mode, survey in surveys.items()}
    train = surveys.get("train")
    for mode, survey in surveys.items():
        modes[mode]["also_in_train"] = []
        if train is not None and survey is not train:
            modes[mode]["also_in_train"] = _shared(train, survey)
            modes[mode]["errors"] += _renumbered(train, survey)
    ok = not any(section["errors"] or section["bad_samples"] for section in modes.values())
    return {"version": VERSION, "ok": ok, "warnings": warnings, "modes": modes}


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Takes what is logged meanwhile, once each, since every mode may load the same dictionary."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        # A stall must be seen now, and not when the check is over.
        if record.levelno < logging.WARNING or "workers" in record.pathname.replace("\\", "/").split("/")[-2:]:
            return True
        if record.getMessage() not in messages:
            messages.append(record.getMessage())
        return False

    log.addFilter(collect)
    try:
        yield messages
    finally:
        log.removeFilter(collect)


def _section(survey: Survey) -> dict[str, Any]:
    findings, errors = survey.findings, list(survey.errors)
    for (step, name), shapes in findings.shapes.items():
        if len(shapes) > 1:
            first, other = (f"{shape} in {survey.place(origin)}" for shape, origin in shapes.items())
            errors.append(
                f"{step} cannot stack the field '{name}': it is {first}, but {other}. Make the samples alike, or "
                "name the field in its pad, lod or lists option."
            )
    if not findings.good and not survey.bad and not errors:
        errors.append("There are no samples: the source is empty, or every sample is dropped.")
    groups = sorted(repeated(findings.delivered()), key=lambda rows: int(rows[0, 0]))
    return {
        "samples": findings.read,
        "good": len(findings.good),
        "errors": errors,
        "bad_samples": [
            {"place": bad.origin, "step": bad.step, "reason": bad.reason, "message": bad.message} for bad in survey.bad
        ],
        "bad_by_reason": dict(Counter(bad.reason for bad in survey.bad).most_common()),
        "missing_characters": dict(findings.missing_characters.most_common()),
        "long_labels": findings.long_labels,
        "notes": dict(survey.notes.most_common()),
        "duplicates": [
            {"places": list(map(survey.place, rows[:, 0].tolist())), "labels_differ": len(set(rows[:, 2])) > 1}
            for rows in groups
        ],
        "spread": {
            name: spread for name in ("height", "width", "label_length", *MEASURES) if (spread := findings.spread(name))
        },
    }


def _shared(train: Survey, other: Survey) -> list[dict[str, str]]:
    trained, rows = train.findings.delivered(), other.findings.delivered()
    rows = rows[np.isin(rows[:, 1], trained[:, 1])]
    twins = trained[np.searchsorted(trained[:, 1], rows[:, 1]), 0]
    pairs = sorted(zip(rows[:, 0].tolist(), twins.tolist(), strict=True))
    return [{"place": other.place(origin), "train_place": train.place(twin)} for origin, twin in pairs]


def _renumbered(train: Survey, other: Survey) -> list[str]:
    """A class that one split lacks shifts the numbers of those after it."""
    trained = {(name, number) for classes in _class_lists(train) for number, name in enumerate(classes)}
    numbers = dict(trained)
    for number, name in (pair for classes in _class_lists(other) for pair in enumerate(classes)):
        if name in numbers and (name, number) not in trained:
            return [
                f"The class {name!r} has the number {number} here, but {numbers[name]} in training. "
                "Set `classes` to the training folder."
            ]
    return []


def _class_lists(survey: Survey) -> list[tuple[str, ...]]:
    files = [reader for reader in survey.readers.values() if not reader.upstream]
    return [role.classes for reader in files for role in reader.traits.roles.values() if role.kind == "class"]
