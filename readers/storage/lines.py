"""Random access to the lines of a large text file."""

import array
import zlib

import numpy as np

from ..engine import Array
from ..engine.failures import is_transient
from ..errors import ConfigError, DataError
from .locations import open_binary, refuse_pointer, shown
from .textfile import utf8_blocks


class Lines:
    """A file's non-blank lines after the first `skip`, packed into buffers that forked workers share untouched."""

    def __init__(self, path: str, encoding: str, skip: int, max_line_bytes: int) -> None:
        self.name = shown(path)
        self._text = bytearray()
        #: Line n, counted from 0, starts at item n and ends before item n + 1.
        self._bounds = array.array("q", [0])
        try:
            with open_binary(path) as file:
                for block in utf8_blocks(file, self.name, encoding):
                    self._append(block, max_line_bytes)
        except OSError as error:
            if is_transient(error):
                raise
            raise ConfigError(f"{self.name}: cannot read the label list ({error.strerror or error}).") from None
        if len(self._text) > self._bounds[-1]:
            self._append(b"\n", max_line_bytes)
        refuse_pointer(path, bytes(self._text[:64]))
        keep = self._filled()
        keep[:skip] = False
        #: The numbers of the lines that count, unless all do.
        self._kept = None if keep.all() else np.flatnonzero(keep)

    def drop_first(self, count: int) -> None:
        if count:
            self._kept = (np.arange(len(self)) if self._kept is None else self._kept)[count:]

    def line_above(self) -> str:
        """The line before the first that counts."""
        line = self.line_number(0) - 2
        return self._text[self._bounds[line] : self._bounds[line + 1] - 1].decode() if line >= 0 else ""

    def _append(self, block: bytes, max_line_bytes: int) -> None:
        bounds = np.flatnonzero(np.frombuffer(block, np.uint8) == 10).astype(np.int64) + (len(self._text) + 1)
        self._text += block
        too_long = np.diff(bounds, prepend=self._bounds[-1], append=len(self._text) + 1) > max_line_bytes + 1
        if too_long.any():
            raise DataError(
                f"{self.name}:{len(self._bounds) + too_long.argmax()}: the line is longer than max_line_bytes "
                f"({max_line_bytes:,}). If this is a label list, raise the limit.",
                "line too long",
            )
        self._bounds.frombytes(bounds.tobytes())

    def _filled(self) -> Array:
        text, bounds = np.frombuffer(self._text, np.uint8), np.frombuffer(self._bounds, np.int64)
        filled = text[bounds[:-1]] > 32
        doubtful = np.flatnonzero(~filled)
        doubtful = doubtful[bounds[doubtful + 1] - bounds[doubtful] > 1]
        filled[doubtful] = text[bounds[doubtful + 1] - 2] > 32
        for line in doubtful[~filled[doubtful]].tolist():
            filled[line] = not self._text[self._bounds[line] : self._bounds[line + 1]].isspace()
        return filled  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self._bounds) - 1 if self._kept is None else len(self._kept)

    def __getitem__(self, row: int) -> str:
        line = row if self._kept is None else self._kept.item(row)
        return self._text[self._bounds[line] : self._bounds[line + 1] - 1].decode()

    def __contains__(self, text: bytes) -> bool:
        return text[:1] in self._text and text in self._text  # The search for one byte is much faster.

    def line_number(self, row: int) -> int:
        return 1 + (row if self._kept is None else int(self._kept[row]))

    def checksum(self) -> int:
        return zlib.crc32(self._text)
