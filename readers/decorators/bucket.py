"""Batches of samples of similar size."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Absent, Chunk, Epoch, Run, Spec, TaskRunner, Traits, by_uid, roles_of, scramble
from ..engine.spec import missing_field, require_fields, with_roles
from ..errors import ConfigError, require, require_count
from .collate import Collate
from .pooled import Pooling


class Bucket(Pooling):
    """Like `batch`, but puts samples of similar size together, so that they need little padding.

    It sorts `pool` batches' worth of samples by the size of `field`, and delivers those batches in random order.
    The size is an array's number of elements or its length along `axis`, a text's or list's length, or a number's
    value. The other options work as in `batch`, but every array is padded by default.
    """

    traits = Traits(rows="batches")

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
        self.collate = Collate(self, pad, pad_value, lod, lists)
        self._stride, self._task_rows = self.pool + 1, self.batch_size
        require(
            not drop_last or self.row_count(Epoch()) != 0,
            f"drop_last leaves no batch of {batch_size}. Lower batch_size, or set drop_last to false.",
        )

    @property
    def spec(self) -> Spec:
        require_fields([self.field], spec := self.source.spec, self.step_name)
        return with_roles(self.collate.spec(spec, self.batch_size if self.drop_last else None), roles_of(self))

    def row_count(self, epoch: Epoch) -> int | None:
        samples, spare = self.source.row_count(epoch), 0 if self.drop_last else self.batch_size - 1
        return None if samples is None else (samples + spare) // self.batch_size

    def _rows_of(self, pool: Chunk, beginning: int, first: int, run: Run, rows: int) -> Iterator[tuple[Chunk, float]]:
        pool = pool.take(slice(len(pool) - len(pool) % self.batch_size * self.drop_last))
        describe = TaskRunner(by_uid(self)).describe
        batches = self._grouped(pool, run.epoch.key(self.salt, beginning)) if len(pool) else []
        for number in range(first, len(batches)):
            members = pool.take(batches[number])
            row = members.take(slice(1)).with_positions(np.array([number]))
            yield row.with_samples([self.collate(members, describe)]), (number + 1) / len(batches)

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
