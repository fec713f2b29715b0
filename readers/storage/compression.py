"""Compressed files, told by their first bytes."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ..host.imports import optional

SUFFIXES = ("", ".gz", ".zst", ".zstd", ".bz2", ".xz")
Unpacker = Callable[[BinaryIO], Any]


def unpacker_for(start: bytes, or_zlib: bool = False) -> Unpacker | None:
    """zlib has no mark, and plain text may begin as it does, so only a binary format asks for it."""
    if start.startswith(b"\x1f\x8b\x08"):
        return gzip.open
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":  # pzstd begins with a skippable frame.
        return _open_zstd
    if start.startswith(b"BZh") and start[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.open
    try:
        inflater = zlib.decompressobj()
        return _open_zlib if or_zlib and (inflater.decompress(start, 1) or inflater.eof) else None
    except zlib.error:
        return None


def is_damage(error: Exception) -> bool:
    """Whether an unpacker raised this for its data. bz2 has only a bare OSError, and any other is the storage's."""
    if isinstance(error, OSError):
        return not error.errno and type(error) in (OSError, gzip.BadGzipFile)
    return isinstance(error, (EOFError, zlib.error, lzma.LZMAError)) or type(error).__name__ == "ZstdError"


@contextmanager
def until_damage() -> Iterator[None]:
    """For a first look at a file. Reading reports the damage, at its place."""
    try:
        yield
    except Exception as error:
        if not is_damage(error):
            raise


def _open_zstd(file: BinaryIO) -> Any:
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    zstd = optional(name, "Reading a .zst file", "backports.zstd")
    return zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})  # As with --long=31.


def _open_zlib(file: Any) -> Any:
    return io.BufferedReader(_Zlib(file))


class _Zlib(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self.file, self.inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            ended = self.inflater.eof
            packed = (self.inflater.unused_data if ended else self.inflater.unconsumed_tail) or self.file.read(1 << 15)
            if ended:
                if not packed:
                    return 0
                self.inflater = zlib.decompressobj()
            if data := self.inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed and not self.inflater.eof:
                raise EOFError
