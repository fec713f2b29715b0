"""What TFRecord files and tar shards share: indexes or streams of raw records, in an order, and a rank's share."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import numpy as np

from ..engine import Chunk, Column, Epoch, Indices, Job, Sample, Traits, stands_in_for
from ..errors import DataError, require, require_choice, require_count
from ..file_reader import checked_spec
from ..host.ranks import rank_and_world_size
from ..storage.compression import Unpacker, unpacker_for
from ..storage.offsets import cached_offsets
from ..storage.ranges import RangeFile, for_each, gather_from, open_all, sampled_digest
from ..storage.scanning import (
    BAD_COMPRESSION,
    BAD_HEADER,
    DAMAGE,
    REMARK,
    BadCompression,
    Cursor,
    Found,
    TooLong,
    cursor_at_start,
)
from .shard_stream import ShardStream

MAX_RECORD_BYTES = 1 << 28
ShardBy = Literal["files", "rows"] | None
_SNIFFED_BYTES = 1024
#: To get past a larger record in a compressed file would take many seconds.
_LONGEST_PASSED_OVER = 1 << 30


class RecordFiles(ShardStream):
    """Indexed, unless a file is compressed. `read` and `origin` number all records in the order of the files;
    `load_rows` first turns a position in this epoch and this shard into that number.
    """

    traits = Traits(unsaved=("path", "max_record_bytes", "cache_mb"))
    #: The format's name, for messages and the cache.
    kind: str
    #: Raised when `_scan` comes to find other things in the same file, so that no older index is used.
    _index_version = ""

    # What a format defines

    def _starts_plainly(self, start: bytes) -> bool:
        """Whether these first bytes of a file are a sound header."""
        raise NotImplementedError

    def _scan(self, cursor: Cursor) -> Iterator[Found]:
        raise NotImplementedError

    def _decode(self, record: bytes) -> Sample:
        raise NotImplementedError

    def _decode_at(self, which: int, offset: int, record: bytes) -> Sample:
        """`_decode` for a record that may refer to other parts of its file."""
        return self._decode(record)

    def _decode_together(self, records: list[bytes]) -> dict[str, Column]:
        return Chunk.tickets(np.arange(len(records))).with_samples(list(map(self._decode, records))).columns

    def _decode_for(self, records: list[bytes], job: Job) -> dict[str, Column]:
        return self._decode_together(records)

    # Opening

    def __init__(
        self,
        paths: Sequence[str],
        num_samples: int | None,
        shuffle_files: bool,
        shard_by: ShardBy,
        num_shards: int | None,
        shard_id: int | None,
        max_record_bytes: int,
        cache_mb: int,
    ) -> None:
        require_count("max_record_bytes", max_record_bytes)
        require_count("num_samples", 1 if num_samples is None else num_samples)
        self.shuffle_files, self.shard_by, self.max_record_bytes = shuffle_files, shard_by, max_record_bytes
        self.shard_id, self.num_shards = _shard(shard_by, shard_id, num_shards)
        self.set_traits(
            order="by_epoch" if shuffle_files else "kept",
            share=(self.shard_id, self.num_shards) if shard_by else None,
            even=shard_by != "files" or self.num_shards == 1,
        )
        if shard_by == "files":
            require(
                len(paths) >= self.num_shards,
                f"{len(paths)} files are too few for {self.num_shards} shards. Use shard_by: rows.",
            )
            paths = paths[self.shard_id :: self.num_shards]
        self.files = open_all(paths, unpacks=True)
        self.compressions = for_each(self.files, lambda which: self._compression(self.files[which]))
        self.compressed, self._remote = any(self.compressions), any(file.remote for file in self.files)
        kind = f"{self.kind.lower()}{self._index_version}-{max_record_bytes}"
        self._set_shards(self.files, self.compressions, kind, cache_mb)
        #: An epoch is `count` records from number `first` on, wrapping round. None: as many as there are.
        self.first, self.count = 0, num_samples
        if self.indexed or shard_by == "rows":
            tables = for_each(self.files, self._index)
            self.counts = np.array([len(table) for table in tables])
            self.starts = np.cumsum(self.counts) - self.counts
            self.table = np.concatenate(tables)
            share = total = self.facts.known["records"] = len(self.table)
            if shard_by == "rows" and total:
                share = -(-total // self.num_shards)
                self.first = self.shard_id * share % total
            self.count = min(share, num_samples or share)

    def _compression(self, file: RangeFile) -> Unpacker | None:
        start = file.read(0, min(file.size, _SNIFFED_BYTES)) if file.size else b""
        file.close()
        return None if self._starts_plainly(start) else unpacker_for(start, or_zlib=True)

    def _index(self, which: int) -> Indices:
        kind = self.kind.lower() + self._index_version
        table = cached_offsets(self.files[which], kind, 2, lambda: (found[:2] for found in self._found(which, 0)))
        if not (remarks := table[:, 1] <= REMARK).any():
            return table
        for offset, remark in table[remarks].tolist():
            self._remark(which, offset, remark)
        return table[~remarks]  # type: ignore[no-any-return]

    def _shard_records(self, which: int) -> Iterator[Found]:
        return self._found(which, self.max_record_bytes)

    def _cursor(self, which: int, keep: int) -> AbstractContextManager[Cursor]:
        longest = max(self.max_record_bytes, _LONGEST_PASSED_OVER)
        return cursor_at_start(self.files[which], self.compressions[which], keep, longest)

    def _found(self, which: int, keep: int) -> Iterator[Found]:
        with self._cursor(which, keep) as cursor:
            end = 0
            try:
                scan = self._scan(cursor)
                for found in scan:
                    if found[:2] == (0, BAD_HEADER):
                        if (following := next(scan, None)) is None:
                            raise DataError(f"{self.files[which].name}: not a {self.kind} file, or damaged from "
                                            "record 0 at offset 0 on. Correct the path.")  # fmt: skip
                        yield found
                        found = following
                    yield found
                    end = found.offset + max(found.length, 0)
            except BadCompression:
                yield Found(end, BAD_COMPRESSION)
            except TooLong as error:
                raise DataError(
                    f"{self.files[which].name}: the record at offset {error.args[0]} of the unpacked data claims "
                    f"{error.args[1]:,} bytes, and max_record_bytes is {self.max_record_bytes:,}. That is too much "
                    "to pass over in a compressed file. If it is really so large, raise that.",
                    "record too large",
                ) from None

    @property
    def indexed(self) -> bool:
        return not self.compressed

    def __len__(self) -> int:
        if not self.indexed:
            return super().__len__()
        return self.count or 0

    def fingerprint(self) -> Any:
        return sampled_digest(self.files) + (f", shard {self.shard_id} of {self.num_shards}" if self.shard_by else "")

    # Reading

    def _parsed(self, tickets: Chunk, job: Job) -> Chunk:
        if not checked_spec(self) and stands_in_for(self, "_decode_together", "parse"):
            records: Any = tickets.columns["record"]
            if all(0 <= found.length <= self.max_record_bytes for _, _, found in records):
                columns = job.try_fast_path(
                    self, lambda: self._decode_together([found.data for _, _, found in records])
                )
                if columns is not None:
                    return tickets.with_columns(columns)
        return super()._parsed(tickets, job)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self.indexed and (self.shuffle_files or self.first):
            order = self._order(job.epoch)
            wanted, ends = (tickets.indices + self.first) % len(self.table), np.cumsum(self.counts[order])
            which = np.searchsorted(ends, wanted, "right")
            tickets = tickets.updated({"index": wanted - ends[which] + (self.starts + self.counts)[order[which]]})
        return super().load_rows(tickets, job)

    def _file_of(self, indices: Any) -> Any:
        return np.searchsorted(self.starts, indices, "right") - 1

    def _place(self, which: int, number: int, offset: int) -> str:
        unpacked = " of the unpacked data" if self.compressions[which] else ""
        return f"{self.files[which].name} record {number} at offset {offset}{unpacked}"

    def origin(self, index: int) -> str:
        if not self.indexed:
            return f"sample {index} of the stream" + (f" from {self.files[0].name}" if len(self.files) == 1 else "")
        which = self._file_of(index)
        return self._place(which, index - self.starts[which], self.table[index, 0])

    def _check(self, length: int) -> None:
        if length < 0:
            raise DataError(f"{DAMAGE[length]}. Copy the file again, or set on_error.", "damaged record")
        if length > self.max_record_bytes:
            raise DataError(
                f"the record takes {length:,} bytes, and max_record_bytes is {self.max_record_bytes:,}. "
                "If it is really so large, raise that.",
                "record too large",
            )

    def read(self, index: int) -> Sample:
        offset, length = self.table[index].tolist()
        self._check(length)
        which = int(self._file_of(index))
        return self._decode_at(which, offset, self.files[which].read(offset, length))

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        if self._remote:
            job.waits_for_network()
        offsets, lengths = self.table.take(indices, axis=0).T
        if lengths.min() < 0 or lengths.max() > self.max_record_bytes:
            return None
        return self._decode_for(gather_from(self.files, self._file_of(indices), offsets, lengths), job)

    def _stretch(self, epoch: Epoch) -> tuple[list[int], int, int | None]:
        order, first = self._order(epoch).tolist(), self.first
        if first:
            order *= 2
            while first >= self.counts[order[0]]:
                first -= int(self.counts[order.pop(0)])
        return order, first, None if self.count is None else first + self.count

    def parse(self, record: tuple[int, int, Found]) -> Sample:
        which, number, found = record
        try:
            self._check(found.length)
            return self._decode_at(which, found.offset, found.data)
        except DataError as error:
            raise DataError(f"{self._place(which, number, found.offset)}: {error}", error.reason) from None


def _shard(shard_by: ShardBy, shard_id: int | None, num_shards: int | None) -> tuple[int, int]:
    if shard_by is None:
        require(shard_id is None and num_shards is None, "num_shards and shard_id need shard_by: files or rows.")
        return 0, 1
    require_choice("shard_by", shard_by, ("files", "rows"))
    if shard_id is None and num_shards is None:
        return rank_and_world_size()
    require(shard_id is not None and num_shards is not None, "Give both num_shards and shard_id, or neither.")
    assert shard_id is not None and num_shards is not None
    require_count("num_shards", num_shards)
    require_count("shard_id", shard_id, 0)
    require(shard_id < num_shards, f"shard_id must be below num_shards ({num_shards}), not {shard_id}.")
    return int(shard_id), int(num_shards)
