"""A JSON Schema of configs, made from the same signatures that check them."""

import inspect
import json
import os
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from ..readers import ConfigError, DecoratedReader
from ..readers.errors import log
from .config.inheritance import BASE, REPLACE
from .config.keys import SECTIONS
from .names import is_reader_class, known_names, resolve
from .options import MAPPINGS, SEQUENCES, Schema, alternatives
from .plan import _DECLARATION, _SECTION

Json = dict[str, Any]

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_REFERENCE, _SECTION_OF_A_READER = {"$ref": "#/definitions/reference"}, {"$ref": "#/definitions/section"}
_IMPORTED = {"type": "string", "pattern": ",", "description": "Your own, as module,Name"}
_SCHEDULE = {
    "type": "object",
    "properties": {"by_epoch": {"anyOf": [{"type": "object"}, _REFERENCE]}},
    "required": ["by_epoch"],
    "additionalProperties": False,
}
_TEXTS = {"type": ["string", "array", "null"], "items": {"type": "string"}}


def json_schema(training: Mapping[str, Any] | None = None) -> Json:
    """Draft 7, which most editors read. No key of a section is required, since it may come from another file.

    `training` has the signature of each of the launch's sections. In a list, it is that of each entry of the section.
    """
    readers, steps = _named()
    common = {**_properties(_SECTION), REPLACE: {"type": "boolean"}}
    common["reader_function"] = _either({"enum": list(readers)}, _IMPORTED)
    common["decorators"] = _either({"type": ["array", "null"], "items": _step(steps)})
    section = {
        "type": "object",
        "properties": common,
        "allOf": [_keys_of_reader(name, target, common) for name, target in readers.items()],
    }
    shared = {name: common[name] for name in ("seed", "num_workers", "threads", "on_error", "max_bad_share")}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "feedline config",
        "type": "object",
        "properties": {
            BASE: {**_TEXTS, "description": "Files that this one is laid over, relative to it"},
            "Global": {"type": ["object", "null"], "properties": {**shared, "plugins": _TEXTS, "reader_yml": _TEXTS}},
            **{name: _either(_SECTION_OF_A_READER, {"type": "null"}) for name in SECTIONS.values()},
        },
        # Other trainers have sections of these names too.
        "if": {"properties": {"Model": {"required": ["function"]}}, "required": ["Model"]},
        "then": {"properties": {name: _launch_section(kind) for name, kind in (training or {}).items()}},
        "definitions": {"reference": {"type": "string", "pattern": r"\$\{"}, "section": section},
    }


def _launch_section(kind: Any) -> Json:
    if isinstance(kind, list):
        keys: Json = {"properties": {REPLACE: True}, "additionalProperties": _launch_section(kind[0])}
    else:
        keys = {"properties": {**_properties(Schema(kind)), REPLACE: True}, "additionalProperties": False}
    return {"if": {"type": "object"}, "then": keys, "else": _either({"type": "null"})}


def _named() -> tuple[Json, Json]:
    """What may stand in reader_function, and what under decorators. A plain function may be either."""
    readers, steps = {}, {}
    for name in known_names():
        try:
            target = resolve(name, "reader or step")
        except ConfigError as error:
            log.warning("The schema leaves out %s: %s", name, error)
            continue
        is_step_class = is_reader_class(target) and issubclass(target, DecoratedReader)
        if not is_step_class or "readers" in Schema(target).parameters:
            readers[name] = target
        if is_step_class or not (is_reader_class(target) or inspect.isgeneratorfunction(target)):
            steps[name] = target
    return readers, steps


def _keys_of_reader(name: str, target: Any, common: Json) -> Json:
    schema = Schema(target)
    own = _properties(schema, () if is_reader_class(target) else ("epoch",))
    if "readers" in own and is_reader_class(target):
        own["readers"] = _either({"type": "array", "items": _either(_SECTION_OF_A_READER)})
    keys = {**dict.fromkeys(common, True), **_properties(_DECLARATION), **own}
    keys["reader_function"] = {"description": inspect.cleandoc(target.__doc__ or "")}
    return {
        "if": {"properties": {"reader_function": {"const": name}}, "required": ["reader_function"]},
        "then": {"properties": keys, "additionalProperties": schema.open_ended},
    }


def _step(steps: Json) -> Json:
    bare, with_options = [], {}
    for name, target in steps.items():
        schema = Schema(target, skip=0 if isinstance(target, type) and not is_reader_class(target) else 1)
        options = _properties(schema, ("rng", "epoch"))
        for option in options.values():
            option["anyOf"].append(_SCHEDULE)
        required = [
            n for n, p in schema.parameters.items() if p.default is p.empty and n not in ("mode", "rng", "epoch")
        ]
        only_first = required in ([], list(options)[:1])
        short = [{"allOf": [next(iter(options.values())), {"not": {"type": "null"}}]}] if options and only_first else []
        with_options[name] = {
            "description": inspect.cleandoc(target.__doc__ or ""),
            "if": {"type": "object", "not": {"required": ["by_epoch"]}},
            "then": {"properties": options, "required": required, "additionalProperties": schema.open_ended},
            "else": _either(*short, *([] if required else [{"type": "null"}])),
        }
        if not required:
            bare.append(name)
    mapping = {"type": "object", "properties": with_options, "minProperties": 1, "maxProperties": 1}
    mapping |= {"patternProperties": {",": True}, "additionalProperties": False}
    return {"if": {"type": "string"}, "then": _either({"enum": bare}, _IMPORTED), "else": mapping}


def _properties(schema: Schema, supplied: tuple[str, ...] = ()) -> Json:
    properties = {}
    for name, parameter in schema.parameters.items():
        if name in supplied:
            continue
        properties[name] = _value(schema.hints.get(name, Any))
        if parameter.default is not parameter.empty:
            properties[name]["anyOf"].append({"type": "null"})
            with suppress(TypeError, ValueError):  # JSON cannot hold every default.
                properties[name]["default"] = json.loads(json.dumps(parameter.default, allow_nan=False))
    return properties


def _value(hint: Any) -> Json:
    """Accepts what `options._fitted` does."""
    forms: list[Json] = []
    for alternative in alternatives(hint):
        kind, inner = typing.get_origin(alternative) or alternative, typing.get_args(alternative)
        if kind in _TYPES:
            forms.append({"type": _TYPES[kind]})
        elif kind is Literal:
            forms.append({"enum": list(inner)})
        elif kind in SEQUENCES:
            alike = inner and (kind is not tuple or len(set(inner) - {...}) == 1)
            item = _value(inner[0] if alike else Any)
            forms += [
                {"type": "array", "items": {"anyOf": [item, _SCHEDULE]}},
                {"type": ["string", "number", "boolean"], **item},
            ]
        elif kind in MAPPINGS:
            forms.append({"type": "object"})
        else:
            named = kind is Callable or (isinstance(kind, type) and issubclass(kind, os.PathLike))
            forms.append({"type": "string"} if named else {})
    return _either(*forms)


def _either(*forms: Json) -> Json:
    return {"anyOf": [*forms, _REFERENCE]}
