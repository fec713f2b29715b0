"""What CSV and JSONL share: the rows of several text files under one numbering."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...engine import Column, Indices, Job, Sample, Spec, Traits
from ...errors import DataError, require_count
from ...file_reader import FileReader
from ...storage.compression import SUFFIXES
from ...storage.concurrency import together
from ...storage.locations import Paths
from ...storage.ranges import sampled_digest
from .paths import table_files
from .text_file import TextFile

_ROWS_AT_ONCE = 4096


class TextTable(FileReader):
    """Subclasses index each of `texts`, and then call `_number_rows`."""

    traits = Traits(unsaved=("path", "encoding", "max_line_bytes"))
    _fields: Spec

    def __init__(self, path: Paths, suffixes: Sequence[str], encoding: str, max_line_bytes: int) -> None:
        require_count("max_line_bytes", max_line_bytes)
        names = table_files(path, [plain + packed for plain in suffixes for packed in SUFFIXES])
        self.texts = together(lambda name: TextFile(name, encoding, max_line_bytes), names, names)

    def _sample(self, which: int, row: bytes, names: Sequence[str] | None = None) -> Sample:
        """The sample in a row of one file, or only some of its fields."""
        raise NotImplementedError

    def _number_rows(self) -> None:
        self._bounds = np.cumsum([0, *map(len, self.texts)])
        if not self._bounds[-1]:
            raise DataError(f"{self.texts[0].name}: there are no rows. Add some, or correct the path.")

    def __len__(self) -> int:
        return int(self._bounds[-1]) if self.indexed else super().__len__()

    def natural_spec(self) -> Spec:
        return self._fields

    def fingerprint(self) -> Any:
        return sampled_digest([text.file for text in self.texts])

    def close(self) -> None:
        for text in self.texts:
            text.file.close()

    def origin(self, index: int) -> str:
        which = int(np.searchsorted(self._bounds, index, "right")) - 1
        return f"{self.texts[which].name}:{self.texts[which].line_number(index - self._bounds[which])}"

    def _rows(self, indices: Indices) -> Iterator[tuple[int, bytes]]:
        which = np.searchsorted(self._bounds, indices, "right") - 1
        rows = {
            number: iter(self.texts[number].rows(indices[which == number] - self._bounds[number]))
            for number in set(which.tolist())
        }
        return ((number, next(rows[number])) for number in which.tolist())

    def read(self, index: int) -> Sample:
        return self._sample(*next(self._rows(np.array([index]))))

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        if not self._fields:
            return None
        if self.texts[0].file.remote:
            job.waits_for_network()
        samples = [self._sample(which, row) for which, row in self._rows(indices)]
        return {name: [sample[name] for sample in samples] for name in self._fields}

    def read_field(self, name: str) -> list[Any] | None:
        """One field of every sample. A row that cannot be parsed gives None."""
        if name not in self._fields or not self.indexed:
            return None
        values = []
        for first in range(0, len(self), _ROWS_AT_ONCE):
            for which, row in self._rows(np.arange(first, min(first + _ROWS_AT_ONCE, len(self)))):
                try:
                    values.append(self._sample(which, row, [name])[name])
                except DataError:
                    values.append(None)
        self.close()
        return values
