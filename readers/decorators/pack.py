"""Documents of any length into rows of one length."""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Absent, Array, Chunk, Field, Role, Run, Sample, Spec, by_uid, describe, roles_of
from ..engine.origins import describe_origin
from ..engine.roles import IGNORED, padding_for
from ..engine.spec import missing_field, names_in, require_fields, with_roles
from ..errors import DataError, require, require_choice, require_count
from .pooled import PooledDecorator

#: A stretch of one document: its number in the pool, its start and its length.
_Piece = tuple[int, int, int]
_DTYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}


class Pack(PooledDecorator):
    """Packs documents into rows of `length` tokens, with `position_ids` and `segment_ids` (from 1; 0 on padding).

    A document continues in the next row, where its positions start again. Only the last row of each `pool`
    documents is padded, or with `drop_last` dropped. `whole` keeps documents whole, unless they exceed a row.
    `fields` are packed side by side, and others are left out: by default `input_ids`, and the token labels.
    `pad_value` fills those whose role has no padding of its own, as labels have -100. `labels: true` gives labels
    for next-token prediction, which ignore the padding and each segment's first token.
    """

    def __init__(
        self,
        source: ReaderBase,
        length: int,
        pool: int = 1024,
        whole: bool = False,
        fields: Sequence[str] | None = None,
        pad_value: int | Mapping[str, float] = 0,
        labels: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(source, pool)
        require_count("length", length)
        require(not source.batched, "pack needs single documents. Put it before batch.")
        require(not (whole and drop_last), "With whole, most rows have some padding. Remove drop_last.")
        self.fields = names_in(fields or ())
        require(not {"position_ids", "segment_ids"} & set(self.fields), "pack makes position_ids and segment_ids.")
        self.length, self.whole, self.labels, self.drop_last = int(length), whole, labels, drop_last
        self._roles = {"labels": Role("token_labels"), **roles_of(self)}
        for name in pad_value if isinstance(pad_value, Mapping) else ():
            require_choice("A field in pad_value", name, [*self._packed(self._roles), "labels"])
        self.pad_value = pad_value
        self.set_traits(keeps=tuple(self._packed(self._roles)), roles={"labels": Role("token_labels")})

    def _packed(self, present: Any) -> list[str]:
        # Labels that are asked for keep the source's, or a prompt that those ignore would be learned.
        labels = [name for name in present if name in self._roles and self._roles[name].kind == "token_labels"]
        return list(dict.fromkeys([*(self.fields or ["input_ids"]), *labels * (self.labels or not self.fields)]))

    @property
    def spec(self) -> Spec:
        spec, dtypes = self.source.spec, {}
        for name in self._packed(spec):
            if name not in spec:
                raise missing_field(name, spec, self.step_name)
            dtypes[name] = _DTYPES.get(spec[name].dtype.kind, np.int64)
        added = ["position_ids", "segment_ids", *(["labels"] if self.labels else [])]
        dtypes |= dict.fromkeys(added, np.int64)
        return with_roles({name: Field(dtype, [self.length]) for name, dtype in dtypes.items()}, roles_of(self))

    def _rows_of(self, pool: Chunk, beginning: int, first: int, run: Run, rows: int) -> Iterator[tuple[Chunk, float]]:
        """Checks and counts the samples first, while their origins are known."""
        names = self._packed(pool.columns)
        require_fields(names, pool.columns, self.step_name)
        sizes = np.array([[_size(value) for value in pool.columns[name]] for name in names])
        for row in np.flatnonzero((sizes < 0).any(axis=0) | (sizes != sizes[0]).any(axis=0))[:1].tolist():
            values = {name: pool.columns[name][row] for name in names}
            found = [f"'{name}' is {'absent' if v is Absent.FIELD else describe(v)}" for name, v in values.items()]
            raise DataError(
                f"{describe_origin(by_uid(self), int(pool.origins[row])) or 'A sample'}: {' and '.join(found)}, but "
                f"{self.step_name} needs one number for each token. Tokenize first, or name other `fields`.",
                "cannot be packed",
            )
        counts = {
            "empty document left out by pack": (sizes[0] == 0).sum(),
            "document longer than a row divided by pack": self.whole * (sizes[0] > self.length).sum(),
            "token dropped by pack's drop_last": self.drop_last * (sizes[0].sum() % self.length),
        }
        run.tally.notes.update({note: int(count) for note, count in counts.items() if count})
        return super()._rows_of(pool, beginning, first, run, rows)

    def regroup(self, samples: list[Sample], rng: np.random.Generator) -> Iterator[Sample]:
        columns = {name: [_signed(sample[name]) for sample in samples] for name in self._packed(samples[0])}
        sizes = [len(values) for values in next(iter(columns.values()))]
        if self.whole:
            rows = _best_fit(sizes, self.length)
            rows = [rows[at] for at in np.argsort(rng.bit_generator.random_raw(len(rows))).tolist()]
        else:
            rows = _end_to_end(sizes, self.length)
            if self.drop_last:
                rows = rows[: sum(sizes) // self.length]
        for pieces in rows:
            yield self._row(columns, pieces)

    def _row(self, columns: dict[str, list[Array]], pieces: list[_Piece]) -> Sample:
        sizes = np.array([size for *_, size in pieces])
        starts = np.cumsum(sizes) - sizes
        row = {
            name: self._padded(np.concatenate([column[at][start:][:size] for at, start, size in pieces]), name)
            for name, column in columns.items()
        }
        tokens = next(iter(row.values()))
        row["position_ids"] = self._padded(np.arange(sizes.sum()) - np.repeat(starts, sizes))
        row["segment_ids"] = self._padded(np.repeat(np.arange(1, len(sizes) + 1), sizes))
        if self.labels:
            row["labels"] = np.where(row["position_ids"] > 0, row.get("labels", tokens), IGNORED)
        return row

    def _padded(self, values: Array, name: str | None = None) -> Array:
        fill = 0 if name is None else padding_for(name, values.dtype, self._roles, self.pad_value)
        padded: Array = np.full(self.length, fill, _DTYPES[values.dtype.kind])
        padded[: len(values)] = values
        return padded


def _signed(value: Any) -> Array:
    """NumPy would join uint64 and int64 as floats."""
    array = np.asarray(value)
    return array.astype(np.int64) if array.dtype == np.uint64 else array


def _size(value: Any) -> int:
    """The number of tokens, or -1 if this is no sequence of numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        return -1
    return len(array) if array.ndim == 1 and array.dtype.kind in _DTYPES else -1


def _end_to_end(sizes: list[int], length: int) -> list[list[_Piece]]:
    rows: list[list[_Piece]] = []
    room = 0
    for number, size in enumerate(sizes):
        start = 0
        while start < size:
            if not room:
                rows.append([])
                room = length
            taken = min(room, size - start)
            rows[-1].append((number, start, taken))
            start, room = start + taken, room - taken
    return rows


def _best_fit(sizes: list[int], length: int) -> list[list[_Piece]]:
    """The longest documents first, each into the fullest row that has room for it."""
    pieces = [
        (at, start, min(length, size - start)) for at, size in enumerate(sizes) for start in range(0, size, length)
    ]
    rows: list[list[_Piece]] = []
    rooms: list[tuple[int, int]] = []
    for piece in sorted(pieces, key=lambda piece: -piece[2]):
        at = bisect.bisect_left(rooms, (piece[2], 0))
        if at == len(rooms):
            rooms.append((length, len(rows)))
            rows.append([])
        room, number = rooms.pop(at)
        rows[number].append(piece)
        if room > piece[2]:
            bisect.insort(rooms, (room - piece[2], number))
    return rows
