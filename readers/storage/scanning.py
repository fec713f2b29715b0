"""Walking once through a file of records, which may be compressed or damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from .compression import Unpacker, is_damage
from .ranges import RangeFile

#: In place of a record's length: why it cannot be read. Cached indexes hold these numbers.
CUT, BAD_HEADER, BAD_COMPRESSION = -1, -2, -3
#: This and all below it: no record, but a place that the format has a warning about.
REMARK = -4
DAMAGE = {
    CUT: "the file ends too early: it is cut short",
    BAD_HEADER: "a header fails its checksum, so the bytes up to the next sound record are lost",
    BAD_COMPRESSION: "the compressed data is damaged or cut short, so the rest of the file is lost",
}
_BLOCK, _TRIAL_BYTES = 1 << 20, 16 << 20


class Found(NamedTuple):
    offset: int
    #: Or a key of `DAMAGE`.
    length: int
    #: Empty where the cursor did not keep it.
    data: bytes = b""


class BadCompression(Exception):
    pass


class TooLong(Exception):
    """Its arguments are the offset of a record, and the length that it claims."""


class Cursor:
    """Reads forwards. It keeps records of up to `keep` bytes and passes over the others.

    Passing over a record in a compressed file means unpacking it, so one above `longest` is refused early.
    """

    def __init__(self, file: BinaryIO, size: int | None, keep: int, longest: int | None = None) -> None:
        self.file, self.size, self.keep, self.longest = file, size, keep, longest
        self.offset = 0
        self._ahead = b""

    def read(self, count: int) -> bytes:
        """Fewer than `count` bytes only at the end."""
        data, self._ahead = self._ahead[:count], self._ahead[count:]
        try:
            data += self.file.read(count - len(data))
        except Exception as error:
            if self.size is None and is_damage(error):
                raise BadCompression from None
            raise
        self.offset += len(data)
        return data

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead
        self.offset -= len(data)

    def body(self, count: int, held: int = 0) -> bytes | None:
        """The next `count` bytes of a record that has `held` already. None: the file ends first."""
        end, kept, blocks = self.offset + count, held + count <= self.keep, []
        start = self.offset
        if self.longest is not None and held + count > self.longest:
            if self.body(min(count, _TRIAL_BYTES)) is None:  # A wrong length near the end is just a cut.
                return None
            raise TooLong(start - held, held + count)
        if self.size is not None and end > self.size:
            return None
        if self.size is not None and not kept:
            self.offset, self._ahead = end, b""
            self.file.seek(end)
        while self.offset < end:  # In blocks, so that memory follows what is there and not what is claimed.
            if not (block := self.read(min(end - self.offset, _BLOCK))):
                return None
            if kept:
                blocks.append(block)
        return b"".join(blocks)


@contextmanager
def cursor_at_start(
    file: RangeFile, unpack: Unpacker | None, keep: int, longest: int | None = None
) -> Iterator[Cursor]:
    with file.open() as raw:
        if unpack is None:
            yield Cursor(raw, file.size, keep)
        else:
            with unpack(raw) as inflated:
                yield Cursor(inflated, None, keep, longest)
