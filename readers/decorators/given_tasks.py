"""Work for a step that is cut into tasks by a later one."""

from collections.abc import Iterator
from typing import Any, cast

from ..engine import Chunk, Run, Step


def results_for(run: Run, step: Step, tasks: Iterator[Chunk]) -> Iterator[Chunk]:
    """As `run.results`, with each of these chunks of tickets as one task for the step's `load_rows`."""
    return run.results(cast(Step, _WithTasks(step, tasks)))


class _WithTasks:
    indexed, deferred = False, True

    def __init__(self, step: Step, tasks: Iterator[Chunk]) -> None:
        self._step, self._tasks = step, tasks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._step, name)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return self._tasks
