"""An origin code: the file reader and the index that a row came from, in one number that travels with the row."""

from collections.abc import Mapping
from typing import Any

from .randomness import Indices

NO_ORIGIN = -1
UID_BITS = 23
_INDEX_BITS = 63 - UID_BITS


def origin_codes(uid: int, indices: Indices) -> Indices:
    return indices + (uid << _INDEX_BITS)


def describe_origin(readers: Mapping[int, Any], code: int) -> str:
    """What the file reader calls that place, or nothing if the row came from none of `readers`."""
    reader = None if code == NO_ORIGIN else readers.get(code >> _INDEX_BITS)
    if reader is None or not hasattr(reader, "origin_codes"):
        return ""
    return str(reader.origin(code & ((1 << _INDEX_BITS) - 1)))
