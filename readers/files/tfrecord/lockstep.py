"""Parses many Examples at once, by taking each step through all of them in NumPy.

It accepts only what it can prove: records that have the same features, in any order, each written once, with
packed numbers or a single bytes value. Every tag and length is checked. Protobuf takes every other case.
"""

from typing import Any, NamedTuple

import numpy as np

from ...engine import Array, Indices

# Tags of the length-delimited fields 1, 2 and 3. In a Feature they stand for bytes, floats and integers.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_LONGEST_NAME = 256


class Stacked(NamedTuple):
    """One feature of all the records."""

    #: End to end. Integers come in any dtype that holds them.
    values: Array | list[bytes]
    counts: Indices


class _Unproven(Exception):
    pass


def _insist(condition: Any) -> None:
    if not condition:
        raise _Unproven


def parse_examples(data: bytes, starts: Indices, ends: Indices) -> dict[str, Stacked] | None:
    """The features of the messages at `data[start:end]`, or None."""
    try:
        return _parse(data, starts, ends)
    except (_Unproven, IndexError, UnicodeDecodeError):
        return None


def _parse(data: bytes, starts: Indices, ends: Indices) -> dict[str, Stacked]:
    octets = np.frombuffer(data, np.uint8)
    tags, at, end = _field(octets, starts)
    _insist(((tags == _FIRST) & (end == ends) & (at < end)).all())
    entries = []
    while at[0] < ends[0]:
        entries.append(_field(octets, at))
        at = entries[-1][2]
    _insist((at == ends).all())
    # From here on an array has a row for each entry and a column for each record.
    entry_tags, at, entry_ends = (np.array(part) for part in zip(*entries, strict=True))
    name_tags, name_starts, name_ends = _field(octets, at)
    feature_tags, at, feature_ends = _field(octets, name_ends)
    kinds, list_starts, list_ends = _field(octets, at)
    _insist(((entry_tags == _FIRST) & (name_tags == _FIRST) & (feature_tags == _SECOND)).all())
    _insist(((feature_ends == entry_ends) & (list_ends == entry_ends)).all())
    filled = list_starts < entry_ends
    # An empty list has no field of its own, so the one before it is read again.
    value_tags, value_starts, value_ends = _field(octets, np.where(filled, list_starts, at))
    _insist((((value_tags == _FIRST) | ~filled) & (value_ends == entry_ends)).all())

    parts = [name_starts, name_ends, kinds, filled, value_starts, entry_ends]
    if (order := _order_of_names(octets, name_starts, name_ends - name_starts)) is not None:
        parts = [np.take_along_axis(part, order, axis=0) for part in parts]
    features = {}
    for name_start, name_end, kind, is_filled, first, last in zip(*parts, strict=True):
        _insist((kind == kind[0]).all())
        if kind[0] == _FIRST:
            _insist(is_filled.all())
            stacked = Stacked(_slices(data, first, last), np.ones(len(first), np.int64))
        elif kind[0] == _SECOND:
            _insist(not ((last - first) & 3).any())
            stacked = Stacked(_joined(data, first, last).view("<f4"), (last - first) >> 2)
        else:
            _insist(kind[0] == _THIRD and (octets[last - 1] < 128).all())
            stacked = _varints(_joined(data, first, last), last - first)
        features[data[name_start[0] : name_end[0]].decode()] = stacked
    _insist(len(features) == len(entries))
    return features


def _field(octets: Array, at: Indices) -> tuple[Array, Indices, Indices]:
    """The tag, start and end of the length-delimited field at each place."""
    tags, byte = octets[at], octets[1:][at]
    length, start = (byte & 127).astype(np.int64), at + 2
    more = byte > 127
    for shift in (7, 14, 21, 28):
        if not np.count_nonzero(more):
            return tags, start, start + length
        byte = octets[start] * more
        length += (byte & 127).astype(np.int64) << shift
        start += more
        more = byte > 127
    raise _Unproven


def _order_of_names(octets: Array, starts: Indices, lengths: Indices) -> Indices | None:
    """How to bring each record's entries into one order. None: they have one."""
    width = max(1, int(lengths.max()))
    _insist(width <= _LONGEST_NAME)
    if (lengths == lengths[:, :1]).all():
        pairs = zip(starts, lengths[:, 0].tolist(), strict=True)
        if all((rows := _windows(octets, size)[at].tobytes()) == rows[:size] * len(at) for at, size in pairs):
            return None
    steps = np.arange(width)
    padded = (octets.take(starts[..., None] + steps, mode="clip").astype(np.uint16) + 1) * (steps < lengths[..., None])
    names = padded.view(f"S{2 * width}")[..., 0]
    order = np.argsort(names, axis=0)
    names = np.take_along_axis(names, order, axis=0)
    _insist((names == names[:, :1]).all())
    return order


def _windows(buffer: Any, size: int) -> Array:
    return np.ndarray((len(buffer) - size + 1, size), np.uint8, buffer, strides=(1, 1))


def _slices(data: bytes, starts: Indices, ends: Indices) -> list[bytes]:
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _joined(data: bytes, starts: Indices, ends: Indices) -> Array:
    sizes = ends - starts
    if (sizes == sizes[0]).all():
        return _windows(data, int(sizes[0]))[starts].ravel()
    return np.frombuffer(b"".join(_slices(data, starts, ends)), np.uint8)


def _varints(packed: Array, sizes: Indices) -> Stacked:
    """Decodes a number at every byte, doubling its reach in each round, and keeps those at which one starts."""
    if not len(packed) or packed.max() < 128:
        return Stacked(packed, sizes)
    more = packed > 127
    firsts = np.flatnonzero(np.concatenate([[True], ~more[:-1]]))
    values: Array = packed & 127
    for reach, dtype in ((1, np.uint16), (2, np.uint32), (4, np.uint64), (8, np.uint64)):
        if not more.any():
            break
        if reach == 8:  # The tenth byte holds the last bit.
            _insist(not (more[:-9] & (packed[9:] > 1) & (packed[8:-1] > 127)).any())
        higher: Array = (values[reach:] * more[:-reach]).astype(dtype, copy=False)
        higher *= dtype(1 << 7 * reach)
        values = values.astype(dtype, copy=False)
        values[:-reach] |= higher
        more = np.concatenate([more[:-reach] & more[reach:], np.zeros(reach, bool)])
    values = values.take(firsts)
    bounds = np.searchsorted(firsts, np.cumsum(sizes))
    bounds[1:] -= bounds[:-1].copy()
    return Stacked(values.view(np.int64) if values.dtype == np.uint64 else values, bounds)
