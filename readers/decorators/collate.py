"""Turns the rows of a chunk into one batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import DecoratedReader
from ..engine import Absent, Array, Chunk, Column, Field, Role, Roles, Sample, Spec, describe, require_fields, roles_of
from ..engine.roles import padding_for
from ..engine.spec import names_in
from ..errors import ConfigError, DataError, require, suggest

#: TRL and transformers mark the tokens to learn in these fields.
LEARNED_MASKS = ("completion_mask", "assistant_masks")
#: What fields are, by their names in those libraries, unless they have a role.
USUAL_ROLES = {
    "labels": Role("token_labels"),
    **dict.fromkeys(("attention_mask", "decoder_attention_mask", *LEARNED_MASKS), Role("attention_mask")),
    **dict.fromkeys(("token_type_ids", "position_ids", "segment_ids"), Role("value", fill=0)),
}


class Collate:
    """Stacks each field, or else pads it, joins it with LoD offsets or leaves it a list, as asked. See `Batch`."""

    def __init__(
        self,
        step: DecoratedReader,
        pad: bool | Sequence[str],
        pad_value: float | Mapping[str, float],
        lod: Sequence[str],
        lists: Sequence[str],
    ) -> None:
        self.pad_all = pad is True
        self.padded = names_in([] if isinstance(pad, bool) else pad)
        self.roles = roles_of(step) if pad else {}
        only_one = len(self.padded) == 1 and pad_value and not isinstance(pad_value, Mapping)
        self.pad_value: Any = {self.padded[0]: pad_value} if only_one else pad_value
        self.lists, lod = names_in(lists), names_in(lod)
        self.named = [*self.padded, *lod, *self.lists]
        self.only_stacks = not (self.pad_all or self.named or pad_value)
        require(len(set(self.named)) == len(self.named), "A field may be in only one of pad, lod and lists.")
        spec = step.source.spec if lod else {}
        require_fields(lod, spec, "batch")
        self.lod_levels = {name: max(1, spec[name].lod_level) for name in lod}

    def __call__(self, chunk: Chunk, origin: Callable[[int], str]) -> Sample:
        require_fields(self.named, chunk.columns, "batch")
        for name in self.pad_value.keys() - chunk.columns.keys() if isinstance(self.pad_value, Mapping) else ():
            raise ConfigError(
                f"pad_value names the field '{name}', which the samples lack. {suggest(name, chunk.columns)}"
            )
        roles = {**_usual_roles(chunk.columns, self.pad_value), **self.roles} if self.pad_all or self.padded else {}
        batch: Sample = {}
        for name, column in chunk.columns.items():
            try:
                made = self._field(name, column, roles)
            except _Unlike as unlike:
                rows = list(dict.fromkeys(unlike.args))
                places = [origin(int(chunk.origins[row])) for row in rows]
                raise self._unequal(name, [column[row] for row in rows], places) from None
            if (own := self.roles.get(f"{name}_length")) and own.of == name:  # A spectrogram counts its own frames.
                made.pop(f"{name}_length", None)
            for extra in made.keys() - {name}:
                require(
                    extra not in chunk.columns, f"batch would replace the field '{extra}'. Rename that field first."
                )
            batch.update(made)
        return batch

    def _unequal(self, name: str, values: list[Any], places: list[str]) -> DataError:
        """It offers only those options that can take the values."""
        found = [f"{_shown(value)} in {place}" for value, place in zip(values, places, strict=True)]
        nulls = " For nulls, use the reader's fill option, or filter." if any(v is None for v in values) else ""
        if len(values) == 1:
            problem = f"its own items differ in shape ({found[0]}), so they make no array"
        else:
            problem = f"it is {found[0]}, but {found[1]}"
        fields = list(map(describe, values))
        if name in self.lod_levels or not all(field.numeric and field.shape for field in fields):
            options = "lists"
        elif len(values) == 1:
            options = "lod or lists"
        else:
            options = "pad, lod or lists" if len(fields[0].shape) == len(fields[1].shape) else "lists"
        return DataError(
            f"Cannot batch the field '{name}': {problem}. Make them alike, or name the field in batch's {options} "
            f"option.{nulls}",
            "unequal samples",
        )

    def _field(self, name: str, column: Column, roles: Roles) -> Sample:
        if name in self.lists:
            return {name: [None if value is Absent.FIELD else value for value in column]}
        if isinstance(column, list):
            absent = [value is Absent.FIELD for value in column]
            if any(absent):
                if all(absent):
                    return {}
                raise _Unlike(absent.index(False), absent.index(True))
        if name in self.lod_levels:
            return _with_offsets(name, column, self.lod_levels[name])
        if name in self.padded or (self.pad_all and _paddable(column)):
            return _padded(name, column, roles, self.pad_value)
        return {name: _stacked(column)}

    def spec(self, spec: Spec, rows: int | None) -> Spec:
        """The spec of a batch of `rows` samples."""
        require_fields(self.named, spec, "batch")
        batch = {}
        for name, field in spec.items():
            if name in self.lod_levels:
                batch[name] = Field(field.dtype, (None, *field.shape[1:]), self.lod_levels[name])
                for level in range(self.lod_levels[name]):
                    batch[_lod_name(name, level)] = Field(np.int64, [rows + 1 if rows and not level else None])
            elif (name in self.lists or not field.numeric) and (field.lod_level or None in field.shape):
                batch[name] = Field(field.dtype, field.shape, max(field.lod_level, 1) + 1)
            else:
                batch[name] = Field(field.dtype, (rows, *field.shape))
                if name in self.padded or (self.pad_all and name not in self.lists and field.numeric and field.shape):
                    batch[f"{name}_length"] = Field(np.int64, [rows])
                    if len(field.shape) > 1:
                        batch[f"{name}_shape"] = Field(np.int64, [rows, len(field.shape)])
                elif field.lod_level > 1:
                    batch[name] = Field(field.dtype, field.shape, field.lod_level + 1)
        return batch


def _usual_roles(columns: Mapping[str, Column], pad_value: object) -> Roles:
    """Also under a prefix, as in `chosen_labels`. Without `input_ids`, one `pad_value` may be meant for labels."""
    of_tokens = isinstance(pad_value, Mapping) or not pad_value or any("input_ids" in str(name) for name in columns)
    return {
        name: role
        for name, column in columns.items()
        for usual, role in USUAL_ROLES.items()
        if f"_{name}".endswith(f"_{usual}") and (usual != "labels" or (of_tokens and _holds_ids(column)))
    }


def _holds_ids(column: Column) -> bool:
    return all(field.dtype.kind in "iu" and len(field.shape) == 1 for field in map(describe, column[:1]))


def batch_length(batch: Sample | Sequence[Any]) -> int:
    """The number of samples in a batch of fields, or in a list of samples."""
    if not isinstance(batch, dict):
        return len(batch)
    offsets = [value for name, value in batch.items() if name.endswith("_lod") and name[:-4] in batch]
    sized = (len(value) for value in batch.values() if isinstance(value, list) or getattr(value, "ndim", 0) > 0)
    return len(offsets[0]) - 1 if offsets else next(sized, 1)


class _Unlike(Exception):
    """Holds the numbers of two rows that do not fit together, or of one whose own items do not."""


def _shown(value: Any) -> str:
    if value is None:
        return "missing (None)"
    return "absent" if value is Absent.FIELD else str(describe(value))


def _lod_name(name: str, level: int) -> str:
    return f"{name}_lod{level + 1 if level else ''}"


def _paddable(column: Column) -> bool:
    if type(column[0]) in (str, bytes):
        return False
    field = describe(next((value for value in column if describe(value).shape != (0,)), column[0]))
    return field.numeric and bool(field.shape)


def _numeric(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind not in "USO"
    return isinstance(value, (int, float, complex, list, tuple)) or hasattr(value, "__dlpack__")


def _arrays(column: Column, same_from_axis: int | None) -> list[Array]:
    """The values as arrays of one rank and dtype, and of one shape from the given axis on."""
    arrays = []
    for row, value in enumerate(column):
        try:
            arrays.append(np.asarray(value))
        except ValueError:
            raise _Unlike(row) from None
    # An empty Python list says nothing about its dtype or its inner axes.
    blank = [isinstance(value, (list, tuple)) and not value for value in column]
    model = blank.index(False) if False in blank else 0
    like = np.empty(0, np.int64) if blank[model] else arrays[model]
    for row, array in enumerate(arrays):
        if blank[row] and like.ndim:
            arrays[row] = array = np.empty((0, *like.shape[1:]), like.dtype)
        unlike_shape = same_from_axis is not None and array.shape[same_from_axis:] != like.shape[same_from_axis:]
        if unlike_shape or array.ndim != like.ndim or array.dtype.kind in "USO":
            raise _Unlike(model, row if row != model else _unlike_row(arrays, model))
    return arrays


def _unlike_row(arrays: list[Array], model: int) -> int:
    """For a model that holds no numbers itself: a row that does."""
    return next((row for row, array in enumerate(arrays) if array.dtype.kind not in "USO"), model)


def _stacked(column: Column) -> Any:
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "USO":
            return column.tolist()
        return column if column.flags.carray else column.copy()
    if (types := set(map(type, column))) in ({str}, {bytes}):
        return list(column)
    if types in ({int}, {float}, {bool}):
        array = np.array(column)
        if type(column[0]) is int and array.dtype.kind not in "iu":  # NumPy would round 64-bit hashes to floats.
            return np.array(column, np.uint64) if min(column) >= 0 and max(column) < 1 << 64 else list(column)
        return array
    numeric = [_numeric(value) for value in column]
    if not any(numeric) or any(
        not number and isinstance(value, (list, tuple)) for number, value in zip(numeric, column, strict=True)
    ):
        return list(column)
    return np.stack(_arrays(column, 0))


def _padded(name: str, column: Column, roles: Roles, pad_value: float | Mapping[str, float]) -> Sample:
    arrays = _arrays(column, None)
    require(arrays[0].ndim, f"batch cannot pad the field '{name}': it holds single values, not sequences.")
    shapes = np.array([array.shape for array in arrays], np.int64)
    dtype = np.result_type(*{array.dtype for array in arrays})
    fill = padding_for(name, dtype, roles, pad_value)
    fits = dtype.kind in "fc" or np.array(fill).astype(dtype) == fill
    require(fits, f"pad_value {fill} does not fit the field '{name}', which is {dtype}. Use cast, or give another.")
    if isinstance(column, np.ndarray) and column.dtype == dtype:
        return _with_sizes(name, _stacked(column), shapes)
    values = np.full((len(arrays), *shapes.max(axis=0)), fill, dtype)
    for row, array in zip(values, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return _with_sizes(name, values, shapes)


def _with_sizes(name: str, values: Array, shapes: Array) -> Sample:
    made = {name: values, f"{name}_length": shapes[:, 0].copy()}
    return {**made, f"{name}_shape": shapes} if shapes.shape[1] > 1 else made


def _with_offsets(name: str, column: Column, levels: int) -> Sample:
    items, made = list(column), {}
    try:
        for level in range(levels):
            # TFRecord, for one, gives a list of one string as that string.
            items = [[item] if isinstance(item, (str, bytes)) else item for item in items]
            made[_lod_name(name, level)] = np.cumsum([0, *map(len, items)], dtype=np.int64)
            if level < levels - 1:
                items = [inner for item in items for inner in item]
        if not all(map(_numeric, items)):
            return {name: [value for item in items for value in item], **made}
        return {name: np.concatenate(_arrays(items or [[]], 1)), **made}
    except (TypeError, _Unlike) as error:
        if levels == 1 and isinstance(error, _Unlike):
            raise
        raise DataError(
            f"The field '{name}' does not hold like sequences nested {levels} deep, as batch's lod option needs."
        ) from None
