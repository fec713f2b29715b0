"""The type of each field of JSON records, settled by all of them."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...engine import Field
from ...errors import DataError
from .values import stacked_if_even

#: For each field: the kinds of its values, each with the first line that has it. A kind is a word of `_WORDS`, with
#: a `[` before it for each list around it. "null" also stands for an absent key.
Kinds = dict[str, dict[str, int]]

_WORDS = {type(None): "null", bool: "bool", int: "int", float: "float", str: "text", dict: "object", list: "list"}
_NUMBERS = {"int", "float", "negative", "wide", "unsigned", "huge"}
_SAID = {"bool": "true or false", "text": "text", "object": "an object", "list": "a list", "float": "a fraction"}
_DEEPEST = 8


def kinds_in(values: Sequence[Any], depth: int = 0) -> set[str]:
    types = set(map(type, values))
    kinds = {_WORDS[kind] for kind in types}
    if int in types:
        whole = values if len(types) == 1 else [value for value in values if type(value) is int]
        low, high = min(whole), max(whole)
        limits = {
            "negative": low < 0,
            "wide": max(-low, high) > 1 << 53,  # No float holds it.
            "unsigned": high >= 1 << 63,
            "huge": high >= 1 << 64 or low < -(1 << 63),
        }
        kinds.update(kind for kind, reached in limits.items() if reached)
    if float in types and not depth and all(value != value for value in values if type(value) is float):
        kinds = kinds - {"float"} | {"nan"}
    if list in types and depth < _DEEPEST:
        items = list(itertools.chain.from_iterable(value for value in values if type(value) is list))
        kinds.update(f"[{kind}" for kind in kinds_in(items, depth + 1))
    return kinds


def add_kinds(known: Kinds, records: Sequence[dict[str, Any]], lines: Sequence[int], first_line: int) -> None:
    """Take in some more records of a file, whose first record is on `first_line`."""
    for name in dict.fromkeys(itertools.chain(known, itertools.chain.from_iterable(records))):
        if name not in known:
            known[name] = {"null": first_line} if lines[0] != first_line else {}
        values = [record.get(name) for record in records]
        for kind in sorted(kinds_in(values) - known[name].keys()):
            known[name][kind] = next(n for n, value in zip(lines, values, strict=True) if kind in kinds_in([value]))


class FieldType(NamedTuple):
    field: Field
    #: From a parsed value other than null to the sample's. None: it stays as it is.
    convert: Callable[[Any], Any] | None


def settled(name: str, places: dict[str, str]) -> FieldType:
    """The one type that holds all of a field's values. `places` says where each kind first occurs."""
    if "nan" in places:  # pandas has it for whatever is missing.
        meant = "float" if places.keys() <= {*_NUMBERS, "nan", "null"} else "null"
        places = {meant: places["nan"], **{kind: place for kind, place in places.items() if kind != "nan"}}
    outer = [kind for kind in places if kind[0] != "[" and kind != "null"]
    for one, other in itertools.combinations(outer, 2):
        if not {one, other} <= _NUMBERS or {one, other} == {"wide", "float"}:
            said = [_SAID.get(k, "a number too long for a float" if k == "wide" else "a number") for k in (one, other)]
            raise DataError(
                f"The field '{name}' is {said[0]} at {places[one]}, but {said[1]} at {places[other]}. Correct one, "
                f"leave the field out of `columns`, or set types: {{{name}: str}} (or object, for values as they are).",
                "types clash",
            )
    levels = [{k[depth:] for k in places if k.count("[") == depth} for depth in range(_DEEPEST + 1)]
    levels[0].discard("null")
    depth = next((depth for depth, kinds in enumerate(levels) if kinds != {"list"}), _DEEPEST)
    if levels[depth] == {"text"} and depth < 2:
        return FieldType(Field(str, [None] * depth), None)
    dtype = _dtype(levels[depth], depth)
    if dtype is None:
        return FieldType(Field(object), None)
    if depth > 1:
        return FieldType(Field(object), partial(_nested, dtype, depth))
    return FieldType(Field(dtype, [None] * depth), partial(np.array, dtype=dtype) if depth else dtype)


def _dtype(kinds: set[str], depth: int) -> Any:
    if kinds == {"bool"}:
        return np.bool_
    if "float" in kinds:
        return np.float64 if kinds <= {"float", "int", "negative", "null"} else None
    if not kinds <= _NUMBERS or not (kinds or depth) or "huge" in kinds or {"unsigned", "negative"} <= kinds:
        return None
    return np.uint64 if "unsigned" in kinds else np.int64


def _nested(dtype: Any, depth: int, value: list[Any]) -> Any:
    return np.array(value, dtype) if depth == 1 else stacked_if_even([_nested(dtype, depth - 1, v) for v in value])
