"""Parquet files. A block is a row group."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

from ...storage.ranges import ExactReads, RangeFile
from ..tables.paths import table_files
from .library import pa, pq
from .schema import leaves
from .shards import PART_BYTES, Shard
from .table import BlockTable

_READ_BYTES = 4 << 20
_MOST_PART_ROWS, _LONG_TEXT = 1 << 18, 4096


@lru_cache(maxsize=64)
def _footer(file: RangeFile) -> Any:
    return pq.read_metadata(ExactReads(file))


def _decoded_bytes(chunk: Any) -> int:
    """A repeated text is stored once, so the statistics must tell its length. They leave out very long ones."""
    each = 4
    if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
        known = chunk.statistics
        ends = [known.min_raw, known.max_raw] if known is not None and known.has_min_max else None
        each += max(map(len, ends)) if ends else _LONG_TEXT if known is None or known.num_values else 0
    return int(max(chunk.total_uncompressed_size, each * chunk.num_values))


class _ParquetShard(Shard):
    kind = "Parquet"

    def _describe(self) -> None:
        footer = _footer(self.file)
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        self.schema = footer.schema.to_arrow_schema()
        if pa.binary(16) in self.schema.types:  # They may be UUIDs, which only this slower way tells.
            self.schema = pq.ParquetFile(
                ExactReads(self.file), metadata=footer, arrow_extensions_enabled=True
            ).schema_arrow
        self.rows, self.sizes = [group.num_rows for group in groups], [group.total_byte_size for group in groups]

    @cached_property
    def _leaves_by_name(self) -> dict[str, list[int]] | None:
        owners = [field.name for field in self.schema for _ in leaves(getattr(field.type, "storage_type", field.type))]
        found: dict[str, list[int]] = {}
        for number, owner in enumerate(owners):
            found.setdefault(owner, []).append(number)
        return found if len(owners) == _footer(self.file).num_columns else None

    def _leaves(self, names: list[str]) -> list[int]:
        """The numbers of Parquet's own columns. Their dotted names cannot tell `a.b` from a member of `a`."""
        if self._leaves_by_name is None:
            return list(range(_footer(self.file).num_columns))
        return sorted(number for name in names for number in self._leaves_by_name.get(name, ()))

    def _decoded_bytes(self, block: int, numbers: list[int]) -> int:
        return sum(map(_decoded_bytes, map(_footer(self.file).row_group(block).column, numbers)))

    def row_bytes(self, names: list[str]) -> int:
        block = max(range(len(self.rows)), key=self.rows.__getitem__)
        return int(self._decoded_bytes(block, self._leaves(names)) // self.rows[block])

    def bounds(self, block: int, name: str) -> tuple[Any, Any] | None:
        if self.names[name] != 1 or self.schema.field(name).type.num_fields:
            return None
        known = _footer(self.file).row_group(block).column(self._leaves([name])[0]).statistics
        return (known.min_raw, known.max_raw) if known is not None and known.has_min_max else None

    def batches(self, block: int, names: list[str]) -> Iterator[Any]:
        footer, numbers = _footer(self.file), self._leaves(names)
        size = self._decoded_bytes(block, numbers)
        rows = max(1, min(self.rows[block] * PART_BYTES // max(size, 1), _MOST_PART_ROWS))
        file = pq.ParquetFile(
            ExactReads(self.file),
            metadata=footer,
            buffer_size=_READ_BYTES if size > PART_BYTES else 0,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        yield from file.reader.iter_batches(rows, [block], column_indices=numbers, use_threads=False)

    def has_nulls(self, name: str) -> bool:
        """By the statistics. They also count empty lists, so then the column is read."""
        footer, kind = _footer(self.file), self.schema.field(name).type
        groups = (footer.row_group(block) for block, rows in enumerate(self.rows) if rows)
        known = [group.column(number).statistics for group in groups for number in self._leaves([name])[:1]]
        if pa.types.is_null(kind):
            return True
        if all(found is not None and found.has_null_count for found in known):
            counted = any(found.null_count for found in known)
            if not counted or not kind.num_fields:
                return counted
        return super().has_nulls(name)


class Parquet(BlockTable):
    """The rows of Parquet files, or of a Delta table.

    Lists of numbers become arrays, and an image column (`{bytes, path}`) gives the bytes. A null is NaN among floats,
    and otherwise None.

    Args:
        path: A file, a pattern, a folder or a URL, or a list of them.
        columns: The columns to read. By default all but pandas' unnamed index.
        fill: By column, the value for a missing one.
        window_blocks: How many row groups `shuffle` mixes at a time. By default 4 to 1,024, by their size.
        cache_mb: The workers share decoded groups in the temporary folder, which holds this much or two windows.

    Example:
        reader_function: parquet
        path: data/train-*.parquet
        columns: [image, label]
    """

    _shard_class = _ParquetShard

    def _files(self, given: list[str]) -> list[str]:
        return table_files(given, (".parquet", ".parq", ".pq"))
