"""An origin code: the file reader and the index that a row came from, in one number that travels with the row."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..errors import DataError, without_secrets
from .randomness import Indices

NO_ORIGIN = -1
UID_BITS = 23
_INDEX_BITS = 63 - UID_BITS


def origin_codes(uid: int, indices: Indices) -> Indices:
    return indices + (uid << _INDEX_BITS)


def describe_origin(readers: Mapping[int, Any], code: int) -> str:
    """What the file reader calls that place, or nothing if the row came from none of `readers`."""
    reader = None if code == NO_ORIGIN else readers.get(code >> _INDEX_BITS)
    if reader is None or reader.upstream:
        return ""
    return without_secrets(str(reader.origin(code & ((1 << _INDEX_BITS) - 1))))


def name_image_file(readers: Mapping[int, Any], code: int, error: Exception) -> None:
    """Add the file to a complaint about an image, where the origin is only the line that points to it."""
    reader: Any = None if code == NO_ORIGIN else readers.get(code >> _INDEX_BITS)
    if isinstance(error, DataError) and "image" in error.reason and hasattr(reader, "_image_file_of"):
        with suppress(DataError, OSError):  # A subclass may read lines that the class cannot.
            error.args = (f"{error} The file is {reader._image_file_of(code & ((1 << _INDEX_BITS) - 1))!r}.",)
