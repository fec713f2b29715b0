"""Documents of any length into rows of one length."""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Absent, Array, Chunk, Field, Indices, Role, Spec, Traits, describe, roles_of
from ..engine.roles import IGNORED, padding_for
from ..engine.spec import missing_field, names_in, require_fields, with_roles
from ..errors import DataError, require, require_choice, require_count
from ..files.tokens.segments import next_token_labels, segment_fields
from .collate import LEARNED_MASKS, USUAL_ROLES
from .pooled import Pool, Pooling, key_of, new_rows, require_few_rows

#: A stretch of one document: its number in the pool, its start and its length.
_Piece = tuple[int, int, int]
_DTYPES = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float32}
#: Rows are made this many tokens at a time, which stays near the CPU's cache and bounds memory.
_TOKENS_AT_ONCE = 1 << 17


class Pack(Pooling):
    """Packs documents into rows of `length` tokens, with `position_ids` and `segment_ids` (from 1; 0 on padding).

    A document continues in the next row, where its positions start again. Only the last row of each pool is padded.

    Args:
        length: The tokens in a row.
        pool: How many documents are packed together.
        whole: Keeps documents whole, unless they exceed a row.
        fields: What is packed side by side. By default `input_ids`, its labels, `completion_mask` and
            `assistant_masks`. All other fields are left out.
        pad_value: Fills the fields that have no padding of their own, as labels have -100 and masks 0.
        labels: Gives labels for next-token prediction. They ignore the padding, each segment's first token, and
            what the documents' labels or masks ignore.
        drop_last: Drops each pool's padded row.

    Example:
        - pack: {length: 2048, labels: true}
    """

    traits = Traits(rows="regroups", chance="rng")
    _growth = 4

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
        require_count("pool", pool)
        require_count("length", length)
        require(not source.batched, "pack needs single documents. Put it before batch.")
        require(not (whole and drop_last), "With whole, most rows have some padding. Remove drop_last.")
        self.fields = names_in(fields or ())
        require(not {"position_ids", "segment_ids"} & set(self.fields), "pack makes position_ids and segment_ids.")
        self.length, self.whole, self.labels, self.drop_last = int(length), whole, labels, drop_last
        self._roles = {**USUAL_ROLES, **roles_of(self)}
        for name in pad_value if isinstance(pad_value, Mapping) else ():
            require_choice("A field in pad_value", name, [*self._packed(self._roles), "labels"])
        self.pad_value, self.pool = pad_value, int(pool)
        self.set_traits(keeps=tuple(self._packed(self._roles)), roles={"labels": Role("token_labels")})

    def _packed(self, present: Any) -> list[str]:
        # Labels that are asked for keep the source's, or a prompt that those ignore would be learned.
        kinds = {name: role.kind for name, role in self._roles.items()}
        labels = [name for name in present if kinds.get(name) == "token_labels" or name in LEARNED_MASKS]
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

    def _rows_of(self, pool: Pool) -> Iterator[tuple[Chunk, float]]:
        documents, sizes = self._documents(pool)
        key = key_of(self, pool)
        pieces, count = self._whole(sizes, key) if self.whole else self._end_to_end(sizes)
        require_few_rows(self, count)
        counts = {
            "empty document left out by pack": (sizes == 0).sum(),
            "document longer than a row divided by pack": self.whole * (sizes > self.length).sum(),
            "token dropped by pack's drop_last": self.drop_last * (sizes.sum() % self.length),
        }
        pool.notes.update({note: int(number) for note, number in counts.items() if number})
        at_once = max(1, _TOKENS_AT_ONCE // self.length)
        for first in range(pool.first, count, at_once):
            end = min(first + at_once, count)
            low, high = np.searchsorted(pieces[:, 0], [first * self.length, end * self.length])
            columns: dict[str, Any] = self._fields(documents, pieces[low:high], first, end - first)
            yield new_rows(first, end - first, key).with_columns(columns), end / count

    def _documents(self, pool: Pool) -> tuple[dict[str, list[Array]], Indices]:
        """The fields to pack and each document's size. Samples are checked here, while their origins are known."""
        columns = pool.samples.columns
        names = self._packed(columns)
        require_fields(names, columns, self.step_name)
        documents = {name: list(map(_numbers, columns[name])) for name in names}
        sizes = np.array([[-1 if value is None else len(value) for value in documents[name]] for name in names])
        for row in np.flatnonzero((sizes < 0).any(axis=0) | (sizes != sizes[0]).any(axis=0))[:1].tolist():
            values = {name: columns[name][row] for name in names}
            found = [f"'{name}' is {'absent' if v is Absent.FIELD else describe(v)}" for name, v in values.items()]
            raise DataError(
                f"{pool.origin(int(pool.samples.origins[row])) or 'A sample'}: {' and '.join(found)}, but "
                f"{self.step_name} needs one number for each token. Tokenize first, or name other `fields`.",
                "cannot be packed",
            )
        return documents, sizes[0]

    def _end_to_end(self, sizes: Indices) -> tuple[Indices, int]:
        """The number of rows, after their pieces: each has its place in the rows, and then is as a `_Piece`."""
        ends = np.cumsum(sizes)
        total = int(ends[-1])
        places = np.sort(np.concatenate([ends - sizes, np.arange(0, total, self.length)]))
        lengths = np.diff(places, append=total)
        places, lengths = places[lengths > 0], lengths[lengths > 0]
        numbers = np.searchsorted(ends, places, "right")
        pieces = np.stack([places, numbers, places - (ends - sizes)[numbers], lengths], axis=1)
        return pieces, (total + (0 if self.drop_last else self.length - 1)) // self.length

    def _whole(self, sizes: Indices, key: int) -> tuple[Indices, int]:
        rows, pieces = _best_fit(sizes.tolist(), self.length), []
        order = np.argsort(np.random.default_rng(key).bit_generator.random_raw(len(rows)))
        for number, row in enumerate(order.tolist()):
            place = number * self.length
            for piece in rows[row]:
                pieces.append((place, *piece))
                place += piece[2]
        return np.array(pieces, np.int64).reshape(-1, 4), len(rows)

    def _fields(self, documents: dict[str, list[Array]], pieces: Indices, first: int, rows: int) -> dict[str, Array]:
        shape, starts = (rows, self.length), pieces[:, 0] - first * self.length
        ends = starts + pieces[:, 3]
        gaps = np.append(starts[1:], rows * self.length) - ends
        fields = {}
        for name, column in documents.items():
            parts = [column[number][start : start + size] for _, number, start, size in pieces.tolist()]
            dtype = np.result_type(*{_DTYPES[part.dtype.kind] for part in parts})
            dtype = np.dtype(_DTYPES[dtype.kind])
            padding = np.full(self.length, padding_for(name, dtype, self._roles, self.pad_value), dtype)
            for at in np.flatnonzero(gaps)[::-1].tolist():
                parts.insert(at + 1, padding[: gaps[at]])
            fields[name] = np.concatenate(parts, dtype=dtype, casting="unsafe").reshape(shape)
        borders = np.concatenate([starts, ends[gaps > 0]])
        order = np.argsort(borders)
        targets = fields.get("labels", next(iter(fields.values())))
        fields |= segment_fields(borders[order], order >= len(starts), shape)
        if self.labels:
            fields["labels"] = next_token_labels(targets, fields["position_ids"])
            for mask in fields.keys() & LEARNED_MASKS:
                fields["labels"][fields[mask] == 0] = IGNORED
        return fields


def _numbers(value: Any) -> Any:
    """An array with a number for each token, or None if this is no such sequence."""
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.ndim == 1 and array.dtype.kind in _DTYPES else None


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
