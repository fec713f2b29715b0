"""A row has two parts: its scalars as a MessagePack map (the raw part), and its bytes and arrays (the blob part)."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine import Array, Column, Field, Sample, Spec
from ...errors import DataError, require
from ...host.imports import optional

TYPES = {name: Field(name).dtype for name in ("int32", "int64", "float32", "float64", "string", "bytes")}
_PYTHON_TYPES: dict[str, set[type]] = {"i": {int}, "f": {int, float}, "U": {str}}
_CODE_SHIFTS = np.array([6, 4, 2, 0], np.uint8)


def check_schema(spec: Spec) -> None:
    for name, field in spec.items():
        require(re.fullmatch(r"\w+", name, re.ASCII), f"MindRecord's names are letters, digits and _, unlike {name!r}.")
        require(
            field.dtype in TYPES.values()
            and field.lod_level < 2
            and (field.numeric or not field.shape)
            and field.shape.count(None) < 2
            and 0 not in field.shape,
            f"MindRecord cannot hold '{name}', which is {field}. It holds a string, bytes, or int32, int64, float32 "
            "or float64 numbers in a shape with at most one free dimension.",
        )


def is_blob(field: Field) -> bool:
    return bool(field.shape) or field.dtype.kind == "S"


class RowCodec:
    """`packed`: integer arrays have a width for each element, as in version 3.0."""

    def __init__(self, spec: Spec, blobs: Sequence[str], packed: bool) -> None:
        self.spec, self.blobs, self.packed = spec, list(blobs), packed

    def encode(self, sample: Sample) -> tuple[bytes, bytes]:
        scalars = {name: plain(sample[name]) for name in sorted(self.spec) if name not in self.blobs}
        payloads = [self._payload(sample[name], self.spec[name]) for name in self.blobs]
        if len(payloads) > 1:
            payloads = [part for payload in payloads for part in (len(payload).to_bytes(8, "big"), payload)]
        # Where there is nothing to store, MindSpore expects these fillers.
        return _msgpack().packb(scalars or {"id": 0}), b"".join(payloads or [bytes(4)])

    def _payload(self, value: Any, field: Field) -> bytes:
        if not field.numeric:
            return bytes(value)
        if self.packed and field.dtype.kind == "i":
            return _pack(value.ravel())
        return bytes(value.astype(field.dtype.newbyteorder("<")).tobytes())

    def decode(self, names: Sequence[str], raws: list[bytes], blobs: list[bytes]) -> dict[str, Column]:
        """These fields of several rows. A part that none of them is in may be left empty."""
        columns: dict[str, Column] = {}
        subject = "the row"
        try:
            maps = [_msgpack().unpackb(raw, max_array_len=0) for raw in raws]
            payloads = dict(zip(self.blobs, zip(*map(self._split, blobs), strict=True), strict=False))
            for name in names:
                subject, field = f"field '{name}'", self.spec[name]
                if name not in self.blobs:
                    columns[name] = _scalars([row.get(name) if type(row) is dict else None for row in maps], field)
                else:
                    columns[name] = self._arrays(payloads[name], field) if field.numeric else list(payloads[name])
        except (ValueError, TypeError, OverflowError) as error:
            problem = str(error)[:100] or "it is no MessagePack"
            raise DataError(
                f"{subject} is damaged ({problem}). Copy the file again, or set on_error.", "damaged record"
            ) from None
        return columns

    def _split(self, blob: bytes) -> list[bytes]:
        if len(self.blobs) == 1:
            return [blob]
        payloads, end = [], 0
        for _ in self.blobs:
            start = end + 8
            end = start + int.from_bytes(blob[end:start], "big")
            payloads.append(blob[start:end])
        if end != len(blob):
            raise ValueError("the lengths of its fields do not add up")
        return payloads

    def _arrays(self, payloads: Sequence[bytes], field: Field) -> Column:
        if self.packed and field.dtype.kind == "i":
            values, counts = _unpack(payloads)
        else:
            counts, rests = np.divmod([len(payload) for payload in payloads], field.dtype.itemsize)
            if rests.any():
                raise ValueError("it ends inside a number")
            values = np.frombuffer(b"".join(payloads), field.dtype.newbyteorder("<"))
        values = _fitted(values, field)
        if (counts == counts[0]).all():
            return values.reshape(len(counts), *_shape(field, int(counts[0])))
        return [row.reshape(_shape(field, len(row))) for row in np.split(values, np.cumsum(counts[:-1]))]


def plain(value: Any) -> Any:
    """A scalar as the Python value that MessagePack and SQLite take."""
    return value.item() if isinstance(value, (np.generic, np.ndarray)) else value


def _msgpack() -> Any:
    return optional("msgpack", "MindRecord")


def _shape(field: Field, count: int) -> list[int]:
    fixed = math.prod(size for size in field.shape if size)
    if count % fixed if None in field.shape else count != fixed:
        raise ValueError(f"{count} values are not {field}")
    return [size or count // fixed for size in field.shape]


def _scalars(values: list[Any], field: Field) -> Column:
    if not set(map(type, values)) <= _PYTHON_TYPES[field.dtype.kind]:
        raise ValueError(f"it is missing, or no {field.dtype.name}")
    return _fitted(np.array(values, f"{field.dtype.kind}8"), field) if field.numeric else values


def _fitted(values: Array, field: Field) -> Array:
    with np.errstate(all="ignore"):
        cast = values.astype(field.dtype)
    if cast.dtype.kind == "i" and cast.itemsize < values.itemsize and (cast != values).any():
        raise ValueError(f"a number does not fit {field.dtype}")
    return cast


def _pack(values: Array) -> bytes:
    """A count, two bits for each element's width, and the elements, each in the fewest of 1, 2, 4 or 8 bytes."""
    values = values.astype("<i8")
    codes = np.searchsorted([1 << 7, 1 << 15, 1 << 31], values ^ (values >> 63), "right")
    quartets = np.concatenate([codes, np.zeros(-len(codes) % 4, int)]).reshape(-1, 4)
    kept = values.view(np.uint8).reshape(-1, 8)[np.arange(8) < (1 << codes)[:, None]]
    widths = (quartets << _CODE_SHIFTS).sum(axis=1).astype(np.uint8)
    return b"".join((len(values).to_bytes(4, "big"), widths.tobytes(), kept.tobytes()))


