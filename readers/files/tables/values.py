"""The options that all tables share, and the rules for numbers and missing values."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...engine import Field
from ...errors import ConfigError, require, suggest
from ..writer import narrowed

_TRUTH = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}
#: pandas writes 3.0 for 3 in a column with gaps.
_WHOLE = re.compile(r"([+-]?[0-9]{1,40})(?:\.0*)?")


def chosen_columns(columns: Sequence[str] | None, present: Collection[str], where: str) -> list[str]:
    if columns is None:
        return list(present)
    names = [columns] if isinstance(columns, str) else list(columns)
    require(names and len(set(names)) == len(names), f"columns must name one or more columns, each once: {names}.")
    require_columns("columns", names, present, where)
    return names


def require_columns(option: str, names: Collection[str], present: Collection[str], where: str) -> None:
    for name in names:
        if name not in present:
            raise ConfigError(
                f"{where}: {option} names '{name}', but there is no such column. {suggest(name, present)}"
            )


def parse_types(types: Mapping[Any, Any] | None) -> dict[str, np.dtype[Any]]:
    dtypes = {}
    for name, kind in (types or {}).items():
        dtypes[str(name)] = Field("int64" if kind in ("int", int) else kind).dtype
        require(
            kind is not None and dtypes[str(name)].kind in "biufUO",
            f"The type of '{name}' cannot be {kind!r}. Use a name such as int64, float32, bool or str.",
        )
    return dtypes


def missing_value(name: str, field: Field, fill: Mapping[str, Any]) -> Any:
    """What stands for a missing value: the user's choice, or else NaN among single floats, or else None."""
    if name not in fill:
        return field.dtype.type(math.nan) if field.dtype.kind == "f" and not field.shape else None
    value = fill[name]
    try:
        if field.numeric:
            if np.ndim(value) != len(field.shape):
                raise ValueError
            return as_numbers(value, field.dtype)
        if field.dtype.kind == "S" and isinstance(value, str):
            return value.encode()
        if field.dtype.kind == "U" and not isinstance(value, list if field.shape else str):
            raise ValueError
    except ValueError:
        raise ConfigError(f"fill gives {value!r} for '{name}', which is {field}. Give a value of that kind.") from None
    return value


def as_numbers(value: Any, dtype: np.dtype[Any]) -> Any:
    """A number, its text or a list of numbers, in this dtype. ValueError: that would change a whole number."""
    if isinstance(value, str):
        return from_text(value, dtype)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError("it is no number")
    return narrowed("", array, dtype)[()]


def from_text(text: str, dtype: np.dtype[Any]) -> Any:
    text = text.strip()
    if dtype.kind == "b" and text.lower() in _TRUTH:
        return np.bool_(_TRUTH[text.lower()])
    if dtype.kind == "f" and "_" not in text:
        number = float(text)
        if dtype.itemsize == 8 or not float(np.finfo(dtype).max) < abs(number) < math.inf:
            return dtype.type(number)
    if dtype.kind in "iu" and (whole := _WHOLE.fullmatch(text)):
        bits = 8 * dtype.itemsize - (dtype.kind == "i")
        if (-(1 << bits) if dtype.kind == "i" else 0) <= (integer := int(whole[1])) < 1 << bits:
            return dtype.type(integer)
    raise ValueError("it does not fit")


def stacked_if_even(items: list[Any]) -> Any:
    """Arrays of one shape become one array. Otherwise they stay a list."""
    even = items and all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items)
    return np.stack(items) if even else items


def column_from_text(cells: Sequence[str], dtype: np.dtype[Any]) -> Any:
    """`from_text` for many cells. None: one of them needs a closer look."""
    if dtype.kind == "b" or "_" in (joined := "".join(cells)) or not joined.isascii():
        return None
    try:
        wide = np.fromiter(map(float if dtype.kind == "f" else int, cells), dtype.kind.replace("u", "i") + "8")
        if dtype.kind != "f":
            return narrowed("", wide, dtype)
    except (ValueError, OverflowError):
        return None
    return wide.astype(dtype, copy=False) if np.abs(wide).max() <= np.finfo(dtype).max else None
