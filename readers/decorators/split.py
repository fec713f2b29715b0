"""Holding out a part of the samples."""

import hashlib
import heapq
import zlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from .. import rules
from ..base import ReaderBase, Reorder, blocks_of
from ..engine import Array, Chunk, Epoch, Indices, Run, Traits, derive, permute, recut, scramble, uniforms
from ..errors import require, require_choice, require_count
from .field_values import class_numbers, field_values


class Split(Reorder):
    """Holds out fold number `fold` (from 0) of `folds`, or a `fraction` of the samples. The order stays.

    In train mode it keeps the rest, and in other modes the held-out part. The parts are the same in every epoch and
    on every rank. A stream is split by its records' places, so a generator must yield them in one order.

    Args:
        fraction: The share of samples to hold out.
        folds: The number of folds, in place of `fraction`.
        fold: The fold to hold out, from 0.
        stratify: A field whose values get equal shares in each part.
        group: A field. Samples with one value in it stay in one part.
        seed: Chooses another split. The config's seed has no say.
        part: `rest` or `held_out`, in place of what the mode would keep.
        by: A field whose value alone decides the part, by a hash, so that no sample changes sides when data is added.

    Example:
        - split: {fraction: 0.1, stratify: label}
    """

    traits = Traits(holds_out=True, unsaved=("mode", "part"))

    def __init__(
        self,
        source: ReaderBase,
        fraction: float | None = None,
        folds: int | None = None,
        fold: int | None = None,
        stratify: str | None = None,
        group: str | None = None,
        seed: int = 0,
        part: Literal["rest", "held_out"] | None = None,
        mode: str | None = None,
        by: str | None = None,
    ) -> None:
        rules.require_fixed_order(source)
        require_count("seed", seed, 0)
        self.part = part or ("rest" if mode in (None, "train") else "held_out")
        require_choice("part", self.part, ("rest", "held_out"))
        self.folds, self.fold = folds, fold or 0
        self._low, self._high = _bounds(fraction, folds, fold)
        self._key = derive(self.salt, int(seed))
        require(
            by is None or stratify is group is None,
            "by decides alone which part a sample is in. Remove stratify and group.",
        )
        if not source.indexed:
            require(
                stratify is group is by is None,
                "split needs an indexed source for stratify, group and by, and this is a stream. Decompress the files.",
            )
            return
        total = source.ticket_count(Epoch())
        if by is not None:
            held = self._held_by_hash(by, int(seed))
        elif stratify is None and group is None:
            held = np.sort(permute(np.arange(round(self._low * total), round(self._high * total)), total, self._key))
        else:
            held = self._held_by_fields(total, stratify, group)
        require(
            0 < len(held) < total,
            f"split would hold out {len(held)} of {total} samples, which leaves one part empty. "
            f"Change {'folds' if folds else 'fraction'}" + (f", or check the groups in '{group}'." if group else "."),
        )
        self._count = len(held) if self.part == "held_out" else total - len(held)
        #: For each held-out sample, how many of the rest precede it. Both parts follow from this.
        self._gaps = held - np.arange(len(held))

    def _held_by_hash(self, field: str, seed: int) -> Indices:
        """A value's part depends on nothing else, so it stays when samples are added."""
        values = field_values(self.source, field, "split")
        shares = np.array([_share_of(f"{seed}/{_as_text(value)}") for value in values])
        return np.flatnonzero((self._low <= shares) & (shares < self._high))

    def _held_by_fields(self, total: int, stratify: str | None, group: str | None) -> Indices:
        """Goes through the groups class by class, in random order, and keeps the parts level all the way."""
        groups = np.arange(total) if group is None else class_numbers(self.source, group, "split")
        sizes = np.bincount(groups)
        classes = np.zeros(len(sizes), np.int64)
        if stratify is not None:
            classes = _commonest(groups, class_numbers(self.source, stratify, "split"), len(sizes))
        order = np.lexsort((scramble(np.arange(len(sizes)), self._key), classes))
        order = order[sizes[order] > 0]
        ordered = sizes[order].tolist()
        held = np.zeros(len(sizes), bool)
        held[order] = _in_fold(ordered, self.folds, self.fold) if self.folds else _in_share(ordered, self._high)
        return np.flatnonzero(held[groups])

    def ticket_count(self, epoch: Epoch) -> int:
        return self._count

    def row_count(self, epoch: Epoch) -> int | None:
        return super().row_count(epoch) if self.indexed else None

    def fingerprint(self) -> Any:
        return f"{self.part} {zlib.crc32(self._gaps.tobytes()):08x}" if self.indexed else self.part

    def _in_source(self, indices: Indices) -> Indices:
        if self.part == "held_out":
            return indices + self._gaps[indices]
        return indices + np.searchsorted(self._gaps, indices, side="right")

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        return tickets.updated({"index": self._in_source(tickets.indices)})

    def block_starts(self) -> Indices | None:
        starts = blocks_of(self.source)
        if starts is None:
            return None
        held_before = np.searchsorted(self._gaps + np.arange(len(self._gaps)), starts)
        own = np.unique(held_before if self.part == "held_out" else starts - held_before)
        return own[own < self._count]

    def read_field(self, name: str) -> list[Any]:
        """Every sample's value, so that a later `balance` or `split` need not read the samples either."""
        values = field_values(self.source, name, f"The step after {self.step_name}")
        return [values[index] for index in self._in_source(np.arange(self._count)).tolist()]

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return super().tickets(run, start, rows) if self.indexed else recut(self._drawn(run, start, rows), rows)

    def _drawn(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        """A stream's length is unknown, so each record has its own draw."""
        for tickets in run.tickets(self.source, start, rows):
            draws = uniforms(scramble(tickets.positions, self._key), self.salt, 1)[:, 0]
            yield tickets.take(((self._low <= draws) & (draws < self._high)) == (self.part == "held_out"))


def _as_text(value: Any) -> str:
    """The same for 7, 7.0 and "7", and for a path on any system."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).replace("\\", "/")


def _share_of(text: str) -> float:
    return (
        int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest(), "little") / 2**48
    )


def _bounds(fraction: float | None, folds: int | None, fold: int | None) -> tuple[float, float]:
    """The held-out part, as a stretch of the range from 0 to 1."""
    if fraction is not None:
        require(folds is None and fold is None, "split takes fraction, or folds with fold, and not both.")
        require(0 < fraction < 1, f"fraction is the share to hold out, above 0 and below 1, not {fraction}.")
        return 0.0, fraction
    require(folds is not None and fold is not None, "split needs a fraction, or both folds and fold (from 0).")
    assert folds is not None and fold is not None
    require_count("folds", folds, 2)
    require_count("fold", fold, 0)
    require(fold < folds, f"fold counts from 0, so it must be below folds ({folds}), not {fold}.")
    return fold / folds, (fold + 1) / folds


def _commonest(groups: Indices, classes: Indices, count: int) -> Array:
    """Each group's most frequent class."""
    width = int(classes.max()) + 1
    pairs, sizes = np.unique(groups * width + classes, return_counts=True)
    pairs = pairs[np.argsort(-sizes, kind="stable")]
    owners, firsts = np.unique(pairs // width, return_index=True)
    found = np.zeros(count, np.int64)
    found[owners] = pairs[firsts] % width
    return found


def _in_fold(sizes: list[int], folds: int, fold: int) -> list[bool]:
    """Each group goes to the fold that has the fewest samples so far."""
    loads = [(0, number) for number in range(min(folds, len(sizes)))]
    return [heapq.heapreplace(loads, (loads[0][0] + size, loads[0][1]))[1] == fold for size in sizes]


def _in_share(sizes: list[int], fraction: float) -> list[bool]:
    """A group is held out if that brings the held-out share so far nearer to `fraction`."""
    chosen, seen, held = [], 0, 0
    for size in sizes:
        seen += size
        chosen.append(held + size / 2 <= fraction * seen)
        held += size * chosen[-1]
    return chosen
