"""Keeps the offsets of a file's records in the user's cache, so that the data's folder may be read-only.

Format version 1: the line `feedline offsets 1`, the SHA-256 of the data file's version token and the table
together, and the table: little-endian int64, row by row. Anything else is built again.
"""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

import numpy as np

from ..engine import Indices
from ..errors import warn_once
from .cache_folder import cache_folder, written_whole

_MAGIC = b"feedline offsets 1\n"
_TABLE_START = len(_MAGIC) + hashlib.sha256().digest_size


class Versioned(Protocol):
    """What the cache needs of a `RangeFile`."""

    name: str
    remote: bool
    version: str

    @property
    def path(self) -> str: ...


def known_offsets(file: Versioned, kind: str, width: int) -> Indices | None:
    entry = _entry(file, kind)
    with contextlib.suppress(OSError):
        stored = entry.read_bytes()
        table = stored[_TABLE_START:]
        if stored[:_TABLE_START] == _head(file, table):
            with contextlib.suppress(OSError):
                os.utime(entry)  # `feedline cache` shows it as the last use.
            return np.frombuffer(table, "<i8").reshape(-1, width)
    return None


def cached_offsets(file: Versioned, kind: str, width: int, scan: Callable[[], Iterable[Iterable[int]]]) -> Indices:
    """A table with a row of `width` numbers for each record. `scan` runs only if the file is new or has changed."""
    if (known := known_offsets(file, kind, width)) is not None:
        return known
    entry = _entry(file, kind)
    rows: Indices = np.fromiter(itertools.chain.from_iterable(scan()), "<i8").reshape(-1, width)
    table = rows.tobytes()
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(str(entry)) as partial:
            Path(partial).write_bytes(_head(file, table) + table)
    except OSError as error:
        warn_once(
            ("offsets", entry.parent),
            f"The index of {file.name} cannot be kept ({error}). Point XDG_CACHE_HOME at a writable folder.",
        )
    return rows


def _entry(file: Versioned, kind: str) -> Path:
    place = hashlib.sha256(os.fsencode(file.path if file.remote else os.path.realpath(file.path))).hexdigest()[:32]
    return Path(cache_folder(), "offsets", f"{place}.{kind}")


def _head(file: Versioned, table: bytes) -> bytes:
    digest = hashlib.sha256(file.version.encode())
    digest.update(table)
    return _MAGIC + digest.digest()
