"""Describes registered names, for `feedline list` and the reference in the docs."""

import json
from typing import Any, NamedTuple

from ..readers import DecoratedReader, Transform
from ..readers.engine import is_built_in
from .names import is_reader_class, resolve
from .options import Schema

KINDS = ("file readers", "decorators", "transforms", "functions")


class Entry(NamedTuple):
    name: str
    kind: str
    #: `name` if it is required, or else `name=default`, written as in YAML.
    options: list[str]
    description: str


def entry(name: str) -> Entry:
    target = resolve(name, "reader or step")
    kind = "functions"
    if is_reader_class(target):
        kind = "file readers"
        if issubclass(target, DecoratedReader):
            built_in_decorator = ".decorators." in target.__module__ and is_built_in(target)
            kind = "transforms" if issubclass(target, Transform) and not built_in_decorator else "decorators"
    schema = Schema(target, skip=kind in ("decorators", "transforms"))
    options = [
        option if parameter.default is parameter.empty else f"{option}={_as_yaml(parameter.default)}"
        for option, parameter in schema.parameters.items()
        if option != "mode"
    ]
    return Entry(name, kind, options, target.__doc__ or "")


def _as_yaml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)
