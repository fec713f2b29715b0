"""Text files as users save them: with any line ends, with or without an encoding mark."""

import codecs

from .errors import ConfigError, DataError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def as_utf8(data: bytes, name: str, encoding: str = "utf-8", advice: str = "Set `encoding`, to gbk say,") -> bytes:
    """A file's bytes as valid UTF-8 with LF line ends and no mark. A mark overrules `encoding`."""
    encoding = next((marked for mark, marked in _MARKS if data.startswith(mark)), encoding)
    try:
        if codecs.lookup(encoding).name != "utf-8" or not data.isascii():
            data = data.decode(encoding).encode()
    except LookupError:
        raise ConfigError(f"{encoding!r} is not a text encoding. Use a name such as utf-8, gbk or utf-16.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise DataError(
            f"{name}:{line}: the bytes {error.object[error.start : error.end]!r} are not {encoding}. "
            f"{advice} or save the file as UTF-8."
        ) from None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, at) + 1
        raise DataError(
            f"{name}:{line}: a NUL byte: this is not text, or it is UTF-16 without a mark. "
            f"{advice} or save the file as UTF-8."
        )
    return data
