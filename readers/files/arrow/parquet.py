"""Parquet files. A block is a row group."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ...storage.ranges import ExactReads, RangeFile
from ..tables.paths import table_files
from .library import pa, pq
from .schema import leaves
from .shards import PART_BYTES, Shard
from .table import BlockTable

_READ_BYTES = 4 << 20
_MOST_PART_ROWS = 1 << 18


@lru_cache(maxsize=64)
def _footer(file: RangeFile) -> Any:
    return pq.read_metadata(ExactReads(file))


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

    def _leaves(self, names: list[str]) -> list[int]:
        """The numbers of Parquet's own columns. Their dotted names cannot tell `a.b` from a member of `a`."""
        owners = [field.name for field in self.schema for _ in leaves(getattr(field.type, "storage_type", field.type))]
        if len(owners) != _footer(self.file).num_columns:
            return list(range(_footer(self.file).num_columns))
        return [number for number, owner in enumerate(owners) if owner in names]

    def batches(self, block: int, names: list[str]) -> Iterator[Any]:
        footer, numbers = _footer(self.file), self._leaves(names)
        chunks = list(map(footer.row_group(block).column, numbers))
        size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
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
    """The rows of a Parquet file, or of a list, pattern or folder of them. Only `columns` are read.

    Lists of numbers become arrays, and an image column (`{bytes, path}`) gives the bytes. A null is NaN among floats
    and otherwise None, unless `fill` gives a value for its column. `shuffle` mixes `window_blocks` row groups at a
    time: by default 16, or more small or fewer huge ones. The workers share decoded groups in the temporary folder,
    which holds two windows or `cache_mb`, whichever is more.
    """

    _shard_class = _ParquetShard

    def _files(self, given: list[str]) -> list[str]:
        return table_files(given, (".parquet", ".parq", ".pq"))
