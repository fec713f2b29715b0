"""PaddleOCR's data sets: the lines, the share of them that an epoch takes, and a sample's first fields."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....readers import DataError, DecoratedReader, Field, LabelList, ReaderBase
from ....readers.base import Reorder
from ....readers.engine import Chunk, Epoch, Indices, Job, Sample, Spec, Traits, note, permute, walk
from ....readers.engine.schemes import LINES_SHUFFLED_ONCE
from ....readers.errors import require

_NAMES = re.compile(r'\[ *"')


class DataSetLines(LabelList):
    """A label ends at the next delimiter, and a name that is a JSON list stands for a random one of its entries."""

    #: How many columns a line is meant to have.
    columns = 2

    def read(self, index: int, rng: np.random.Generator) -> Sample:  # type: ignore[override]
        line = self._line(index)
        if not _NAMES.match(line):
            return super().read(index)
        entry, label = self._split(line)[:2]
        try:
            names = json.loads(entry)
        except (ValueError, RecursionError):
            names = [None]
        if not all(isinstance(name, str) for name in names):
            raise DataError(f'{entry[:200]!r} is no JSON list of names. Write it as ["a.jpg", "b.jpg"].', "bad name")
        path, image = self._image(names[rng.integers(len(names))])
        return {"image": image, "label": label, "path": path}

    def _split(self, line: str) -> Any:
        if not self.quoted and (self.delimiter != "\t" or self.columns > 2):
            columns = line.split(self.delimiter)
            if "".join(columns[self.columns :]).strip():
                note("columns after the label ignored")
            line = self.delimiter.join(columns[:2])
        return super()._split(line)


def lines_of(reader: ReaderBase) -> DataSetLines:
    return next(walk(reader))  # type: ignore[no-any-return]


def line_numbers(reader: ReaderBase, indices: Indices, epoch: Epoch) -> Indices:
    """Which lines of the label files a reader's samples are."""
    tickets = Chunk.tickets(indices)
    for step in reversed(list(walk(reader))):
        if isinstance(step, Reorder):
            tickets = step.route(tickets, epoch)
    return tickets.indices


class ShareOfLines(Reorder):
    """`ratio_list`: a random share of each label file's lines, which is new in each epoch if `redraw` is set."""

    def __init__(self, source: ReaderBase, ratios: Sequence[float], redraw: bool) -> None:
        self.firsts = [0, *lines_of(source).ends]
        self.lengths = np.diff(self.firsts)
        require(
            len(ratios) in (1, len(self.lengths)),
            f"there are {len(ratios)} ratios for {len(self.lengths)} label files. Give one, or one for each file.",
        )
        self.starts = np.cumsum([0, *np.rint(self.lengths * np.array(ratios)).astype(np.int64)])
        require(self.starts[-1], "these ratios leave no line. Raise them.")
        self.redraw = redraw
        self.set_traits(order="by_epoch" if redraw else "fixed")

    def ticket_count(self, epoch: Epoch) -> int:
        return int(self.starts[-1])

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        epoch = epoch if self.redraw else Epoch(epoch.seed)
        files = np.searchsorted(self.starts, tickets.indices, side="right") - 1
        indices = tickets.indices - self.starts[files]
        for file in np.unique(files).tolist():
            own, length = files == file, int(self.lengths[file])
            if self.starts[file + 1] - self.starts[file] < length:
                indices[own] = permute(indices[own], length, epoch.key(self.salt, file))
            indices[own] += self.firsts[file]
        return tickets.updated({"index": indices})


class ShuffleOnce(Reorder):
    """One random order for all epochs."""

    traits = Traits(neutral=True)  # States from before it have to load, and keep the files' order by their scheme.

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        if epoch.scheme < LINES_SHUFFLED_ONCE:
            return tickets
        key = Epoch(epoch.seed).key(self.salt)
        return tickets.updated({"index": permute(tickets.indices, self.ticket_count(epoch), key)})


class FirstFields(DecoratedReader):
    """Names the path as operators expect it. `epoch` is that of the shrink schedule: a number, or the running one."""

    traits = Traits(reads="plan", unsaved=("epoch",))

    def __init__(self, source: ReaderBase, epoch: int | None) -> None:
        self.epoch = epoch

    @property
    def spec(self) -> Spec:
        return self._named(self.source.spec, Field(np.int64))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk = job.load(self.source, tickets)
        epoch = job.epoch.number if self.epoch is None else self.epoch
        return chunk.with_columns(self._named(chunk.columns, [epoch] * len(chunk))) if len(chunk) else chunk

    def _named(self, fields: dict[str, Any], epoch: Any) -> dict[str, Any]:
        named = {**fields, "img_path": fields["path"], "filename": fields["path"], "epoch": epoch}
        del named["path"]
        return named
