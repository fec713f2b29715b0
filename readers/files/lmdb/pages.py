"""Checks an LMDB file's tree before the library sees it: it follows offsets unchecked, and a bad one kills the process.

This knows the layout of LMDB 0.9 on 64-bit little-endian machines. It leaves any other file to the library.
"""

import struct
from collections.abc import Iterator

import numpy as np

from ...engine import Indices
from ...errors import DataError
from ...storage.offsets import cached_offsets
from ...storage.ranges import RangeFile

_SIGNATURE = struct.pack("<II", 0xBEEFC0DE, 1)
_HEAD, _NODE_HEAD = 16, 8
#: Of a meta page: the page size; the main tree's flags, depth and root; and the transaction.
_META = struct.Struct("<40xI48xHH32xQ8xQ")
_BRANCH, _LEAF = 1, 2
_IN_OWN_PAGES, _SUB_DATABASE = 1, 2
_PAGES_AT_ONCE = 1024


def check_pages(file: RangeFile) -> bool:
    """False if the layout is unknown. The verdict is cached, so the tree is read once for each version of the file."""
    if file.size < _META.size or file.read(_HEAD, len(_SIGNATURE)) != _SIGNATURE:
        return False
    for [offset] in cached_offsets(file, "lmdb", 1, lambda: _first_damage(file)):
        raise DataError(
            f"{file.name}: the page at offset {offset} is damaged, or it points past the file, which ends at offset "
            f"{file.size}. Copy the database again.",
            "damaged",
        )
    return True


def _first_damage(file: RangeFile) -> Iterator[tuple[int]]:
    size = _META.unpack(file.read(0, _META.size))[0]
    if size not in [1 << bits for bits in range(9, 17)] or file.size < 2 * size:
        yield (0,)
        return
    newest = max((0, size), key=lambda offset: _META.unpack(file.read(offset, _META.size))[-1])
    stated_size, flags, depth, root, _ = _META.unpack(file.read(newest, _META.size))
    if not depth and root == 2**64 - 1:  # It is empty.
        return
    if stated_size != size or flags or not 0 < depth <= 32 or root >= file.size // size:
        yield (newest,)
        return
    level = np.array([root])
    for kind in [_BRANCH] * (depth - 1) + [_LEAF]:
        below = []
        for pages in np.array_split(level, 1 + len(level) // _PAGES_AT_ONCE):
            damaged, children = _examine(file, size, pages, kind)
            if len(damaged):
                yield (int(damaged[0]) * size,)
                return
            below.append(children)
        level = np.unique(np.concatenate(below))


def _examine(file: RangeFile, size: int, pages: Indices, kind: int) -> tuple[Indices, Indices]:
    """Those of the pages that are damaged, and the pages that branches point to."""
    data = b"".join([*file.gather(pages * size, np.full(len(pages), size)), bytes(8)])

    def numbers(dtype: str, offsets: Indices) -> Indices:
        return np.ndarray(len(data) - 7, dtype, data, strides=(1,))[offsets].astype(np.int64)

    starts = np.arange(len(pages)) * size
    counts = (numbers("<u2", starts + 12) - _HEAD) // 2
    bad = (numbers("<i8", starts) != pages) | (numbers("<u2", starts + 10) != kind)
    bad |= (counts < 1 + (kind == _BRANCH)) | (_HEAD + counts * (2 + _NODE_HEAD) > size)
    if bad.any():
        return pages[bad], pages[:0]
    # From here on an array has an item for each node.
    owners, starts = np.repeat(pages, counts), np.repeat(starts, counts)
    ranks = np.arange(len(starts)) - np.repeat(np.cumsum(counts) - counts, counts)
    nodes, ends = starts + numbers("<u2", starts + _HEAD + 2 * ranks), starts + size
    bad = nodes + _NODE_HEAD > ends
    nodes[bad] = 0
    lengths, flags = numbers("<u4", nodes), numbers("<u2", nodes + 4)
    values = nodes + _NODE_HEAD + numbers("<u2", nodes + 6)
    if kind == _BRANCH:
        children = lengths | flags << 32
        return owners[bad | (values > ends) | (children >= file.size // size)], children
    apart = flags == _IN_OWN_PAGES
    bad |= (flags > _SUB_DATABASE) | (values + np.where(apart, 8, lengths) > ends)
    first_pages = numbers("<i8", np.where(bad, 0, values))
    bad |= apart & ((first_pages < 0) | (first_pages > (file.size - _HEAD - lengths) // size))
    return owners[bad], pages[:0]
