"""Steps that choose, rename and convert fields."""

import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from ..base import ReaderBase, Reorder
from ..engine import Array, Chunk, Column, Field, Job, Sample, Spec, Traits, describe, stands_in_for, walk
from ..engine.chain import runs_users_code
from ..engine.spec import fits, names_in
from ..errors import ConfigError, DataError, require
from ..transform import Transform


def field_names(option: str, names: str | Sequence[str]) -> tuple[str, ...]:
    """Read an option that is one field's name, or a list of them."""
    listed = tuple(names_in(names))
    valid = listed and all(isinstance(name, str) for name in listed) and len(set(listed)) == len(listed)
    require(valid, f"{option} must name one or more fields, each once, not {names!r}.")
    return listed


class _Relabel(Transform):
    """A step that leaves values alone, and so treats a sample, a chunk's columns and a spec alike."""

    def output_spec(self, spec: Spec) -> Spec:
        if not stands_in_for(self, "apply_chunk", "apply"):  # An override may need real values.
            return super().output_spec(spec)
        return self.apply(spec) or {}


class Select(_Relabel):
    """Keeps only some fields.

    Args:
        columns: Their names, in the order wanted.

    Example:
        - select: [image, label]
    """

    def __init__(self, source: ReaderBase, columns: Sequence[str]) -> None:
        names = field_names("columns", columns)
        self.set_traits(needs=names, keeps=names, lets_go=True)

    def apply(self, sample: Sample) -> Sample:
        return {name: sample[name] for name in self.traits.needs if name in sample}

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk:
        return chunk.with_columns(self.apply(chunk.columns))


class Rename(_Relabel):
    """Renames fields.

    Args:
        columns: Maps each old name to its new one.

    Example:
        - rename: {columns: {img: image}}
    """

    def __init__(self, source: ReaderBase, columns: Mapping[str, str]) -> None:
        require(isinstance(columns, Mapping), f"columns must map old names to new ones, not {columns!r}.")
        names = field_names("columns", list(columns))
        self.columns = dict(zip(names, field_names("The new names", list(columns.values())), strict=True))
        self.set_traits(needs=names, renames=self.columns)

    def apply(self, sample: Sample) -> Sample:
        for old, new in self.columns.items():
            if new in sample and new not in self.columns:
                raise ConfigError(f"rename cannot call '{old}' '{new}': that field exists. Drop it with select first.")
        return {self.columns.get(name, name): value for name, value in sample.items()}

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk:
        return chunk.with_columns(self.apply(chunk.columns))


class Cast(Transform):
    """Converts fields to another type of number. A value that does not fit is a bad sample.

    Floats are cut toward zero. Text, if named, is read as a number.

    Args:
        dtype: Such as int32 or float32.
        columns: The fields to convert. By default every field of numbers, but not booleans.
        wrap: Lets integers wrap round and floats become infinite, as NumPy does.

    Example:
        - cast: {dtype: int32, columns: [input_ids]}
    """

    traits = Traits(unsaved=("wrap",))

    def __init__(
        self, source: ReaderBase, dtype: Any, columns: Sequence[str] | None = None, wrap: bool = False
    ) -> None:
        self.wrap = wrap
        self.dtype = Field(dtype).dtype
        require(
            dtype is not None and self.dtype.kind in "biufc",
            f"dtype must be numeric, such as int32 or float32, not {dtype!r}.",
        )
        self.set_traits(needs=() if columns is None else field_names("columns", columns))

    @cached_property
    def _narrowing_reader(self) -> Any:
        """A file reader that can make int32 itself, if no step in between looks at the values."""
        *steps, _ = walk(self)
        plain = all(type(step).load_rows is Reorder.load_rows for step in steps[1:]) and not runs_users_code(self)
        return steps[0] if plain and self.dtype == np.int32 and not self.traits.needs else None

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        with getattr(self._narrowing_reader, "as_int32", nullcontext)():
            return super().load_rows(tickets, job)

    def _wanted(self, name: str, value: Any) -> bool:
        if self.traits.needs:
            return name in self.traits.needs
        return (value if isinstance(value, (Field, np.ndarray)) else describe(value)).dtype.kind in "iufc"

    def output_spec(self, spec: Spec) -> Spec:
        return {
            name: Field(self.dtype, field.shape, field.lod_level) if self._wanted(name, field) else field
            for name, field in spec.items()
        }

    def apply(self, sample: Sample) -> Sample:
        return {name: self._cast(name, value) if self._wanted(name, value) else value for name, value in sample.items()}

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        columns: dict[str, Column] = {}
        for name, column in chunk.columns.items():
            if isinstance(column, list) or column.dtype.kind not in "biufc":
                if not self.traits.needs or name in self.traits.needs:
                    columns[name] = [self._cast(name, v) if self._wanted(name, v) else v for v in column]
            elif self._wanted(name, column) and column.dtype != self.dtype:
                if not (self.wrap or fits(column, self.dtype)):
                    return None
                columns[name] = cast = job.empty((self.facts.uid, name), column.shape, self.dtype)
                with np.errstate(invalid="raise", over="ignore"):
                    np.copyto(cast, column, casting="unsafe")
        return chunk.updated(columns)

    def _cast(self, name: str, value: Any) -> Any:
        if isinstance(value, (list, tuple)) and (not value or isinstance(value[0], (list, tuple, np.ndarray))):
            return [self._cast(name, item) for item in value]  # It may be ragged.
        if isinstance(value, bytes):
            raise ConfigError(f"cast cannot convert the field '{name}': it holds bytes. Decode it first.")
        try:
            array = np.asarray(value)
            if array.dtype.kind == "O" or (array.dtype.kind == "U" and self.dtype.kind == "b"):
                raise ValueError("it is no number")
            if array.dtype.kind == "U" and not self.wrap and self.dtype.kind in "if":
                array = array.astype(f"{self.dtype.kind}8")
            if not (self.wrap or fits(array, self.dtype)):
                raise ValueError("it is out of range: use a wider type")
            with np.errstate(invalid="raise", over="ignore"):
                array = array.astype(self.dtype, copy=False)
        except (ValueError, TypeError, ArithmeticError) as error:
            comma = isinstance(value, str) and re.fullmatch(r"[\s\d.+-]*\d,[\d.,\s]+", value)
            advice = " For a CSV's commas in numbers, set its `types` and `decimal` or `thousands`." if comma else ""
            raise DataError(
                f"the field '{name}' is {value!r:.60}, which cannot become {self.dtype} ({error}).{advice}",
                "cannot be cast",
            ) from None
        return array if array.ndim else array[()]
