"""The files of one table: their blocks under one numbering, and their columns under one schema."""

import importlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from ...engine import Indices
from ...errors import DataError, log
from ...storage.ranges import RangeFile
from ..tables.values import chosen_columns
from .library import is_damage, pa
from .schema import clash, class_names, is_tensor, leaves, plain, widened

#: A block is decoded in parts of about this size, so that a huge one never lies in memory as a whole.
PART_BYTES = 8 << 20
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


class Shard:
    """One file. A format's subclass sets `schema`, `rows` and `sizes` in `_describe`."""

    #: The format's name, for messages.
    kind: str
    schema: Any
    #: For each block: its rows, and about how many bytes they take.
    rows: Sequence[int] | Indices
    sizes: Sequence[int] | Indices

    def __init__(self, path: str, constants: dict[str, Any]) -> None:
        self.file, self.constants = RangeFile(path), constants
        with self.damage_named(f"this is not {self.kind}, or it is cut short", "Correct the path, or copy it again."):
            self._describe()
        self.file.close()

    def _describe(self) -> None:
        raise NotImplementedError

    @cached_property
    def names(self) -> Counter[str]:
        """How often each column occurs."""
        return Counter(self.schema.names)

    def row_bytes(self, names: list[str]) -> int:
        """About what these columns of a row take when they are decoded."""
        return int(sum(self.sizes) // sum(self.rows))

    def bounds(self, block: int, name: str) -> tuple[Any, Any] | None:
        """The least and the greatest of a column's single values, if the file states them."""
        return None

    def batches(self, block: int, names: list[str]) -> Iterator[Any]:
        """A block's rows in parts, with at least those of these columns that the file has."""
        raise NotImplementedError

    def has_nulls(self, name: str) -> bool:
        """Whether a column may have missing values."""
        blocks = (block for block, rows in enumerate(self.rows) if rows)
        return any(has_nulls(batch.column(name)) for block in blocks for batch in self.batches(block, [name]))

    @contextmanager
    def damage_named(self, what: str, advice: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_damage(error):
                raise
            reason = " ".join(str(error).split()).rstrip(".")
            raise DataError(f"{self.file.name}: {what} ({reason[:200]}). {advice}", "damaged file") from None


class Shards:
    def __init__(self, shards: list[Shard], columns: Sequence[str] | None) -> None:
        self.all = shards
        self.filled = [shard for shard in shards if sum(shard.rows)]
        if not self.filled:
            raise DataError(f"{shards[0].file.name}: there are no rows. Correct the path.")
        table = [(n, b, rows) for n, shard in enumerate(self.filled) for b, rows in enumerate(shard.rows) if rows]
        #: For each block that has rows: its file, its number there, and its length.
        self.files, self.numbers, self.rows = np.array(table, np.int64).T.copy()
        self.starts: Indices = np.cumsum(self.rows) - self.rows
        self.class_names = self._class_names(columns)
        kinds = self._kinds()
        self.present = list(kinds)
        own = [name for name in kinds if not _PANDAS_INDEX.fullmatch(name)] or None
        self.names = chosen_columns(own if columns is None else columns, kinds, self.filled[0].file.name)
        self.types = {name: widened(name, {k: s.file.name for k, s in kinds[name].items()}) for name in self.names}
        for name in self.names:
            self._check(name, kinds[name])

    def _distinct(self) -> Iterator[Shard]:
        """The files whose schema is not that of the one before. Equal ones come to share one object."""
        last = None
        for shard in self.filled:
            if last is not None and shard.schema.equals(last.schema, check_metadata=True):
                shard.schema = last.schema
                if shard.constants.keys() == last.constants.keys() and None not in last.constants.values():
                    continue
            yield (last := shard)

    def _kinds(self) -> dict[str, dict[Any, Shard]]:
        kinds: dict[str, dict[Any, Shard]] = {}
        for shard in self._distinct():
            own = {field.name: plain(field.type) for field in shard.schema}
            for name, value in shard.constants.items():
                own.setdefault(name, {int: pa.int64(), str: pa.string()}.get(type(value), pa.null()))
            for name, kind in own.items():
                kinds.setdefault(name, {}).setdefault(kind, shard)
        return kinds

    def _class_names(self, columns: Sequence[str] | None) -> dict[str, list[str]]:
        found: dict[str, tuple[list[str], str]] = {}
        for shard in self._distinct():
            for name, names in class_names(shard.schema).items():
                old, file = found.setdefault(name, (names, shard.file.name))
                if old != names and (columns is None or name in columns):
                    raise clash(name, f"one of {old!r:.60}", file, f"one of {names!r:.60}", shard.file.name)
        return {name: names for name, (names, _) in found.items()}

    def _check(self, name: str, kinds: dict[Any, Shard]) -> None:
        wanted = self.types[name]
        for shard in self._distinct():
            if shard.names[name] > 1:
                raise DataError(f"{shard.file.name} has two columns '{name}'. Leave them out of `columns`.")
            axes = getattr(shard.schema.field(name).type, "permutation", None) if name in shard.names else None
            if axes and axes != sorted(axes):
                raise DataError(
                    f"{shard.file.name}: the tensors in '{name}' are stored transposed. Write them in C order."
                )
            if name not in shard.names and name not in shard.constants:
                log.warning("%s has no column '%s', so its rows get missing values there.", shard.file.name, name)
            elif name not in shard.names or shard.schema.field(name).type != wanted:
                importlib.import_module("pyarrow.compute")  # For casts: here, and not in each forked worker.
        # Only the values can tell whether 64-bit integers fit a float, or one of the other sign.
        wide = {pa.int64(), pa.uint64()}
        for kind in (kind for kind in kinds if wide & set(leaves(kind)) - set(leaves(wanted))):
            for block, shard in enumerate(self.filled[number] for number in self.files):
                if name in shard.names and plain(shard.schema.field(name).type) == kind:
                    try:
                        for batch in shard.batches(int(self.numbers[block]), [name]):
                            batch.column(name).cast(wanted)
                    except pa.ArrowInvalid as error:
                        other = next(k for k in kinds if k != kind and not pa.types.is_null(k))
                        raise clash(name, kind, shard.file.name, other, kinds[other].file.name, f" ({error})") from None

    def decode(self, block: int, names: list[str] | None = None) -> Iterator[Any]:
        """A block's parts, with these columns in this order and in their common types."""
        shard, number, names = self.filled[self.files[block]], int(self.numbers[block]), names or self.names
        count = 0
        with shard.damage_named(f"block {number} cannot be decoded", "Copy the file again, or set on_error."):
            for batch in shard.batches(number, names):
                if batch.num_rows:
                    yield pa.RecordBatch.from_arrays([self._column(shard, batch, name) for name in names], names)
                    count += batch.num_rows
            if count != self.rows[block]:
                raise pa.ArrowInvalid(f"it has {count} of {self.rows[block]} rows")

    def _column(self, shard: Shard, batch: Any, name: str) -> Any:
        wanted = self.types[name]
        if name in shard.names:
            array = batch.column(name)
            if pa.types.is_dictionary(array.type):
                array = array.dictionary.cast(plain(array.type)).take(array.indices)
            array = _with_shapes(array)
            if isinstance(array, pa.ExtensionArray) and array.type != wanted:
                array = array.storage
            return array if array.type == wanted else array.cast(wanted)
        if shard.constants.get(name) is None:
            return pa.nulls(batch.num_rows, wanted)
        return pa.repeat(shard.constants[name], batch.num_rows).cast(wanted)

    def has_nulls(self, name: str) -> bool:
        return any(
            shard.has_nulls(name) if name in shard.names else shard.constants.get(name) is None for shard in self.filled
        )

    def look_sorted(self) -> bool:
        """Whether the first and the last block have no value of some column in common."""
        first, last = self.filled[0], self.filled[-1]
        for name in self.names:
            one, other = first.bounds(int(self.numbers[0]), name), last.bounds(int(self.numbers[-1]), name)
            with suppress(TypeError):
                if one and other and (one[1] < other[0] or other[1] < one[0]):
                    return True
        return first.constants != last.constants

    def origin(self, index: int) -> str:
        file = self.files[np.searchsorted(self.starts, index, "right") - 1]
        return f"{self.filled[file].file.name} row {index - self.starts[np.searchsorted(self.files, file)]}"


def _with_shapes(array: Any) -> Any:
    """With the tensors in it, at any depth, as lists of lists."""
    kind = array.type
    if not any(map(is_tensor, leaves(kind))):
        return array
    if is_tensor(kind):
        return _nested(array)
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(_with_shapes, array.flatten())), kind.names, mask=array.is_null())
    ends = np.cumsum([0, *array.value_lengths().fill_null(0).to_pylist()])
    return pa.LargeListArray.from_arrays(ends, _with_shapes(array.flatten()), mask=array.is_null())


def _nested(tensors: Any) -> Any:
    """Tensors are stored flat. As lists of lists they keep their shape."""
    flat, (outer, *inner) = tensors.storage, tensors.type.shape
    items = flat.values.slice(flat.offset * flat.type.list_size, len(flat) * flat.type.list_size)
    for size in reversed(inner):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    return pa.FixedSizeListArray.from_arrays(items, outer, mask=flat.is_null())


def has_nulls(array: Any) -> bool:
    while not array.null_count and hasattr(array, "values"):
        array = array.values
    return bool(array.null_count)
