"""`ds_width`: batches of lines with like proportions, each as wide as its lines need."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ....readers import DataError, ReaderBase
from ....readers.base import Reorder
from ....readers.decorators.multi_scale import MultiScale
from ....readers.engine import Array, Chunk, Epoch
from .sources import DataSetLines, line_numbers, lines_of


class SizedLines(DataSetLines):
    """Lines of name, label, width and height."""

    columns = 4

    @cached_property
    def proportions(self) -> Array:
        return np.fromiter(map(self._proportion, range(len(self))), np.float64, len(self))

    def _proportion(self, index: int) -> float:
        try:
            width, height = map(float, self._line(index).split(self.delimiter)[2:])
            if 0 < width < np.inf and 0 < height < np.inf:
                return width / height
        except ValueError:
            pass
        raise DataError(
            f"{self.origin(index)}: with ds_width a line has four columns: name, label, width and height. "
            "Correct the line, or set ds_width to false."
        )


def _proportions(reader: ReaderBase) -> Array:
    return lines_of(reader).proportions  # type: ignore[attr-defined,no-any-return]


class SortByWidth(Reorder):
    def __init__(self, source: ReaderBase) -> None:
        self.proportions = _proportions(source)
        self._sorted: tuple[Epoch, Array] | None = None

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        if self._sorted is None or self._sorted[0] != epoch:
            lines = line_numbers(self.source, np.arange(self.ticket_count(epoch)), epoch)
            self._sorted = epoch, np.argsort(self.proportions[lines], kind="stable")
        return tickets.updated({"index": self._sorted[1][tickets.indices]})


class WidthBatches(MultiScale):
    def __init__(
        self,
        source: ReaderBase,
        sizes: Sequence[Sequence[int]],
        batch_size: Sequence[int],
        max_width: int,
        lists: Sequence[str] = (),
    ) -> None:
        super().__init__(source, sizes, batch_size, lists)
        self.proportions, self.max_width = _proportions(source), max_width

    def size_of(self, scale: int, members: Chunk, epoch: Epoch) -> tuple[int, int]:
        height = self.sizes[scale][0]
        mean = float(self.proportions[line_numbers(self.source, members.indices, epoch)].mean())
        return height, height * max(1, round(min(mean, self.max_width / height)))
