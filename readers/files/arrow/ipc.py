"""Arrow's IPC files and streams. A block is a record batch."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ...engine import Traits
from ...errors import ConfigError, DataError
from ...storage.locations import Paths, is_folder, read_small, shown
from ...storage.offsets import cached_offsets
from ...storage.ranges import ExactReads
from ..tables.paths import table_files
from .library import pa
from .shards import PART_BYTES, Shard, has_nulls
from .table import BlockTable


class _ArrowShard(Shard):
    kind = "an Arrow file or stream"
    #: A stream without its end mark.
    unfinished = False

    @contextmanager
    def _source(self) -> Iterator[Any]:
        """A local file is mapped, so that only the pages that are used are read."""
        mapped = self.file.new_map()
        yield pa.PythonFile(ExactReads(self.file), "r") if mapped is None else pa.BufferReader(pa.py_buffer(mapped))

    def _describe(self) -> None:
        self._has_footer = self.file.size > 6 and self.file.read(0, 6) == b"ARROW1"
        with self._source() as source:
            self.schema = (pa.ipc.open_file if self._has_footer else pa.ipc.open_stream)(source).schema
        # Neither form says how long its batches are without reading them.
        table = cached_offsets(self.file, "arrow2", 5, self._scan)
        self._table, self._with_nulls = table[table[:, 0] >= 0], set(table[table[:, 0] < 0, 1].tolist())
        self.rows, self.sizes = self._table[:, 0], self._table[:, 1]
        self._swapped = False
        if not self._has_footer:
            with self._source() as source:
                stored = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(ensure_native_endian=False))
                self._swapped, end = not stored.schema.equals(self.schema), source.tell()
            end = int(self._table[-1, 4]) if len(self._table) else end
            self.unfinished = self.file.size < end + 4

    def has_nulls(self, name: str) -> bool:
        return self.schema.get_field_index(name) in self._with_nulls

    def _scan(self) -> Iterator[tuple[int, ...]]:
        """Each batch's rows and size, and its places in a stream. Then -1 and each column that has missing values."""
        with_nulls: set[int] = set()
        for batch, size, *places in self._batches_and_places():
            with_nulls.update(number for number, column in enumerate(batch.columns) if has_nulls(column))
            yield batch.num_rows, size, *places
        yield from ((-1, number, 0, 0, 0) for number in with_nulls)

    def _batches_and_places(self) -> Iterator[tuple[Any, int, int, int, int]]:
        """With its size, where its dictionaries start, and where it starts and ends."""
        with self._source() as source:
            if self._has_footer:
                file = pa.ipc.open_file(source, options=_one_thread())
                for batch in map(file.get_batch, range(file.num_record_batches)):
                    yield batch, batch.get_total_buffer_size(), 0, 0, 0
                return
            stream = pa.ipc.open_stream(source, options=_one_thread())
            first = source.tell()
            for batch in stream:
                end = source.tell()
                start = source.seek(first)
                while pa.ipc.read_message(source).type == "dictionary":
                    start = source.tell()
                yield batch, end - start, first, start, end
                first = source.seek(end)

    def batches(self, block: int, names: list[str]) -> Iterator[Any]:
        chosen = set(names)
        wanted = [number for number, name in enumerate(self.schema.names) if name in chosen] or [0]
        with self._source() as source:
            if self._has_footer:
                batch = pa.ipc.open_file(source, options=_one_thread(wanted)).get_batch(block)
            else:
                batch = self._from_stream(source, block, wanted)
        batch.validate()
        rows = max(1, batch.num_rows * PART_BYTES // max(batch.nbytes, 1))
        for first in range(0, batch.num_rows, rows):
            yield batch.slice(first, rows)

    def _from_stream(self, source: Any, block: int, wanted: list[int]) -> Any:
        _, _, firsts, starts, ends = self._table[: block + 1].T.tolist()
        coded = [(first, start) for first, start in zip(firsts, starts, strict=True) if first < start]
        parts = []
        for start, end in ((0, firsts[0]), *coded, (starts[-1], ends[-1])):
            source.seek(start)
            parts.append(source.read_buffer(end - start))
        if coded or self._swapped:
            return pa.ipc.open_stream(b"".join(parts), options=_one_thread(wanted)).read_next_batch()
        return pa.ipc.read_record_batch(pa.ipc.read_message(parts[-1]), self.schema).select(wanted)


def _one_thread(fields: list[int] | None = None) -> Any:
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)


class Arrow(BlockTable):
    """The rows of Arrow IPC files or streams (also Feather), or of a folder from Hugging Face's `save_to_disk`.

    The values are those of `parquet`, with record batches in place of row groups.

    Args:
        path: A file, a pattern, a folder or a URL, or a list of them.
        columns: The columns to read. By default all.
        fill: By column, the value for a missing one.
        window_blocks: How many record batches `shuffle` mixes at a time.
        cache_mb: The room for decoded batches in the temporary folder, if that is more than two windows.
        end_mark: False reads streams that lack their end mark, which otherwise count as cut short.

    Example:
        reader_function: arrow
        path: saved/train
    """

    traits = Traits(unsaved=(*BlockTable.traits.unsaved, "end_mark"))
    _shard_class = _ArrowShard

    def __init__(
        self,
        path: Paths,
        columns: Sequence[str] | None = None,
        fill: Mapping[str, Any] | None = None,
        window_blocks: int | None = None,
        cache_mb: int = 256,
        end_mark: bool = True,
    ) -> None:
        super().__init__(path, columns, fill, window_blocks, cache_mb)
        for shard in self._shards.all if end_mark else ():
            if getattr(shard, "unfinished", False):
                raise DataError(
                    f"{shard.file.name}: the stream has no end mark, so it is cut short, or its writer was not "
                    "closed. Write it again. If it is whole, set end_mark: false."
                )

    def _files(self, given: list[str]) -> list[str]:
        paths = [match for name in given for match in _saved_files(name) or [name]]
        return table_files(paths, (".arrow", ".arrows", ".feather", ".ipc"))


def _saved_files(folder: str) -> list[str] | None:
    """The files of a saved data set, in their order. Others in its folder are the caches of `map` and `filter`."""
    if splits := _listed(folder, "dataset_dict.json", "splits"):
        raise ConfigError(
            f"{shown(folder)} holds the splits {', '.join(splits)}. Name one, as in {shown(folder)}/{splits[0]}."
        )
    files = _listed(folder, "state.json", "_data_files")
    return files and [f"{folder.rstrip('/')}/{entry['filename']}" for entry in files]


def _listed(folder: str, name: str, key: str) -> Any:
    folder = os.path.expanduser(folder)
    with suppress(FileNotFoundError, KeyError, TypeError, json.JSONDecodeError):
        if is_folder(folder):
            return json.loads(read_small(f"{folder.rstrip('/')}/{name}", name))[key]
    return None
