"""MindSpore's schema files, which give each feature a type and a shape."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...engine import Array
from ...engine.spec import fits
from ...errors import ConfigError, DataError, require, require_choice, require_count
from ...storage.locations import PathName, is_url, read_small, shown
from .example import Values

_TYPES = (
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float16", "float32", "float64", "string"),
)


@dataclass(frozen=True)
class Declared:
    """A column of a schema."""

    name: str
    type: str
    rank: int
    shape: tuple[int, ...] | None
    wraps: bool = False

    def shape_for(self, count: int) -> tuple[int, ...]:
        if self.shape is None:
            return () if self.rank == 0 and count == 1 else (count,)
        fixed = math.prod(size for size in self.shape if size != -1)
        if count % fixed if -1 in self.shape else count != fixed:
            raise self._misfit(f"has {count} values, which do not fill the shape {list(self.shape)}")
        return tuple(count // fixed if size == -1 else size for size in self.shape)

    def cast(self, numbers: Array) -> Array:
        if self.type == "string":
            raise self._misfit("holds numbers, which cannot become a string")
        if not (self.wraps or fits(numbers, np.dtype(self.type))):
            raise DataError(
                f"the feature '{self.name}' has numbers from {numbers.min()} to {numbers.max()}, which {self.type} "
                "cannot hold. Give it a wider type in the schema, or set wrap: true to let them wrap round.",
                "breaks schema",
            )
        with np.errstate(all="ignore"):
            return numbers.astype(self.type)

    def convert(self, values: Values) -> Any:
        if not isinstance(values, list):
            return self.cast(values).reshape(self.shape_for(len(values)))[()]
        if self.type == "string":
            try:
                texts = np.array([value.decode() for value in values], object)
            except UnicodeDecodeError:
                raise self._misfit("is not UTF-8, so it needs the type uint8") from None
            return texts.reshape(self.shape_for(len(values))).tolist()
        if values and self.type not in ("uint8", "int8"):
            raise self._misfit(f"holds bytes, which can become uint8 or string but not {self.type}")
        if self.shape and self.shape[0] == -1 and len(self.shape) > 1:
            width = math.prod(self.shape[1:])
            if len(values) > 1 and max(map(len, values)) > width:
                raise self._misfit(f"has a value that is longer than the {width} bytes of its shape")
            values = [value.ljust(width) for value in values]
        array = np.frombuffer(b"".join(values), np.uint8).astype(self.type)
        return array if self.shape is None else array.reshape(self.shape_for(len(array)))

    def _misfit(self, problem: str) -> DataError:
        return DataError(f"the feature '{self.name}' {problem}. Correct the schema.", "breaks schema")


def load_schema(schema: PathName | Mapping[str, Any]) -> tuple[dict[str, Declared], int | None]:
    """The columns, in their order, and numRows."""
    place = "schema" if isinstance(schema, Mapping) else shown(schema)
    try:
        if isinstance(schema, Mapping):
            return _parsed(schema)
        path = os.fspath(schema) if is_url(schema) else os.path.expanduser(schema)
        return _parsed(json.loads(read_small(path, "a schema")))
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
    except (ValueError, RecursionError, FileNotFoundError, IsADirectoryError) as error:
        raise ConfigError(f"{place}: cannot read the schema as JSON ({error}).") from None


def _parsed(schema: Any) -> tuple[dict[str, Declared], int | None]:
    columns = schema.get("columns") if isinstance(schema, Mapping) else None
    require(
        columns and isinstance(columns, (Mapping, list)),
        'a schema needs columns, as in {"columns": {"label": {"type": "int64", "rank": 0}}}.',
    )
    if isinstance(columns, Mapping):
        pairs = sorted(columns.items(), key=lambda pair: str(pair[0]))
    else:
        pairs = [(column.get("name") if isinstance(column, Mapping) else None, column) for column in columns or ()]
    declared = {column.name: column for column in (_declared(*pair) for pair in pairs)}
    require(len(declared) == len(pairs), "a column is listed twice.")
    require_count("numRows", rows := schema.get("numRows", 0), 0)
    return declared, rows or None


def _declared(name: Any, column: Any) -> Declared:
    require(isinstance(name, str) and isinstance(column, Mapping), f"a column needs a name and a type: {column!r:.60}.")
    for key in column:
        require_choice(f"A key of '{name}'", key, ("name", "type", "rank", "shape", "t_impl"))
    require_choice(f"The type of '{name}'", column.get("type"), _TYPES)
    require_count(f"The rank of '{name}'", rank := column.get("rank", 1), 0)
    shape = column.get("shape")
    if shape is not None:
        sound = isinstance(shape, (list, tuple)) and all(type(n) is int and (n > 0 or n == -1) for n in shape)
        require(sound and shape.count(-1) <= 1, f"the shape of '{name}' must be positive sizes and at most one -1.")
    return Declared(name, column["type"], rank, tuple(shape) if shape else None if shape is None else ())
