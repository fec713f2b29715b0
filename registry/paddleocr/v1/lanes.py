"""The custom-reader protocol: `Name(params)(process_id)` gives a function that yields one worker's share of an epoch.

Such a share is a lane. The row at position p is item p // n of lane p % n. A worker keeps its lane's iterator, and
replays it from the start if it is not where a ticket needs it, so loading is as pure as any other reader's.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ....readers import DataError, Field, FileReader
from ....readers.base import Collector
from ....readers.engine import Chunk, Epoch, Job, OwnGlobals, Run, Sample, Spec, Traits, walk
from ....readers.errors import require
from ....readers.file_reader import stamped
from ....readers.host.ranks import rank_and_world_size

_END = object()


class Lanes(FileReader):
    """The lanes' items in turn, without end. A lane that is used up gives rows whose `ended` is true."""

    traits = Traits(rows="batches", users_code=True, unsaved=("params",))

    def __init__(self, make: Callable[..., Any], params: dict[str, Any], lanes: int) -> None:
        mode, seed = params["mode"], params.get("seed") or 0
        self.name, self.rank = getattr(make, "__name__", "reader_function"), rank_and_world_size()[0]
        self.batch_size = params.get(f"{'train' if mode == 'train' else 'test'}_batch_size_per_card")
        with OwnGlobals(seed):
            instance = make(params)
        require(callable(instance), f"{self.name}(params) gave a {type(instance).__name__}, which lacks __call__.")
        self.functions = []
        for argument in range(lanes) if mode == "train" else [mode]:
            with OwnGlobals(seed + 1):  # The same for each lane, in case this call is where it shuffles.
                function = instance(argument)
            require(
                callable(function),
                f"{self.name}(params)({argument!r}) must return a function that starts an epoch, not a "
                f"{type(function).__name__}. Return the generator function without calling it.",
            )
            self.functions.append(function)
        self._open: dict[int, _Lane] = {}
        self.set_traits(lanes=len(self.functions))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    @property
    def step_name(self) -> str:
        return str(self.name)

    def natural_spec(self) -> Spec:
        return {"item": Field(object), "ended": Field(bool)}

    def fingerprint(self) -> Any:
        return f"batches of {self.batch_size}"

    def origin(self, index: int) -> str:
        number, lane = divmod(index, len(self.functions))
        return f"item {number} of {self.name}'s reader {lane}"

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        for position in itertools.count(start):
            yield stamped(self, Chunk.tickets(np.array([position])), run.epoch)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk, rows = job.each(self, tickets, lambda row: self._row(int(tickets.indices[row]), job.epoch), copies=False)
        return chunk.with_samples(rows)

    def _row(self, position: int, epoch: Epoch) -> Sample:
        number, which = divmod(position, len(self.functions))
        lane = self._open.pop(which, None)  # It is put back unless it raises, which ends a generator.
        if lane is None or lane.epoch != epoch or lane.count > number:
            lane = _Lane(self.functions[which], epoch, epoch.key("lane", self.rank, which))
        while lane.count <= number:
            item = lane.next()
        self._open[which] = lane
        if item is None:
            raise DataError("the reader yielded None. To leave a sample out, yield nothing.")
        return {"item": None if item is _END else item, "ended": item is _END}

    def close(self) -> None:
        self._open.clear()


class _Lane:
    def __init__(self, function: Callable[[], Any], epoch: Epoch, own_key: int) -> None:
        self.epoch, self.count, self._own_key = epoch, 0, own_key
        # Readers shuffle and then take their stride, which partitions the data only if all shuffle alike.
        self._globals = OwnGlobals(epoch.key("lanes"))
        with self._globals:
            self._items = iter(function())

    def next(self) -> Any:
        with self._globals:
            item = next(self._items, _END)
        if not self.count:  # The shuffle is done, and augmentation should differ from lane to lane.
            self._globals = OwnGlobals(self._own_key)
        self.count += 1
        return item


class RoundRobin(Collector):
    """Passes on the items of `Lanes`, until a whole round has none."""

    @property
    def spec(self) -> Spec:
        return {"item": Field(object)}

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        lanes = max(step.traits.lanes for step in walk(self))
        # Each pass forks new workers, as PaddleOCR does: a reader may count on it, and shuffle its list in place.
        self.source.close()
        ended = 0
        for chunk in run.results(self.source, start, 1):
            ended = ended + 1 if chunk.columns["ended"][0] else 0
            if ended == lanes:
                break
            if not ended:
                yield chunk.with_columns({"item": chunk.columns["item"]})
        self.source.close()
