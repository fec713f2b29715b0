"""The arithmetic of `mix`: which reader fills each place of a whole run. Saved states rely on these exact draws."""

from collections.abc import Sequence

import numpy as np

from ..engine import Array, Indices, derive, scramble

#: Turns are shuffled within stretches of this length, so that they fall in with no shard's stride.
_STRETCH = 64
#: Floats count exactly enough below this place, and no run gets there.
LAST_PLACE = 1 << 46


class Mixture:
    """A reader's draws rise by one with each of its turns, and keep within a few of its share at every place.

    `schedule` has the weights from each place on. No stretch spans a multiple of `lap`, so that each epoch has its
    quotas. `anchor` is a place, followed by the draws that each reader had there under other weights.
    """

    def __init__(self, schedule: dict[int, Array], key: int, lap: int | None, anchor: Sequence[int] = ()) -> None:
        self._key, self._lap, self.anchor = key, lap or LAST_PLACE, anchor[0] if anchor else 0
        starts = sorted({*schedule, *anchor[:1]})
        weights = np.array([schedule[max(place for place in schedule if place <= start)] for start in starts])
        self._starts, self._readers = np.array([*starts, LAST_PLACE]), weights.shape[1]
        # The readers are the leaves of a tree, in which each node divides its draws between two.
        depth = (self._readers - 1).bit_length()
        weights = np.pad(weights, [(0, 0), (0, (1 << depth) - self._readers)])
        self._levels = []
        for level in range(depth):
            halves = weights.reshape(len(starts), 1 << level, 2, -1).sum(axis=3)
            share = halves.min(axis=2) / np.maximum(halves.sum(axis=2), np.finfo(float).tiny)
            offsets = (scramble(np.arange(1 << level), derive(key, "rounding", level)) % 1000 + 0.5) / 1000
            self._levels.append((share, halves[..., 0] <= halves[..., 1], offsets))
        self._before = np.zeros((len(starts), self._readers), np.int64)
        for part, start in enumerate(starts):
            if anchor and start == anchor[0]:
                self._before[part] = anchor[1:]
            elif part:
                self._before[part] = self._evenly(np.array([start]), np.array([part - 1]))[0]

    def _evenly(self, places: Indices, parts: Indices) -> Indices:
        """Each reader's draws before each place, if no stretch were shuffled."""
        counts = (places - self._starts[parts])[:, None]
        for share, first_is_less, offsets in self._levels:
            less = np.floor(counts * share[parts] + offsets).astype(np.int64)
            first = np.where(first_is_less[parts], less, counts - less)
            counts = np.stack([first, counts - first], axis=2).reshape(len(places), -1)
        return np.asarray(self._before[parts] + counts[:, : self._readers], np.int64)

    def _stretches(self, places: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        """For each place: its stretch's number, and its offset there. For each stretch: the draws before, the turns."""
        parts = np.searchsorted(self._starts, places, "right") - 1
        in_lap = places % self._lap
        grid = places - in_lap % _STRETCH
        firsts, model, own = np.unique(np.maximum(grid, self._starts[parts]), return_index=True, return_inverse=True)
        ends = np.minimum(np.minimum(grid + _STRETCH, places - in_lap + self._lap), self._starts[parts + 1])[model]
        before, after = np.split(self._evenly(np.append(firsts, ends), np.tile(parts[model], 2)), 2)
        counts = np.column_stack([after - before, _STRETCH - (ends - firsts)])
        in_order = np.repeat(np.tile(np.arange(self._readers + 1), len(firsts)), counts.ravel()).reshape(-1, _STRETCH)
        noise = scramble(firsts[:, None] + np.arange(_STRETCH), self._key)
        noise[in_order == self._readers] = np.iinfo(np.uint64).max
        return own, places - firsts[own], before, np.take_along_axis(in_order, noise.argsort(1, kind="stable"), 1)

    def turns(self, places: Indices) -> tuple[Indices, Indices]:
        """The reader that fills each place, and which of that reader's draws it is."""
        own, offsets, before, turns = self._stretches(places % LAST_PLACE)
        readers = turns[own, offsets]
        earlier = (turns[own] == readers[:, None]) & (np.arange(_STRETCH) < offsets[:, None])
        return readers, before[own, readers] + earlier.sum(axis=1)

    def drawn(self, place: int) -> list[int]:
        """Each reader's draws before a place."""
        _, offsets, before, turns = self._stretches(np.array([place % LAST_PLACE]))
        return list((before[0] + np.bincount(turns[0, : offsets[0]], minlength=self._readers)).tolist())
