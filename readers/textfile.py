"""Text files as users save them: with any line ends, with or without an encoding mark."""

import codecs
import io
import itertools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from .errors import ConfigError, DataError, log

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_ADVICE = "Set `encoding` (to gbk or cp1252, say),"
#: Small enough for the CPU's cache, since each block is gone through several times.
_BLOCK_BYTES = 1 << 18


def as_utf8(data: bytes, name: str, encoding: str = "utf-8", advice: str = _ADVICE) -> bytes:
    """A file's bytes as valid UTF-8 with LF line ends and no mark. A mark overrules `encoding`."""
    return b"".join(utf8_blocks(io.BytesIO(data), name, encoding, advice))


def utf8_blocks(file: BinaryIO, name: str, encoding: str = "utf-8", advice: str = _ADVICE) -> Iterator[bytes]:
    """`as_utf8` in pieces, which may end anywhere. A file that is not text is refused before the rest is read."""
    first = file.read(_BLOCK_BYTES)
    mark, encoding = next((marked for marked in _MARKS if first.startswith(marked[0])), (b"", encoding))
    decoder = _decoder(encoding)
    recode = codecs.lookup(encoding).name != "utf-8"
    doubted = recode and not mark and "utf" not in encoding.lower()
    lines, after_return = 0, False
    rest = iter(lambda: file.read(_BLOCK_BYTES), b"")
    for number, block in enumerate(itertools.chain([first[len(mark) :]], rest, [b""])):
        if doubted and not block.isascii():
            doubted = False
            _warn_if_utf8(block, name, encoding)
        problem = None
        try:
            if recode or not block.isascii() or decoder.getstate()[0]:
                text = decoder.decode(block, final=number > 0 and not block)
                block = text.encode() if recode else block
        except UnicodeDecodeError as error:
            problem = f"the bytes {bytes(error.object[error.start : error.end])!r} are not {encoding}"
            block = error.object[: error.start].decode(error.encoding, "replace").encode()
        except UnicodeError as error:
            problem, block = f"this is not {encoding} ({error})", b""
        if (at := block.find(b"\0")) >= 0:
            problem, block = "a NUL byte: this is not text, or it is UTF-16 without a mark", block[:at]
        block, after_return = block.removeprefix(b"\n" * after_return), block.endswith(b"\r")
        if b"\r" in block:
            block = _without_returns(block)
        lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == 10))
        if problem:
            raise DataError(f"{name}:{lines + 1}: {problem}. {advice} or save the file as UTF-8.", "wrong encoding")
        yield block


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # Refuses codecs such as hex, too.
        return codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise ConfigError(f"{encoding!r} is not a text encoding. Use a name such as utf-8, gbk or utf-16.") from None


def _warn_if_utf8(block: bytes, name: str, encoding: str) -> None:
    """Older encodings accept nearly any bytes, but text in them is hardly ever valid UTF-8."""
    try:
        if not _decoder("utf-8").decode(block).isascii():
            log.warning("%s looks like UTF-8, but is read as %s. If so, remove `encoding`.", name, encoding)
    except UnicodeDecodeError:
        pass


def _without_returns(block: bytes) -> bytes:
    codes = np.frombuffer(block, np.uint8)
    if ((codes[:-1] == 13) & (codes[1:] != 10)).any():
        return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Replacing one byte is several times faster than replacing two.
    return block.replace(b"\r", b"") + b"\n" * block.endswith(b"\r")
