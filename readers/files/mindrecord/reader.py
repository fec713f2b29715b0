"""Reads MindRecord files, from their pages alone."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...engine import Column, Indices, Job, Sample, Spec, Traits
from ...errors import ConfigError, DataError, require, require_choice
from ...file_reader import FileReader
from ...storage.concurrency import together
from ...storage.locations import Paths, expand, shown
from ...storage.offsets import cached_offsets
from ...storage.ranges import for_each, gather_from, sampled_digest
from .file import LOST, PREFIX, MindRecordFile


class MindRecord(FileReader):
    """MindSpore's MindRecord files, in versions 2.0 and 3.0. The .db files are not needed.

    Yields the fields of the schema, with their types and shapes.

    Args:
        path: Any shard, which opens its whole set, or a list, which opens exactly its files.
        columns: The fields to read. By default, all.

    Example:
        reader_function: mindrecord
        path: data/train.mindrecord0
    """

    traits = Traits(unsaved=("path",))

    def __init__(self, path: Paths, columns: Sequence[str] | None = None) -> None:
        require(columns is None or (columns and not isinstance(columns, str)), "columns must list at least one field.")
        paths = [name for name in expand(path) if not shown(name).endswith(".db")]
        require(paths, "path names only .db files, which are indexes. Name the shards beside them.")
        whole_sets = isinstance(path, (str, os.PathLike))
        shards = list(_whole_sets(paths)) if whole_sets else together(MindRecordFile, paths, paths)
        self.codec, self.files = shards[0].codec, [shard.file for shard in shards]
        for shard in shards:
            require(
                vars(shard.codec) == vars(self.codec),
                f"{shard.file.name} differs from {self.files[0].name} in schema or version. "
                "Give each its own reader, and join them with `concat`.",
            )
        self.columns = list(columns or self.codec.spec)
        for name in self.columns:
            require_choice(f"In {self.files[0].name}, a column", name, self.codec.spec)
        tables = for_each(self.files, lambda n: cached_offsets(self.files[n], "mindrecord", 4, shards[n].scan))
        self.starts = np.cumsum([0, *map(len, tables[:-1])])
        #: For each row, the offset and length of its raw part and of its blob part.
        self.table = np.concatenate(tables).reshape(-1, 2, 2)
        self.parts = sorted({int(name in self.codec.blobs) for name in self.columns})

    def __len__(self) -> int:
        return len(self.table)

    def natural_spec(self) -> Spec:
        return {name: self.codec.spec[name] for name in self.columns}

    def fingerprint(self) -> Any:
        return sampled_digest(self.files)

    def close(self) -> None:
        for file in self.files:
            file.close()

    def _file_of(self, indices: Any) -> Any:
        return np.searchsorted(self.starts, indices, "right") - 1

    def origin(self, index: int) -> str:
        which = self._file_of(index)
        offsets = " and ".join(str(offset - PREFIX) for offset in self.table[index, self.parts, 0])
        return f"{self.files[which].name} record {index - self.starts[which]} at offset {offsets}"

    def read(self, index: int) -> Sample:
        return {name: column[0] for name, column in self._rows(np.array([index])).items()}

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column]:
        if self.files[0].remote:
            job.waits_for_network()
        return self._rows(indices)

    def _rows(self, indices: Indices) -> dict[str, Column]:
        parts: list[list[bytes]] = [[], []]
        for part in self.parts:
            offsets, lengths = self.table[indices, part].T
            if LOST in lengths:
                raise DataError(
                    "a length in this page is damaged, so its rows are lost. Copy the file again, or set on_error.",
                    "damaged record",
                )
            parts[part] = gather_from(self.files, self._file_of(indices), offsets, lengths)
        return self.codec.decode(self.columns, *parts)


def _whole_sets(paths: list[str]) -> Iterator[MindRecordFile]:
    seen = set()
    for path in paths:
        if path not in seen:
            given = MindRecordFile(path)
            for shard in together(partial(_sibling, given), range(len(given.addresses)), [path]):
                seen.add(shard.path)
                yield shard


def _sibling(given: MindRecordFile, number: int) -> MindRecordFile:
    if number == given.number:
        return given
    folder, slash, own = given.path.rpartition("/")
    name, digits = given.addresses[number], len(str(len(given.addresses) - 1))
    before, numbered, after = own.rpartition(f"{given.number:0{digits}}")
    if numbered and own != given.addresses[given.number]:  # The set was renamed, and kept its numbers.
        name = f"{before}{number:0{digits}}{after}"
    path = folder + slash + name
    problem = f"{given.file.name} is one of {len(given.addresses)} shards, and shard {number}, {shown(path)}, "
    remedy = "Put the set together, or give path as a list, which reads exactly its files."
    try:
        shard = MindRecordFile(path)
    except (ConfigError, FileNotFoundError):
        raise ConfigError(f"{problem}is missing. {remedy}") from None
    require((shard.addresses, shard.number) == (given.addresses, number), f"{problem}is of another set. {remedy}")
    return shard
