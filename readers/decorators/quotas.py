"""The arithmetic of `mix` and `balance`: an epoch in which each group of samples has a fixed share."""

import numpy as np

from ..engine import Array, Indices
from ..engine.randomness import Keys, derive, permute, scramble

#: Keeps the rounding offset so far below 1 that a whole quota stays exact in floating point.
_OFFSETS = 1000
_FEISTEL_ROUNDS = 6


def share_out(indices: Indices, weights: Array, total: int, key: int) -> tuple[Indices, Indices]:
    """For places in an epoch of `total` rows: the group that fills each, and which of that group's draws it is.

    A group's quota is its share of `total`, rounded up or down by chance so that no group is always short.
    """
    cumulative = np.cumsum(weights, dtype=np.float64)
    offset = (derive(key, "rounding") % _OFFSETS + 0.5) / _OFFSETS
    starts = np.concatenate([[0], np.floor(cumulative[:-1] / cumulative[-1] * total + offset)]).astype(np.int64)
    slots = permute(indices, total, key)
    groups = np.searchsorted(starts, slots, side="right") - 1
    return groups, slots - starts[groups]


def permute_each(places: Indices, sizes: Indices, keys: Keys) -> Indices:
    """`permute` with a size and a key for each place: one call serves a batch that spans a thousand classes."""
    sides = np.ceil(np.sqrt(sizes)).astype(np.uint64)
    values, rows = places.astype(np.uint64), np.arange(len(places))
    while len(rows):  # The network permutes a square, so it is applied again to what lands outside of the size.
        side = sides[rows]
        left, right = np.divmod(values[rows], side)
        for round_number in range(_FEISTEL_ROUNDS):
            left, right = right, (left + scramble(right ^ keys[rows], derive(round_number)) % side) % side
        values[rows] = left * side + right
        rows = rows[values[rows].astype(np.int64) >= sizes[rows]]
    return values.astype(np.int64)
