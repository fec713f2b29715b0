"""Work for a step that is cut into tasks in the caller, by that step or by a later one."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

import numpy as np

from .chain import Step
from .chunk import Chunk
from .run import Run

#: The column of a ticket whose value is a list of chunks of finished rows, for a worker to put together.
PARTS = "finished parts"
#: Copying less than this costs the caller less than a task does.
_LIGHTEST_RELAYED = 2 << 20
_HEAVY_ROW = 16 << 10


def results_for(run: Run, step: Step, tasks: Iterator[Chunk]) -> Iterator[Chunk]:
    """As `run.results`, with each of these chunks of tickets as one task for the step's `load_rows`."""
    return run.results(cast(Step, WithTasks(step, tasks, False)))


def relayed(run: Run, step: Step, rows: Iterator[Chunk]) -> Iterator[Chunk]:
    """These finished rows. Those that have `PARTS` in place of their fields first go to the step's `load_rows`."""
    for row in rows:
        if PARTS in row.columns:
            rows = itertools.chain(iter([row]), rows)
            del row  # Or its parts would keep their slots to the end of the epoch.
            yield from run.results(cast(Step, WithTasks(step, rows, True)))
            return
        yield row


def worth_relaying(parts: Sequence[Chunk], uncopied: Collection[str]) -> bool:
    """Whether making one batch of these rows would copy much. The `uncopied` fields stay lists."""
    weight = 0
    for part in parts:
        for name, column in part.columns.items():
            if name in uncopied:
                continue
            if not isinstance(column, np.ndarray):
                weight += sum(value.nbytes for value in column) if set(map(type, column)) == {np.ndarray} else 0
            elif len(parts) > 1:
                weight += column.nbytes
    return weight >= _LIGHTEST_RELAYED


def with_row_views(chunk: Chunk) -> Chunk:
    """Heavy columns as lists of views, so that joining and choosing rows copies none."""
    heavy = [name for name, column in chunk.columns.items() if getattr(column[:1], "nbytes", 0) >= _HEAVY_ROW]
    return chunk.updated({name: list(chunk.columns[name]) for name in heavy})


class WithTasks:
    """A step, with other tickets than its own."""

    indexed, deferred = False, True

    def __init__(self, step: Step, tasks: Iterator[Chunk], relayed: bool) -> None:
        self._step, self._tasks, self.relayed = step, tasks, relayed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return self._tasks
