"""Rows that workers have finished go back to a worker, to be put together there."""

from collections import deque

from ..engine import Chunk, Outcome, Run, Step
from ..engine.given_tasks import PARTS
from ..engine.tally import Report
from .task_queue import Pace, RunningWorkers, TaskQueue


class Relay(TaskQueue):
    """Only tickets with `PARTS` are tasks. The others are finished, and just wait for their turn.

    The tickets are made of earlier results. Reading ahead holds on to those, so it goes only as far as
    a task needs to reach the front of its worker's queue: about one result for each worker.
    """

    def __init__(self, running: RunningWorkers, run: Run, reader: Step) -> None:
        super().__init__(running.backend, Pace(), run, reader, 0, 1)
        self._running = running
        #: Finished tickets, and for each task the number of results that were taken before it.
        self._turns: deque[Chunk | int] = deque()

    def __bool__(self) -> bool:
        return bool(self._turns)

    def refill(self, capacity: int) -> None:
        """The next tickets would have to be waited for."""

    def _has_room(self, capacity: int) -> bool:
        if not self._turns:
            return True
        first, workers = self._turns[0], self._run.sharing_workers
        return isinstance(first, int) and len(self.handles) <= workers and self._running.taken - first < workers

    def _begin(self, tickets: Chunk) -> None:
        if PARTS in tickets.columns:
            self.handles.append(self.backend.submit(self._run.task(self.reader, tickets)._replace(relayed=True)))
        self._turns.append(self._running.taken if PARTS in tickets.columns else tickets)

    def next_outcome(self) -> Outcome:
        turn = self._turns.popleft()
        if isinstance(turn, Chunk):
            return Outcome(turn, None, Report(), 0.0)
        return self.backend.result(self.handles.popleft())