def _unpack(payloads: Sequence[bytes]) -> tuple[Array, Array]:
    """The values of all the payloads, end to end, and how many each has."""
    counts = np.array([int.from_bytes(payload[:4], "big") for payload in payloads])
    quartets = (counts + 3) // 4
    sizes = [len(payload) for payload in payloads] - (4 + quartets)
    if (sizes < counts).any():
        raise ValueError(f"{counts.max()} integers cannot be in so few bytes")
    pairs = list(zip(payloads, (4 + quartets).tolist(), strict=True))
    codes: Array = np.frombuffer(b"".join(payload[4:at] for payload, at in pairs), np.uint8)
    codes = (codes[:, None] >> _CODE_SHIFTS & 3).ravel()
    if (spare := 4 * quartets - counts).any():
        codes = codes[np.repeat([True, False] * len(counts), np.stack([counts, spare], axis=1).ravel())]
    widths = np.left_shift(1, codes, dtype=np.int64)
    starts = np.concatenate([[0], np.cumsum(widths)])
    if (starts[np.cumsum(counts)] != np.cumsum(sizes)).any():
        raise ValueError("the widths of its integers do not add up")
    # Eight bytes are read at each start. Shifting up and down drops the neighbours' and extends the sign.
    body = b"".join([*(payload[at:] for payload, at in pairs), bytes(8)])
    words, excess = np.ndarray(len(body) - 7, "<i8", body, strides=(1,)), 64 - 8 * widths
    return words[starts[:-1]] << excess >> excess, counts
