"""A text file whose rows are found once, and then read by their offsets."""

import array
import codecs
import io
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from ...engine import Indices
from ...errors import DataError
from ...storage.compression import is_damage, unpacker_for
from ...storage.offsets import cached_offsets
from ...storage.ranges import RangeFile
from ...storage.textfile import as_utf8, utf8_blocks

#: UTF-8's mark, as `TextFile.lines` gives it.
MARK = codecs.BOM_UTF8.decode("latin-1")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
#: A smaller file is scanned anew each time.
_SMALLEST_CACHED = 1 << 20
#: A memory map of a larger file would make a worker look as large as the file.
_LARGEST_MAPPED = 32 << 20
#: Yields each row's offset and line number, and leaves what else it learns in the dict, as JSON values.
Scan = Callable[[dict[str, Any]], Iterator[tuple[int, int]]]


class TextFile:
    """UTF-8 stays on the disk. Text in another encoding is converted, and held in memory that workers share."""

    def __init__(self, path: str, encoding: str, max_line_bytes: int) -> None:
        self.file = RangeFile(path, unpacks=True)
        self.name, self.max_line_bytes = self.file.name, max_line_bytes
        self.unpack = unpacker_for(self.file.read(0, min(self.file.size, 16)) if self.file.size else b"")
        self.file.close()
        self._held: Any = None
        as_utf8(b"", self.name, encoding)  # Refuses an unknown name.
        with self.damage_named(), self.open() as file:
            if file.read(4).startswith(_WIDE_MARKS) or codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
                with self.open() as whole:
                    self.hold_blocks(utf8_blocks(whole, self.name, encoding))

    def hold(self, text: bytes | bytearray) -> None:
        """From now on, this UTF-8 stands for the file."""
        self._held = np.frombuffer(text, np.uint8)

    def hold_blocks(self, blocks: Iterable[bytes]) -> None:
        """`hold`, which refuses a line that is too long before the rest of it is unpacked."""
        text, line_start = bytearray(), 0
        for block in blocks:
            if (end := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
                line_start = len(text) + end + 1
            text += block
            if len(text) - line_start > self.max_line_bytes:
                raise self._too_long(text.count(b"\n") + 1)
        self.hold(text)

    def _too_long(self, number: int) -> DataError:
        return DataError(
            f"{self.name}:{number}: the line is longer than max_line_bytes ({self.max_line_bytes:,}). "
            "If that is right, raise the limit.",
            "line too long",
        )

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self._held is not None:
            yield io.BytesIO(self._held.data)
            return
        with self.file.open() as raw, self.unpack(raw) if self.unpack else raw as file:
            yield file

    @contextmanager
    def damage_named(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (self.unpack and is_damage(error)):
                raise
            raise DataError(
                f"{self.name}: the compressed data is damaged or cut short ({error}). Copy the file again.",
                "damaged file",
            ) from None

    def lines(self) -> Iterator[str]:
        """Each line with its end. They are read as Latin-1, so that a line's length is its size in bytes."""
        with self.open() as file:
            text = io.TextIOWrapper(file, "latin-1", newline="")
            for number, line in enumerate(iter(partial(text.readline, self.max_line_bytes + 1), ""), 1):
                if len(line) > self.max_line_bytes:
                    raise self._too_long(number)
                yield line

    def index(self, kind: str, settings: object, scan: Scan) -> dict[str, Any]:
        """Find the rows, or recall them from the user's cache. Returns what `scan` learned.

        The table holds: the numbers of rows and of jumps; each row's offset; the rows that do not start on the
        line after the one before; their lines; and the bytes of the JSON. `kind` ends in this layout's version.
        """

        def parts() -> list[Any]:
            facts: dict[str, Any] = {}
            starts, rows, lines = (array.array("q") for _ in range(3))
            expected = 0
            for start, line in scan(facts):
                if line != expected:
                    rows.append(len(starts))
                    lines.append(line)
                starts.append(start)
                expected = line + 1
            return [[len(starts), len(rows)], starts, rows, lines, json.dumps(facts).encode()]

        if self._held is None and self.file.size >= _SMALLEST_CACHED:
            name = f"{kind}-{zlib.crc32(repr((settings, self.max_line_bytes)).encode()):08x}"
            table = cached_offsets(self.file, name, 1, parts).ravel()
        else:
            table = np.fromiter(itertools.chain.from_iterable(parts()), np.int64)
        bounds = np.cumsum([2, table[0], table[1], table[1]])
        _, self._starts, self._jump_rows, self._jump_lines, learned = np.split(table, bounds)
        return dict(json.loads(learned.astype(np.uint8).tobytes()))

    def __len__(self) -> int:
        return len(self._starts)

    def line_number(self, row: int) -> int:
        jump = np.searchsorted(self._jump_rows, row, "right") - 1
        return int(self._jump_lines[jump] + row - self._jump_rows[jump])

    def rows(self, rows: Indices) -> list[bytes]:
        """Each row, with any blank lines that follow it."""
        size = self.file.size if self._held is None else len(self._held)
        starts = self._starts[rows]
        ends = np.where(rows + 1 < len(self), self._starts.take(rows + 1, mode="clip"), size)
        if self._held is not None:
            return [self._held[a:b].tobytes() for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        return self.file.gather(starts, ends - starts, mapped=size <= _LARGEST_MAPPED)
