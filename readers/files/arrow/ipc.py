"""Arrow's IPC files and streams. A block is a record batch."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...errors import ConfigError
from ...storage.locations import is_folder, read_small, shown
from ...storage.offsets import cached_offsets
from ...storage.ranges import ExactReads
from ..tables.paths import table_files
from .library import pa
from .shards import PART_BYTES, Shard
from .table import BlockTable


class _ArrowShard(Shard):
    kind = "an Arrow file or stream"

    @contextmanager
    def _source(self) -> Iterator[Any]:
        """A local file is mapped, so that only the pages that are used are read."""
        if self.file.original is None or not self.file.size:
            yield pa.PythonFile(ExactReads(self.file), "r")
        else:
            self.file.read(self.file.size - 1, 1)  # Raises if the file has changed.
            with pa.memory_map(self.file.path) as source:
                yield source

    def _describe(self) -> None:
        self._has_footer = self.file.size > 6 and self.file.read(0, 6) == b"ARROW1"
        with self._source() as source:
            self.schema = (pa.ipc.open_file if self._has_footer else pa.ipc.open_stream)(source).schema
        # Neither form says how long its batches are without reading them.
        self._table = cached_offsets(self.file, "arrow1", 5, self._scan)
        self.rows, self.sizes = self._table[:, 0], self._table[:, 1]

    def _scan(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Each batch's rows and size. In a stream also where its dictionaries start, and where it starts and ends."""
        with self._source() as source:
            if self._has_footer:
                file = pa.ipc.open_file(source, options=_one_thread())
                for batch in map(file.get_batch, range(file.num_record_batches)):
                    yield batch.num_rows, batch.get_total_buffer_size(), 0, 0, 0
                return
            stream = pa.ipc.open_stream(source, options=_one_thread())
            first = source.tell()
            for batch in stream:
                end = source.tell()
                start = source.seek(first)
                while pa.ipc.read_message(source).type == "dictionary":
                    start = source.tell()
                yield batch.num_rows, end - start, first, start, end
                first = source.seek(end)

    def batches(self, block: int, names: list[str]) -> Iterator[Any]:
        wanted = [number for number, name in enumerate(self.schema.names) if name in names] or [0]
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
        if coded:
            return pa.ipc.open_stream(b"".join(parts), options=_one_thread(wanted)).read_next_batch()
        return pa.ipc.read_record_batch(pa.ipc.read_message(parts[-1]), self.schema).select(wanted)


def _one_thread(fields: list[int] | None = None) -> Any:
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)


class Arrow(BlockTable):
    """The rows of Arrow IPC files or streams (also Feather), or of a folder from Hugging Face's `save_to_disk`.

    The options and the values are those of `parquet`, with record batches in place of row groups.
    """

    _shard_class = _ArrowShard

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
