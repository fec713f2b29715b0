"""What `parquet` and `arrow` share: samples from decoded blocks."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ...engine import Array, Chunk, Column, Epoch, Field, Indices, Job, Role, Sample, Spec, Traits, detached
from ...errors import DataError, require_count, warn_once
from ...file_reader import FileReader
from ...storage.concurrency import together
from ...storage.locations import Paths, is_url, read_bytes, shown
from ...storage.ranges import sampled_digest
from ..tables.paths import listed, partition_values
from ..tables.values import missing_value, require_columns
from .blocks import OpenBlocks
from .columns import StoredPath, dense, getter
from .gather import Allocate, gather, runs
from .schema import field_of, is_file
from .shards import Shard, Shards

#: By default a window has this many blocks and rows if they fit these bytes, within the last two bounds.
_WINDOW_BLOCKS, _WINDOW_ROWS, _WINDOW_BYTES, _FEWEST_BLOCKS, _MOST_BLOCKS = 16, 16_000, 512 << 20, 4, 64
#: More blocks are mixed where rows are small or look sorted. Each block that a batch draws on costs some time.
_WIDE_BYTES, _MOST_SMALL_BLOCKS, _SMALL_ROW = 128 << 20, 1024, 256


class BlockTable(FileReader):
    traits = Traits(unsaved=("path", "cache_mb"))
    _shard_class: type[Shard]

    def __init__(
        self,
        path: Paths,
        columns: Sequence[str] | None = None,
        fill: Mapping[str, Any] | None = None,
        window_blocks: int | None = None,
        cache_mb: int = 256,
    ) -> None:
        require_count("window_blocks", 1 if window_blocks is None else window_blocks)
        require_count("cache_mb", cache_mb, 0)
        given = listed(path)
        files = self._files(given)
        constants = dict(zip(files, partition_values(files, given), strict=True))
        self._shards = Shards(together(lambda file: self._shard_class(file, constants[file]), files, files), columns)
        #: For each column of class numbers, their names.
        self.class_names = {name: names for name, names in self._shards.class_names.items() if name in self._types}
        self.set_traits(roles={name: Role("class", classes=tuple(names)) for name, names in self.class_names.items()})
        require_columns("fill", fill or {}, self._shards.present, shown(files[0]))
        self._missing = {name: missing_value(name, field_of(kind), fill or {}) for name, kind in self._types.items()}
        self._holds_files = {name for name, kind in self._types.items() if _holds_files(kind)}
        self.former_window_blocks = window_blocks or self._fitting_window()
        self.window_blocks = window_blocks or self._wide_window()
        self._blocks = OpenBlocks(self.window_blocks, cache_mb << 20)
        self._epoch: Epoch | None = None

    def _files(self, given: list[str]) -> list[str]:
        raise NotImplementedError

    @property
    def _types(self) -> dict[str, Any]:
        return self._shards.types

    def _fitting_window(self) -> int:
        blocks, size = len(self._shards.rows), sum(int(sum(shard.sizes)) for shard in self._shards.filled)
        wanted = max(_WINDOW_BLOCKS, _WINDOW_ROWS * blocks // len(self))
        return max(_FEWEST_BLOCKS, min(wanted, _WINDOW_BYTES * blocks // max(size, 1), _MOST_BLOCKS))

    def _wide_window(self) -> int:
        row = self._shards.filled[0].row_bytes(self._shards.names)
        size = max(row * len(self) // len(self._shards.rows), 1)
        usual = min(self.former_window_blocks, _WINDOW_BYTES // size)
        wide = min(_WIDE_BYTES // size, _MOST_SMALL_BLOCKS)
        return max(
            _FEWEST_BLOCKS, wide if wide > usual and (row <= _SMALL_ROW or self._shards.look_sorted()) else usual
        )

    def __len__(self) -> int:
        return int(self._shards.starts[-1] + self._shards.rows[-1])

    def block_starts(self) -> Indices:
        return self._shards.starts

    def origin(self, index: int) -> str:
        return self._shards.origin(index)

    def fingerprint(self) -> Any:
        return sampled_digest([shard.file for shard in self._shards.filled])

    def natural_spec(self) -> Spec:
        return self._fields

    @cached_property
    def _fields(self) -> Spec:
        fields = {name: field_of(kind) for name, kind in self._types.items()}
        for name, field in fields.items():
            if field.dtype.kind != "O" and self._missing[name] is None and self._shards.has_nulls(name):
                fields[name] = Field(object)
        return fields

    def close(self) -> None:
        self._blocks.close()
        for shard in self._shards.filled:
            shard.file.close()

    # Reading

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        # On another number of ranks, each reads from the windows of several old ones.
        window = max(self.window_blocks, self.former_window_blocks)  # Old states and `mix` go by the latter.
        self._blocks.window = window * max(job.epoch.lanes if job.epoch.shard_offset else 1, 1)
        if job.epoch != self._epoch:
            self._epoch, self._blocks.decoded = job.epoch, []
        decoded = self._blocks.decoded
        if len(decoded) > 4 * _MOST_BLOCKS and len(decoded) > 4 * len(set(decoded)):
            warn_once(
                ("jumps", self.facts.uid),
                f"{self.step_name} decodes the same blocks again and again, because its rows are asked for in no "
                "order. Put `shuffle` before other steps that reorder, or raise cache_mb to the data's decoded size.",
            )
        del decoded[: -64 * _MOST_BLOCKS]
        return super().load_rows(tickets, job)

    def read(self, index: int) -> Sample:
        columns = self._gather(np.array([index]), lambda _, shape, dtype: np.empty(shape, dtype))
        return {name: column[0] for name, column in columns.items()}

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        return self._gather(indices, lambda at, shape, dtype: job.empty((self.facts.uid, at), shape, dtype))

    def _gather(self, indices: Indices, allocate: Allocate) -> dict[str, Column]:
        order = np.argsort(indices)
        numbers = np.searchsorted(self._shards.starts, indices[order], "right") - 1
        rows = dict(runs(numbers, indices[order] - self._shards.starts[numbers]))
        wanted = []
        for block, own in zip(self._blocks.get(list(rows), self._shards.decode), rows.values(), strict=True):
            if isinstance(block, DataError):
                raise DataError(str(block), block.reason)
            wanted.append((block, own))
        columns = gather(wanted, order, len(self._types), allocate, self._blocks.bytes > self._blocks.cache_bytes)
        return {
            name: self._finished(name, column, indices) if isinstance(column, list) else column
            for name, column in zip(self._types, columns, strict=True)
        }

    def _finished(self, name: str, values: list[Any], indices: Indices) -> list[Any]:
        if name in self._holds_files:
            values = [self._with_files(value, index) for value, index in zip(values, indices.tolist(), strict=True)]
        if (missing := self._missing[name]) is not None:
            values = [detached(missing) if value is None else value for value in values]
        return values

    def _with_files(self, value: Any, index: int) -> Any:
        if isinstance(value, StoredPath):
            shard = self._shards.filled[self._shards.files[np.searchsorted(self._shards.starts, index, "right") - 1]]
            beside = [] if is_url(value.path) else [os.path.join(os.path.dirname(shard.file.path), value.path)]
            for path in (*beside, value.path):
                with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                    return read_bytes(path)
            raise DataError(
                f"the row only names the file {shown(value.path)[:200]!r}, and there is none. Put it beside the table.",
                "missing file",
            )
        if isinstance(value, dict):
            return {name: self._with_files(item, index) for name, item in value.items()}
        return [self._with_files(item, index) for item in value] if isinstance(value, list) else value

    def read_field(self, name: str) -> Array | list[Any] | None:
        """One column, without decoding the others. A block that cannot be decoded gives None for each row."""
        if name not in self._types or name in self._holds_files:
            return None
        parts: list[Any] = []
        for block, count in enumerate(self._shards.rows.tolist()):
            try:
                for array in [batch.column(0) for batch in self._shards.decode(block, [name])]:
                    numbers = dense(array)
                    parts.append(list(map(getter(array), range(len(array)))) if numbers is None else numbers.copy())
            except DataError:
                parts.append([None] * count)
        if all(isinstance(part, np.ndarray) and part.ndim == 1 for part in parts):
            return np.concatenate(parts)
        return self._finished(name, [value for part in parts for value in part], np.empty(0, np.int64))


def _holds_files(kind: Any) -> bool:
    return is_file(kind) or any(_holds_files(kind.field(number).type) for number in range(kind.num_fields))
