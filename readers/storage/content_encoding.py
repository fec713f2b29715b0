"""Files that a server sends compressed."""

import gzip
import io
import zlib

from ..errors import ConfigError, DataError, require
from .store import Status
from .textfile import GZIP_MAGIC
from .urls import shown

_BLOCK, _LARGEST_UNPACKED = 1 << 18, 1 << 30


def unpacked(url: str, status: Status, data: bytes) -> bytes:
    """Undo Content-Encoding. Servers also give it to files that are named as compressed, and those stay so."""
    if not status.encoding or shown(url).endswith((".gz", ".tgz")):
        return data
    if status.encoding not in ("gzip", "x-gzip"):
        raise encoding_error(url, status)
    if not data.startswith(GZIP_MAGIC):  # The store's library has unpacked it.
        return data
    plain = bytearray()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while len(plain) <= _LARGEST_UNPACKED and (block := file.read(_BLOCK)):
                plain += block
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{shown(url)}: its gzip Content-Encoding is damaged ({error}). Upload it again.") from None
    require(len(plain) <= _LARGEST_UNPACKED, f"{shown(url)} unpacks to over 1 GiB. Store it without Content-Encoding.")
    return bytes(plain)


def encoding_error(url: str, status: Status) -> ConfigError:
    return ConfigError(
        f"{shown(url)} is sent with Content-Encoding {status.encoding!r}, which cannot be undone for this file. "
        "Store it without."
    )
