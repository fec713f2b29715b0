"""Every class equally often."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..base import ReaderBase, Reorder
from ..engine.chunk import Absent, Chunk
from ..engine.overrides import stands_in_for
from ..engine.randomness import Epoch, scramble
from ..engine.run import Run, in_this_process
from ..engine.spec import missing_field
from ..errors import ConfigError, DataError, require, require_count
from .branches import salted
from .combine import Concat
from .mix import Mix
from .quotas import permute_each, share_out
from .shuffle import Shuffle

_ROWS_AT_ONCE = 256


class Balance(Reorder):
    """Draws every class equally often, in a new random order each epoch. The class is the value of `field`.

    An epoch has `num_samples` samples, by default as many as the source. Rare classes are repeated, and common
    ones give another part of their samples in each epoch.
    """

    def __init__(self, source: ReaderBase, field: str = "label", num_samples: int | None = None) -> None:
        require(
            source.indexed and not source.batched and not source.endless,
            "balance needs single samples from an indexed source. Put it directly after such a file reader; "
            "for streams, use mix with one reader for each class.",
        )
        for step in source.walk():
            require(
                not isinstance(step, (Shuffle, Mix, Balance)),
                f"balance cannot come after {step.step_name}, whose order changes with each epoch. "
                "Put it first: it shuffles by itself.",
            )
            require(
                not getattr(step, "shuffle_files", False),
                "balance needs the samples in one fixed order. Turn shuffle_files off: balance shuffles by itself.",
            )
        if num_samples is not None:
            require_count("num_samples", num_samples)
        self.num_samples = num_samples
        # Group 0 holds the samples without a label. They keep their own share, so that they fail when read.
        numbers: dict[Any, int] = {None: 0}
        groups = np.array([numbers.setdefault(_hashable(label), len(numbers)) for label in _labels(source, field)], int)
        if len(numbers) == 1:
            raise DataError(f"balance found no sample with a value in the field '{field}'. Check the data.")
        self._members = np.argsort(groups, kind="stable")
        self._sizes = np.bincount(groups)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._weights = np.full(len(numbers), self._sizes[1:].mean())
        self._weights[0] = self._sizes[0]

    def ticket_count(self, epoch: Epoch) -> int:
        return self.num_samples or len(self._members)

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        key = epoch.key(self.salt)
        groups, draws = share_out(tickets.indices, self._weights, self.ticket_count(epoch), key)
        sizes = self._sizes[groups]
        rounds, places = np.divmod(draws, sizes)
        members = self._members[self._starts[groups] + permute_each(places, sizes, scramble(groups, key))]
        return salted(tickets, rounds, self.salt).updated({"index": members})


def _labels(reader: ReaderBase, field: str) -> Iterable[Any]:
    """One value for each index, and None where there is none to be had."""
    if isinstance(reader, Concat):
        return [label for part in reader.readers for label in _labels(part, field)]
    quick = hasattr(reader, "read_field") and stands_in_for(reader, "read_field", "read")
    known = reader.read_field(field) if quick else None  # type: ignore[attr-defined]
    if known is not None:
        return known.tolist() if isinstance(known, np.ndarray) else known  # type: ignore[no-any-return]
    labels: list[Any] = [None] * reader.ticket_count(Epoch())
    # A file that the reader opens on first use stays with the copy. Forked workers would share its position.
    for chunk, failure, *_ in in_this_process(Run(Epoch()), copy.copy(reader), 0, _ROWS_AT_ONCE):
        if failure is not None and not failure.skippable:
            raise failure.exception()
        if len(chunk) and field not in chunk.columns:
            raise missing_field(field, chunk.columns, "balance")
        for index, label in zip(chunk.positions.tolist(), chunk.columns.get(field, ()), strict=True):
            if label is Absent.FIELD:
                raise missing_field(field, [name for name in chunk.columns if name != field], "balance")
            labels[index] = _hashable(label)
    reader.close()
    return labels


def _hashable(label: Any) -> Any:
    if isinstance(label, (np.ndarray, np.generic)):
        label = label.tolist()
    if isinstance(label, (list, tuple)):
        return tuple(map(_hashable, label))
    if isinstance(label, float) and math.isnan(label):
        return math.nan  # One object, since no NaN equals another: each would be a class of its own.
    if label is None or isinstance(label, (str, bytes, int, float)):
        return label
    raise ConfigError(f"balance needs a field of numbers or text, not of {type(label).__name__}.")
