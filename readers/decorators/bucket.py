"""Batches of samples of similar size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Absent, Array, Chunk, Epoch, Job, Spec, Traits, roles_of, scramble
from ..engine.given_tasks import PARTS, worth_relaying
from ..engine.spec import missing_field, require_fields, with_roles
from ..errors import ConfigError, DataError, require, require_count
from .collate import Collate
from .pooled import Pool, Pooling

#: Without a batch_size, a pool has `pool` times this many samples.
_USUAL_ROWS = 32


class Bucket(Pooling):
    """Like `batch`, but puts samples of similar size together, so that they need little padding.

    It sorts a pool of samples by the size of `field`, and delivers that pool's batches in random order. The size is
    an array's number of elements or its length along `axis`, a text's or list's length, or a number's value.

    Args:
        batch_size: The samples in a batch. Beside `max_size`, the most that it may have.
        field: The field whose size counts.
        axis: The axis that gives an array's size.
        pool: How many batches' worth of samples are sorted together. Without `batch_size`, a batch counts as 32.
        drop_last: Leaves out the epoch's short batch.
        pad: As in `batch`, but every array is padded by default.
        pad_value: As in `batch`.
        lod: As in `batch`.
        lists: As in `batch`.
        max_size: A budget: a batch's rows times its largest size stay within it. The length is then unknown.

    Example:
        - bucket: {field: input_ids, max_size: 16384}
    """

    traits = Traits(rows="batches")
    _takes_parts = True

    def __init__(
        self,
        source: ReaderBase,
        batch_size: int | None = None,
        field: str = "image",
        axis: int | None = None,
        pool: int = 32,
        drop_last: bool = False,
        pad: bool | Sequence[str] = True,
        pad_value: float | Mapping[str, float] = 0,
        lod: Sequence[str] = (),
        lists: Sequence[str] = (),
        max_size: float | None = None,
    ) -> None:
        require(batch_size is not None or max_size is not None, "bucket needs batch_size or max_size. Add one.")
        if batch_size is not None:
            require_count("batch_size", batch_size)
        if max_size is not None:
            require(max_size > 0, f"max_size must be above 0, not {max_size}.")
            require(not drop_last, "With max_size, batches differ in their rows, so none is short. Remove drop_last.")
        require_count("pool", pool)
        require(not source.batched, "bucket makes the batches itself. Remove the batch step before it.")
        self.batch_size, self.max_size, self.pool, self.drop_last = batch_size, max_size, int(pool), drop_last
        self.field, self.axis = field, axis
        self.collate = Collate(self, pad, pad_value, lod, lists)
        self._task_rows: int = int(batch_size or _USUAL_ROWS)
        self._stride = self.pool * (1 if max_size is None else self._task_rows) + 1
        require(
            not drop_last or self.row_count(Epoch()) != 0,
            f"drop_last leaves no batch of {batch_size}. Lower batch_size, or set drop_last to false.",
        )

    @property
    def spec(self) -> Spec:
        require_fields([self.field], spec := self.source.spec, self.step_name)
        return with_roles(self.collate.spec(spec, self.batch_size if self.drop_last else None), roles_of(self))

    def row_count(self, epoch: Epoch) -> int | None:
        samples, spare = self.source.row_count(epoch), 0 if self.drop_last else self._task_rows - 1
        return None if samples is None or self.max_size is not None else (samples + spare) // self._task_rows

    def _rows_of(self, pool: Pool) -> Iterator[tuple[Chunk, float]]:
        samples = pool.samples.take(slice(len(pool.samples) - len(pool.samples) % self._task_rows * self.drop_last))
        batches = self._grouped(samples, pool.epoch.key(self.salt, pool.beginning), pool.origin) if len(samples) else []
        for number in range(pool.first, len(batches)):
            members = samples.take(batches[number])
            row = members.take(slice(1)).with_positions(np.array([number])).with_members([members.sources()])
            relays = pool.relays and worth_relaying([members], self.collate.lists)
            made = {PARTS: [members]} if relays else self.collate(members, pool.origin)
            yield row.with_samples([made]), (number + 1) / len(batches)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if PARTS not in tickets.columns:
            return super().load_rows(tickets, job)
        return tickets.with_samples([self.collate(parts[0], job.runner.describe) for parts in tickets.columns[PARTS]])

    def _grouped(self, samples: Chunk, key: int, origin: Callable[[int], str]) -> list[Array]:
        """The rows of each batch. A batch that is short of `batch_size` comes last."""
        column = samples.columns.get(self.field, [Absent.FIELD])
        if any(value is Absent.FIELD for value in column):
            raise missing_field(self.field, [name for name in samples.columns if name != self.field], self.step_name)
        sizes = np.array([self._size(value) for value in column])
        by_size = np.argsort(sizes, kind="stable")
        if self.max_size is None:
            batches = np.split(by_size, range(self._task_rows, len(samples), self._task_rows))
            shuffled = len(samples) // self._task_rows
        elif sizes[by_size[-1]] <= self.max_size:
            batches = np.split(by_size, list(self._cuts(sizes[by_size].tolist(), self.max_size)))
            shuffled = len(batches)
        else:
            raise DataError(
                f"{origin(int(samples.origins[by_size[-1]])) or 'A sample'}: the size of '{self.field}' is "
                f"{sizes[by_size[-1]]:.12g}, and {self.step_name}'s max_size is {self.max_size}. Raise max_size, or "
                "cut or filter such samples first.",
                "larger than max_size",
            )
        return [batches[number] for number in np.argsort(scramble(np.arange(shuffled), key))] + batches[shuffled:]

    def _cuts(self, rising: list[float], budget: float) -> Iterator[int]:
        first = 0
        for row, size in enumerate(rising):
            if (row - first + 1) * size > budget or row - first == self.batch_size:
                yield (first := row)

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
