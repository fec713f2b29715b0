"""Batches of several image sizes."""

import copy
import itertools
from collections.abc import Sequence

import numpy as np

from ..base import ReaderBase
from ..engine import Chunk, Epoch, Job, Spec, Traits, permute, scramble, walk
from ..errors import require, require_count
from ..transforms.image.base import height_and_width
from ..transforms.image.resize_pad import ResizePad
from .batch import Batch

#: The column of the tickets that holds their batch's height and width.
SIZE = "batch image size"


class ResizeForBatch(ResizePad):
    """Does what `resize_pad` does, to the size that a later `multi_scale` gives the sample's batch.

    Args:
        size: [height, width] for when no `multi_scale` follows.
        fill: The value of the padding.
        field: The image.

    Example:
        - resize_for_batch: {size: [48, 320]}
    """

    traits = Traits(reads="plan")

    def output_size(self, height: int | None, width: int | None) -> tuple[None, None]:  # type: ignore[override]
        return None, None

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        sized = copy.copy(self)
        if SIZE in tickets.columns:
            sized.height, sized.width = map(int, tickets.columns[SIZE][0])
        return ResizePad.load_rows(sized, tickets, job)


class MultiScale(Batch):
    """Makes batches whose images have one of several sizes. It needs `resize_for_batch` before it.

    An epoch has equally many batches of each size, in a random order. All are full: the last are filled up with the
    first samples, drawn anew.

    Args:
        sizes: A list of [height, width].
        batch_size: One number, or one for each size.
        lists: The fields that stay lists, as in `batch`.

    Example:
        - multi_scale: {sizes: [[32, 320], [48, 320]], batch_size: [96, 64]}
    """

    traits = Traits(order="by_epoch")

    def __init__(
        self,
        source: ReaderBase,
        sizes: Sequence[Sequence[int]],
        batch_size: int | Sequence[int],
        lists: Sequence[str] = (),
    ) -> None:
        self.sizes = [height_and_width(size, "Each of sizes") for size in sizes]
        self.counts = list(batch_size) if isinstance(batch_size, Sequence) else [batch_size] * len(sizes)
        require(0 < len(self.sizes) == len(self.counts), "Give one or more sizes, and one batch_size or one for each.")
        for count in self.counts:
            require_count("batch_size", count)
        require(
            any(step.traits.reads == "plan" and step.traits.moves for step in walk(source)),
            "multi_scale needs resize_for_batch among the steps before it.",
        )
        require(
            source.indexed and not (source.lossy or source.endless or source.batched),
            "multi_scale plans an epoch's batches in advance, so it needs a known number of single samples. "
            "Use an indexed source and on_error: replace, and put multiprocess after it.",
        )
        super().__init__(source, max(self.counts), lists=lists)
        self.starts = [0, *itertools.accumulate(self.counts)]

    @property
    def spec(self) -> Spec:
        return self.collate.spec(self.source.spec, None)

    def _count(self, samples: int) -> int:
        return -(-samples // self.starts[-1]) * len(self.sizes)

    def source_place(self, epoch: Epoch, cursor: int) -> None:
        return None

    def size_of(self, scale: int, members: Chunk, epoch: Epoch) -> tuple[int, int]:
        return self.sizes[scale]

    def _members(self, tickets: Chunk, row: int, epoch: Epoch) -> Chunk:
        samples = self.source.ticket_count(epoch)
        planned = permute(tickets.indices[row : row + 1], self._count(samples), epoch.key(self.salt))
        round_, scale = divmod(int(planned[0]), len(self.sizes))
        first = round_ * self.starts[-1] + self.starts[scale]
        members = Chunk.tickets(np.arange(first, first + min(self.counts[scale], samples)))
        laps, indices = np.divmod(members.indices, samples)
        keys = np.where(laps > 0, scramble(laps, self.salt), members.keys) ^ tickets.keys[row]
        members = members.with_keys(keys).updated({"index": indices})
        return members.updated({SIZE: np.tile(self.size_of(scale, members, epoch), (len(members), 1))})
