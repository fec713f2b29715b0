"""A random order for rows that are decoded a block at a time. Saved states rely on these exact draws."""

import numpy as np

from ..base import ReaderBase, blocks_of
from ..engine import Epoch, Indices, derive, permute, walk
from ..engine.schemes import WIDE_WINDOWS

_DEFAULT_WINDOW = 16


def has_blocks(reader: ReaderBase) -> bool:
    """Whether any file reader of this chain stores its rows in blocks."""
    return any(not step.upstream and blocks_of(step) is not None for step in walk(reader))


def block_order(reader: ReaderBase, scheme: int = 1) -> "BlockOrder | None":
    starts = blocks_of(reader)
    if starts is None:
        return None
    sources = [step for step in walk(reader) if not step.upstream and blocks_of(step) is not None]
    windows = [getattr(step, "window_blocks", _DEFAULT_WINDOW) for step in sources]
    if scheme < WIDE_WINDOWS:
        windows = [getattr(step, "former_window_blocks", own) for step, own in zip(sources, windows, strict=True)]
    return BlockOrder(starts, reader.ticket_count(Epoch()), min(windows, default=_DEFAULT_WINDOW))


def lane_by_lane(positions: Indices, total: int, lanes: int) -> Indices:
    """Positions that `lanes` ranks take in turn, numbered anew so that each rank has one stretch."""
    if lanes < 2:
        return positions
    turns, lane = np.divmod(positions, lanes)
    return np.asarray(lane * (total // lanes) + np.minimum(lane, total % lanes) + turns)


class BlockOrder:
    """The blocks are permuted and cut into one stretch for each lane. Each stretch is cut into windows of at most
    `window` blocks, and the rows of each window are permuted.
    """

    def __init__(self, starts: Indices, total: int, window: int) -> None:
        self.starts, self.total, self.window = starts, total, window
        self._layouts: dict[tuple[int, int], tuple[Indices, Indices, Indices]] = {}

    def _layout(self, key: int, lanes: int) -> tuple[Indices, Indices, Indices]:
        """With the blocks in their new order: where each starts, how far it has moved, and the windows' bounds."""
        if (layout := self._layouts.get((key, lanes))) is None:
            order = permute(np.arange(len(self.starts)), len(self.starts), derive(key, "blocks"))
            sizes = np.diff(self.starts, append=self.total)[order]
            places = np.cumsum(sizes) - sizes
            firsts = lane_by_lane(np.arange(min(lanes, self.total)), self.total, lanes)
            bounds = [np.array([self.total])]
            for first, end in zip(firsts, [*firsts[1:], self.total], strict=True):
                own = np.append(first, places[np.searchsorted(places, first, "right") : np.searchsorted(places, end)])
                windows = -(-len(own) // self.window)
                bounds.append(own[np.arange(windows) * len(own) // windows])  # Evenly, so that the last mixes well.
            layout = places, self.starts[order] - places, np.sort(np.concatenate(bounds))
            self._layouts = {**dict(list(self._layouts.items())[-3:]), (key, lanes): layout}
        return layout

    def indices(self, positions: Indices, key: int, lanes: int = 1) -> Indices:
        places, shifts, bounds = self._layout(key, max(lanes, 1))
        rows = np.array(lane_by_lane(positions, self.total, lanes))
        windows = np.searchsorted(bounds, rows, "right") - 1
        for window in set(windows.tolist()):
            own, (first, end) = windows == window, bounds[window : window + 2].tolist()
            rows[own] = first + permute(rows[own] - first, end - first, derive(key, window))
        return rows + shifts[np.searchsorted(places, rows, "right") - 1]
