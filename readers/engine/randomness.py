"""Randomness without state: every draw is a hash of where it is needed.

Saved states rely on these exact values, so changing a formula here changes users' streams.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .schemes import SCHEME

Indices = NDArray[np.int64]
Keys = NDArray[np.uint64]

_GOLDEN, _ODD_1, _ODD_2 = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_11, _27, _30, _31 = np.uint64(11), np.uint64(27), np.uint64(30), np.uint64(31)
_LARGEST_TABLE = 1 << 17
_FEISTEL_ROUNDS = 6


@lru_cache(maxsize=1024)
def derive(*parts: int | str) -> int:
    """A 64-bit key from any number of parts."""
    text = "/".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def scramble(values: NDArray[Any], key: int) -> Keys:
    """Hash each integer under a key, with SplitMix64's output function."""
    bits: Keys = values.astype(np.uint64) * _GOLDEN + np.uint64(key)
    bits = (bits ^ (bits >> _30)) * _ODD_1
    bits = (bits ^ (bits >> _27)) * _ODD_2
    bits ^= bits >> _31
    return bits


def uniforms(keys: Keys, salt: int, count: int) -> NDArray[np.float64]:
    """`count` numbers in [0, 1) for each key. A larger count only appends numbers."""
    return (scramble(keys[:, None] ^ _draw_salts(salt, count), 0) >> _11) * 2.0**-53


@lru_cache(maxsize=256)
def _draw_salts(salt: int, count: int) -> Keys:
    return scramble(np.arange(count), salt)


def permute(positions: Indices, size: int, key: int) -> Indices:
    """Look up positions in the random permutation of `range(size)` that the key names.

    Large permutations are computed and never stored, so they cost a worker no memory.
    """
    if size <= _LARGEST_TABLE:
        return _permutation_table(size, key)[positions]
    values = _feistel(positions, size, key)
    while (outside := values >= size).any():  # The network permutes a square a little larger than `size`.
        values[outside] = _feistel(values[outside], size, key)
    return values


@lru_cache(maxsize=16)
def _permutation_table(size: int, key: int) -> Indices:
    return np.argsort(scramble(np.arange(size), key))


def _feistel(values: Indices, size: int, key: int) -> Indices:
    side = np.uint64(math.isqrt(size - 1) + 1)
    left, right = np.divmod(values.astype(np.uint64), side)
    for round_number in range(_FEISTEL_ROUNDS):
        left, right = right, (left + (scramble(right, derive(key, round_number)) >> _11)) % side
    return np.asarray(left * side + right, np.int64)


@dataclass(frozen=True)
class Epoch:
    """All that a stream depends on besides its chain."""

    seed: int = 0
    number: int = 0
    branches: tuple[int, ...] = ()
    #: Samples that the ranks had used up before this epoch was resumed on another world size.
    shard_offset: int = 0
    #: How many ranks began this epoch, if rows lie in blocks: `shuffle` gives each of them blocks of its own.
    lanes: int = 0
    scheme: int = SCHEME
    #: Whether the order and the draws go on from the epochs before, and so do not depend on `number`.
    continued: bool = False
    #: Which pass over a source this is, counted across epochs. See `places.lap_of`.
    lap: tuple[int, int, int] | None = None
    #: Where steps stood when the run was resumed with other options: (salt, since, numbers). See `places.anchored`.
    anchors: tuple[tuple[int, int | None, tuple[int, ...]], ...] = ()

    def key(self, *purpose: int | str) -> int:
        return derive(self.seed, 0 if self.continued else self.number, self.branches, *purpose)  # type: ignore[arg-type]

    def branch(self, number: int) -> "Epoch":
        """Independent randomness for one pass of a `repeat`, or for one of several sources."""
        return replace(self, branches=(*self.branches, int(number)))

    def numbered(self, number: int) -> "Epoch":
        """The start of another epoch of this run."""
        lasting = tuple(anchor for anchor in self.anchors if anchor[1] is not None and anchor[1] <= number)
        return Epoch(self.seed, number, self.branches, scheme=self.scheme, anchors=lasting)

    def following(self) -> "Epoch":
        return self.numbered(self.number + 1)
