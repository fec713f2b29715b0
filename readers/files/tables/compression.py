"""Compressed text, told by its first bytes."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ...host.imports import optional

SUFFIXES = ("", ".gz", ".zst", ".zstd", ".bz2", ".xz")
#: What reading damaged data raises.
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


def unpacker_for(start: bytes) -> Callable[[BinaryIO], Any] | None:
    if start.startswith(b"\x1f\x8b"):
        return gzip.open
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":  # pzstd begins with a skippable frame.
        return _open_zstd
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return _open_bzip2
    return lzma.open if start.startswith(b"\xfd7zXZ\0") else None


@contextmanager
def _open_bzip2(file: BinaryIO) -> Iterator[Any]:
    try:
        with bz2.open(file) as unpacked:
            yield unpacked
    except OSError as error:
        if str(error) != "Invalid data stream":  # The module has no exception of its own.
            raise
        raise EOFError(error) from None


def _open_zstd(file: BinaryIO) -> Any:
    return io.BufferedReader(_Zstd(file))


class _Zstd(io.RawIOBase):
    """The library's own reader takes a file that is cut short for a whole one."""

    def __init__(self, file: BinaryIO) -> None:
        self._library = optional("zstandard", "Reading a .zst file", "'feedline[zstd]'")
        self._file, self._frame, self._ready = file, None, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            frame: Any = self._frame
            between = frame is None or frame.eof
            packed = (frame.unused_data if frame and between else b"") or self._file.read(1 << 14)
            if not packed:
                if between:
                    return 0
                raise EOFError("it ends within a frame")
            if between:  # Corpora are often packed with --long=31.
                self._frame = frame = self._library.ZstdDecompressor(max_window_size=1 << 31).decompressobj()
            try:
                self._ready = memoryview(frame.decompress(packed))
            except self._library.ZstdError as error:
                raise EOFError(str(error)) from None
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count
