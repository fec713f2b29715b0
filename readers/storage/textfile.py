"""Text files as users save them: with any line ends, with or without an encoding mark."""

import codecs
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from ..errors import ConfigError, DataError

_ADVICE = "Set `encoding` (to gbk or cp1252, say),"
#: The decoder that takes off each Unicode mark. The library also knows UTF-7's, which is ordinary text.
_MARKED = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "utf_32": "utf-32"}
GZIP_MAGIC = b"\x1f\x8b\x08"
#: Small enough for the CPU's cache, since each block is gone through several times.
_BLOCK_BYTES = 1 << 18


def as_utf8(data: bytes, name: str, encoding: str = "utf-8", advice: str = _ADVICE) -> bytes:
    """A file's bytes as valid UTF-8 with LF line ends and no mark. A mark overrules `encoding`."""
    return b"".join(utf8_blocks(io.BytesIO(data), name, encoding, advice))


def as_text(data: bytes) -> str:
    """A short text as it is, but for its mark. Without one it must be UTF-8, or UnicodeDecodeError is raised."""
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return data.decode(_marked(data, "utf-8"))


def _marked(start: bytes, otherwise: str) -> str:
    from charset_normalizer.utils import identify_sig_or_bom

    return _MARKED.get(identify_sig_or_bom(start)[0] or "", otherwise)


def utf8_blocks(file: BinaryIO, name: str, encoding: str = "utf-8", advice: str = _ADVICE) -> Iterator[bytes]:
    """`as_utf8` in pieces, which may end anywhere. A file that is not text is refused before the rest is read."""
    first = file.read(_BLOCK_BYTES)
    if first.startswith(GZIP_MAGIC):
        raise DataError(f"{name} is compressed with gzip, and a text file must be plain. Unpack it.", "wrong encoding")
    encoding = _marked(first, encoding)
    decoder, line_ends = _decoder(encoding), io.IncrementalNewlineDecoder(None, translate=True)
    lines = 0
    for block in itertools.chain([first], iter(lambda: file.read(_BLOCK_BYTES), b""), [b""]):
        problem = None
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            problem = f"the bytes {bytes(error.object[error.start : error.end])!r} are not {encoding}"
            text = error.object[: error.start].decode(error.encoding, "replace")
        except UnicodeError as error:
            problem, text = f"this is not {encoding} ({error})", ""
        utf8 = line_ends.decode(text, final=bool(problem) or not block).encode()
        if (at := utf8.find(b"\0")) >= 0:
            problem, utf8 = "a NUL byte: this is not text, or it is UTF-16 without a mark", utf8[:at]
        lines += int(np.count_nonzero(np.frombuffer(utf8, np.uint8) == 10))  # Several times as fast as bytes.count.
        if problem:
            raise DataError(f"{name}:{lines + 1}: {problem}. {advice} or save the file as UTF-8.", "wrong encoding")
        yield utf8


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # Refuses codecs such as hex, too.
        return codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise ConfigError(f"{encoding!r} is not a text encoding. Use a name such as utf-8, gbk or utf-16.") from None


def quoting_advice(classes: Iterable[object], name: str) -> str:
    """A sentence for a name that is not among `classes` because YAML did not read it as text, or else nothing."""
    if all(isinstance(item, str) for item in classes):
        return ""
    import yaml

    plain = re.fullmatch(r"[\w.:~+-]{1,30}", name)
    resolver: Any = yaml.resolver.Resolver()
    kind = resolver.resolve(yaml.ScalarNode, name, (True, False)) if plain else ":str"
    if kind.endswith(":str") or re.fullmatch(r"-?(0|[1-9]\d*)", name):
        return ""
    return f' YAML does not read {name} as text: put it in quotes in `classes`, as "{name}".'
