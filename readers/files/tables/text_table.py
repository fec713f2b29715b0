"""What CSV and JSONL share: the rows of several text files under one numbering."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ...engine import Chunk, Column, Field, Indices, Job, Sample, Spec, Traits, join
from ...errors import DataError, require_count
from ...file_reader import FileReader
from ...storage.compression import SUFFIXES
from ...storage.concurrency import together
from ...storage.locations import Paths
from ...storage.ranges import sampled_digest
from .paths import listed, partition_values, table_files
from .text_file import TextFile
from .values import chosen_columns

_ROWS_AT_ONCE = 4096
Columns = dict[str, Column]


class TextTable(FileReader):
    """Subclasses index each of `texts`, and then call `_number_rows`."""

    traits = Traits(unsaved=("path", "encoding", "max_line_bytes"))
    _fields: Spec

    def __init__(self, path: Paths, suffixes: Sequence[str], encoding: str, max_line_bytes: int) -> None:
        require_count("max_line_bytes", max_line_bytes)
        names = table_files(path, [plain + packed for plain in suffixes for packed in SUFFIXES])
        self.texts = together(lambda name: TextFile(name, encoding, max_line_bytes), names, names)
        #: For each file, the values of the columns that its folders hold.
        self._constants = partition_values(names, listed(path))

    def _stored_columns(self, columns: Sequence[str] | None, present: Collection[str]) -> list[str]:
        """The chosen columns that lie in the files. The others are settled here: they come from folders' names."""
        in_folders = {name: None for values in self._constants for name in values if name not in present}
        chosen = chosen_columns(columns, {**dict.fromkeys(present), **in_folders}, self.texts[0].name)
        self._partitions: Spec = {}
        for name in (name for name in chosen if name in in_folders):
            kinds = {type(values.get(name)) for values in self._constants}
            self._partitions[name] = Field(np.int64 if kinds == {int} else str if kinds == {str} else object)
        return [name for name in chosen if name not in in_folders]

    def _sample(self, which: int, row: bytes, names: Sequence[str] | None = None) -> Sample:
        """The sample in a row of one file, or only some of its fields."""
        raise NotImplementedError

    def _columns(self, which: int, rows: list[bytes], names: Sequence[str]) -> dict[str, Column] | None:
        """These fields of several rows of one file, parsed at once. None: a row needs `_sample`."""
        raise NotImplementedError

    def _whole_sample(self, which: int, row: bytes) -> Sample:
        return self._sample(which, row) | {name: self._constants[which].get(name) for name in self._partitions}

    def _table(self, which: Indices, rows: Callable[[int, Indices], list[bytes]], names: Sequence[str]) -> Columns:
        """`rows` gives a file's rows, for their places in `which`."""
        parts = []
        for number in set(which.tolist()):
            own = rows(number, places := np.flatnonzero(which == number))
            stored = [name for name in names if name not in self._partitions]
            if (columns := self._columns(number, own, stored)) is None:
                samples = [self._sample(number, row, stored) for row in own]
                columns = {name: [sample[name] for sample in samples] for name in stored}
            columns |= {name: [self._constants[number].get(name)] * len(own) for name in names[len(stored) :]}
            parts.append(Chunk.tickets(places).with_columns(columns))
        return (parts[0] if len(parts) == 1 else join(parts).in_order()).columns

    def _indexed_table(self, indices: Indices, names: Sequence[str]) -> Columns:
        which = np.searchsorted(self._bounds, indices, "right") - 1
        return self._table(which, lambda n, places: self.texts[n].rows(indices[places] - self._bounds[n]), names)

    def _number_rows(self) -> None:
        self._bounds = np.cumsum([0, *map(len, self.texts)])
        if not self._bounds[-1]:
            raise DataError(f"{self.texts[0].name}: there are no rows. Add some, or correct the path.")

    def __len__(self) -> int:
        return int(self._bounds[-1]) if self.indexed else super().__len__()

    def natural_spec(self) -> Spec:
        return {**self._fields, **self._partitions}

    def fingerprint(self) -> Any:
        return sampled_digest([text.file for text in self.texts])

    def close(self) -> None:
        for text in self.texts:
            text.file.close()

    def origin(self, index: int) -> str:
        which = int(np.searchsorted(self._bounds, index, "right")) - 1
        return f"{self.texts[which].name}:{self.texts[which].line_number(index - self._bounds[which])}"

    def read(self, index: int) -> Sample:
        which = int(np.searchsorted(self._bounds, index, "right")) - 1
        return self._whole_sample(which, self.texts[which].rows(np.array([index - self._bounds[which]]))[0])

    def read_columns(self, indices: Indices, job: Job) -> Columns | None:
        if not self._fields:
            return None
        if self.texts[0].file.remote:
            job.waits_for_network()
        return self._indexed_table(indices, [*self._fields, *self._partitions])

    def read_field(self, name: str) -> list[Any] | None:
        """One field of every sample. A row that cannot be parsed gives None."""
        if name not in {**self._fields, **self._partitions} or not self.indexed:
            return None

        def values(first: int, end: int) -> list[Any]:
            try:
                return list(self._indexed_table(np.arange(first, end), [name])[name])
            except DataError:
                middle = (first + end) // 2
                return [None] if middle == first else values(first, middle) + values(middle, end)

        firsts = range(0, len(self), _ROWS_AT_ONCE)
        found = [value for first in firsts for value in values(first, min(first + _ROWS_AT_ONCE, len(self)))]
        self.close()
        return found
