"""Every class equally often, or each sample as often as its weight says."""

import math
import zlib
from typing import Any

import numpy as np

from .. import rules
from ..base import ReaderBase, Reorder
from ..engine import Array, Chunk, Epoch, Indices, Run, TaskRunner, Traits, by_uid, look, permute, scramble, uniforms
from ..engine.schemes import SCHEME
from ..errors import DataError, require, require_count
from .block_order import BlockOrder, block_order
from .branches import salted
from .field_values import class_numbers, field_values
from .quotas import permute_each, share_out

_DRAWS_AT_ONCE = 1 << 14


class Balance(Reorder):
    """Draws every class equally often, in a new random order each epoch.

    Rare classes are repeated, and common ones give another part of their samples in each epoch.

    Args:
        field: The field whose value is the class.
        num_samples: The length of an epoch. By default that of the source.
        weights: A field of numbers. Each sample is then drawn in proportion to its own value there.

    Example:
        - balance: {field: label}
    """

    traits = Traits(order="by_epoch")

    def __init__(
        self, source: ReaderBase, field: str = "label", num_samples: int | None = None, weights: str | None = None
    ) -> None:
        rules.require_one_order(source)
        if num_samples is not None:
            require_count("num_samples", num_samples)
        self.num_samples = num_samples
        self._blocks = {scheme: block_order(source, scheme) for scheme in range(1, SCHEME + 1)}
        self._plans: dict[int, tuple[Indices, Indices, BlockOrder]] = {}
        self._cumulative: Array | None = None
        if weights is not None:
            require(field == "label", "balance draws by the classes in `field` or by `weights`. Remove one of them.")
            self._cumulative = np.cumsum(_weights(source, weights))
            return
        # Group 0 holds the samples without a label. They keep their own share, so that they fail when read.
        groups = class_numbers(source, field, "balance")
        self._members = np.argsort(groups, kind="stable")
        self._sizes = np.bincount(groups)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._weights = np.full(len(self._sizes), self._sizes[1:].mean())
        self._weights[0] = self._sizes[0]

    def ticket_count(self, epoch: Epoch) -> int:
        return self.num_samples or len(self._members if self._cumulative is None else self._cumulative)

    def fingerprint(self) -> Any:
        return None if self._cumulative is None else f"{zlib.crc32(self._cumulative.tobytes()):08x}"

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        key, total = epoch.key(self.salt), self.ticket_count(epoch)
        if (blocks := self._blocks[epoch.scheme]) is None:
            members, rounds = self._draws(tickets.indices, total, key)
        else:
            members, rounds, order = self._plan(blocks, total, key)
            places = order.indices(tickets.indices, key, epoch.lanes)
            members, rounds = members[places].astype(np.int64), rounds[places].astype(np.int64)
        return salted(tickets, rounds, self.salt).updated({"index": members})

    def _plan(self, blocks: BlockOrder, total: int, key: int) -> tuple[Indices, Indices, BlockOrder]:
        """All of an epoch's draws in the source's order, to be shuffled by its blocks, so each is decoded once."""
        if (plan := self._plans.get(key)) is None or plan[2].window != blocks.window:
            members, rounds = np.empty((2, total), np.int32 if max(total, blocks.total) < 1 << 31 else np.int64)
            for first in range(0, total, _DRAWS_AT_ONCE):  # Drawing takes many times the memory of its result.
                part = slice(first, min(first + _DRAWS_AT_ONCE, total))
                members[part], rounds[part] = self._draws(np.arange(part.start, part.stop), total, key)
            order = np.argsort(members, kind="stable")
            starts = np.unique(np.searchsorted(members := members[order], blocks.starts))
            plan = members, rounds[order], BlockOrder(starts[starts < total], total, blocks.window)
            self._plans = {**dict(list(self._plans.items())[-1:]), key: plan}  # Workers straddle two epochs.
        return plan

    def _draws(self, indices: Indices, total: int, key: int) -> tuple[Indices, Indices]:
        """For places in the epoch: the source's index, and a number that tells the draws of one sample apart."""
        if self._cumulative is not None:
            # One draw from each of `total` equal slices of all weight, so that counts stay close to their shares.
            slices = permute(indices, total, key)
            whole = self._cumulative[-1]
            points = (slices + uniforms(scramble(slices, key), self.salt, 1)[:, 0]) * (whole / total)
            members = np.searchsorted(self._cumulative, np.minimum(points, np.nextafter(whole, 0)), side="right")
            return members, slices
        groups, draws = share_out(indices, self._weights, total, key)
        sizes = self._sizes[groups]
        rounds, places = np.divmod(draws, sizes)
        members = self._members[self._starts[groups] + permute_each(places, sizes, scramble(groups, key))]
        return members, rounds


def _weights(source: ReaderBase, field: str) -> Array:
    """Scaled to at most 1. A sample that cannot be read gets the mean, so that it fails when it comes up."""
    values = field_values(source, field, "balance")
    weights = np.array([_number(value) for value in values], np.float64)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    for index in np.flatnonzero(wrong).tolist():
        if (origin := _origin_if_readable(source, index)) is not None:
            raise DataError(
                f"{origin}: the weight in '{field}' is {values[index]!r:.60}. "
                "balance needs a number of 0 or more there. Correct it."
            )
    if not weights[~wrong].any():
        raise DataError(f"balance found no weight above 0 in the field '{field}'. Check the data.")
    weights /= weights[~wrong].max()
    weights[wrong] = weights[~wrong].mean()
    return weights


def _number(value: Any) -> float:
    try:
        return float(value[0] if isinstance(value, tuple) and len(value) == 1 else value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _origin_if_readable(source: ReaderBase, index: int) -> str | None:
    def origin(reader: ReaderBase) -> str | None:
        runner = TaskRunner(by_uid(reader))
        rows = runner.perform(Run(Epoch()).task(reader, Chunk.tickets(np.array([index])))).chunk
        return runner.describe(int(rows.origins[0])) if len(rows) else None

    return look(source, origin)
