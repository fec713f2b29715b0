"""Batches of samples of similar size."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import Collector, ReaderBase
from ..engine.chunk import Absent, Chunk, join, recut
from ..engine.job import TaskRunner
from ..engine.randomness import Epoch, scramble
from ..engine.run import Run
from ..engine.spec import Spec, missing_field
from ..errors import ConfigError, require, require_count
from .collate import Collate


class Bucket(Collector):
    """Like `batch`, but puts samples of similar size together, so that they need little padding.

    It sorts `pool` batches' worth of samples by the size of `field`, and delivers those batches in random order.
    The size is an array's number of elements or its length along `axis`, a text's or list's length, or a number's
    value. The other options work as in `batch`, but every array is padded by default.
    """

    def __init__(
        self,
        source: ReaderBase,
        batch_size: int,
        field: str = "image",
        axis: int | None = None,
        pool: int = 32,
        drop_last: bool = False,
        pad: bool | Sequence[str] = True,
        pad_value: float | Mapping[str, float] = 0,
        lod: Sequence[str] = (),
        lists: Sequence[str] = (),
    ) -> None:
        require_count("batch_size", batch_size)
        require_count("pool", pool)
        require(not source.batched, "bucket makes the batches itself. Remove the batch step before it.")
        self.batch_size, self.pool, self.drop_last = int(batch_size), int(pool), drop_last
        self.field, self.axis = field, axis
        self.collate = Collate(pad, pad_value, lod, lists, lambda: source.spec)
        require(
            self.row_count(Epoch()) != 0 or not drop_last,
            f"drop_last leaves no batch of {batch_size}. Lower batch_size, or set drop_last to false.",
        )

    @property
    def batched(self) -> bool:
        return True

    @property
    def spec(self) -> Spec:
        if self.field not in self.source.spec:
            raise missing_field(self.field, self.source.spec, self.step_name)
        return self.collate.spec(self.source.spec, self.batch_size if self.drop_last else None)

    def row_count(self, epoch: Epoch) -> int | None:
        samples = self.source.row_count(epoch)
        return (
            None if samples is None else (samples + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
        )

    def _step_pool_start(self, cursor: int) -> int:
        """The source's cursor from which a resumed pass reads."""
        return cursor // (self.pool + 1)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        """A position holds where its pool begins in the source, so resuming reads only that pool again."""
        beginning, delivered = divmod(start, self.pool + 1)
        describe = TaskRunner(self.by_uid()).describe
        arrivals = self._arrivals(run, beginning)
        waiting = list(itertools.islice(arrivals, self.pool))
        while waiting:
            pool, waiting, error = join(waiting), [], None
            batches = self._grouped(pool, run.epoch.key(self.salt, beginning))
            for number in range(delivered, len(batches)):
                members = pool.take(batches[number])
                row = members.take(slice(1)).with_positions(np.array([beginning * (self.pool + 1) + number]))
                yield row.with_samples([self.collate(members, describe)])
                try:  # The next pool fills as this one drains, so that the workers never stand idle.
                    waiting.extend(itertools.islice(arrivals, 1))
                except Exception as raised:
                    error = raised
            if error is not None:
                raise error
            waiting.extend(itertools.islice(arrivals, self.pool - len(waiting)))
            beginning, delivered = int(pool.positions[-1]) + 1, 0

    def _arrivals(self, run: Run, start: int) -> Iterator[Chunk]:
        for chunk in recut(run.results(self.source, start, self.batch_size), self.batch_size):
            if len(chunk) == self.batch_size or not self.drop_last:
                yield chunk

    def _grouped(self, pool: Chunk, key: int) -> list[Any]:
        """The rows of each batch. A short batch comes last."""
        column = pool.columns.get(self.field, [Absent.FIELD])
        if any(value is Absent.FIELD for value in column):
            raise missing_field(self.field, [name for name in pool.columns if name != self.field], self.step_name)
        by_size = np.argsort([self._size(value) for value in column], kind="stable")
        batches = np.split(by_size, range(self.batch_size, len(pool), self.batch_size))
        full = len(pool) // self.batch_size
        order = np.argsort(scramble(np.arange(full), key))
        return [batches[number] for number in order] + batches[full:]

    def _size(self, value: Any) -> float:
        try:
            if self.axis is not None and not isinstance(value, (str, bytes)):
                return float(np.shape(value)[self.axis])
            if isinstance(value, np.ndarray):
                return float(value.size if value.ndim else value)
            return float(len(value) if hasattr(value, "__len__") else value)
        except (TypeError, ValueError, IndexError):
            raise ConfigError(
                f"{self.step_name} cannot tell the size of the field '{self.field}', which is {value!r:.60}. "
                "Check its options field and axis."
            ) from None
