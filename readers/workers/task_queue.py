"""Keeps the workers supplied with tasks, and takes their results in order."""

import math
import os
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engine import Chunk, Outcome, Run, Step
from .backend import Backend

#: Cheap batches are handed out several at a time, up to about this much work, to spare the parent.
_TASK_SECONDS = 0.02
_LARGEST_GROUP = 32
_LARGEST_GROUP_BYTES = 48 << 20
#: Below this share of kept rows, a task gets more tickets, so that it still makes about one batch.
_MOSTLY_KEPT, _LEAST_KEPT = 0.9, 0.25


@dataclass
class Pace:
    """What a reader's earlier tasks tell about the right size of the next."""

    group: int = 1
    kept: float = 1.0


class TaskQueue:
    """The tasks for one reader's tickets, in order."""

    def __init__(self, backend: Backend, pace: Pace, run: Run, reader: Step, start: int, rows: int) -> None:
        self.backend, self.pace, self.reader, self.rows = backend, pace, reader, rows
        self.identity = (run.epoch, start, rows)
        self.handles: deque[Any] = deque()
        self.exhausted = False
        #: What the source of the tickets raised. It waits until the tasks before it are delivered.
        self.error: Exception | None = None
        self._sizes: deque[int] = deque()
        # An index needs no executor, and holding on to one would keep a forgotten reader's workers alive.
        self._run = Run(run.epoch, watch=run.watch, held=run.held) if reader.indexed else run
        self._next = start
        #: Rows that were dropped. The next task makes up for them, so that later batches again lie in one result each.
        self._dropped = 0
        self._stream = None if reader.indexed else run.tickets(reader, start, rows)

    def __bool__(self) -> bool:
        return bool(self.handles)

    def _pull(self) -> Chunk | None:
        if self._stream is not None:
            return next(self._stream, None)
        first, size, kept = self._next, self.rows * self.pace.group, max(self.pace.kept, _LEAST_KEPT)
        size = size + self._dropped % self.rows if kept >= _MOSTLY_KEPT else max(size, math.ceil(self.rows / kept))
        self._next, self._dropped = min(first + size, self.reader.ticket_count(self._run.epoch)), 0
        return Chunk.tickets(np.arange(first, self._next)) if first < self._next else None

    def fill(self, capacity: int) -> None:
        while not self.exhausted and self._has_room(capacity):
            try:
                tickets = self._pull()
            except Exception as error:
                tickets, self.error = None, error
            if tickets is None:
                self.exhausted = True
            elif len(tickets):
                self._begin(tickets)

    def refill(self, capacity: int) -> None:
        """Before an outcome is handed on, so that the workers go on meanwhile."""
        self.fill(capacity)

    def _has_room(self, capacity: int) -> bool:
        return len(self.handles) < capacity

    def _begin(self, tickets: Chunk) -> None:
        self.handles.append(self.backend.submit(self._run.task(self.reader, tickets)))
        self._sizes.append(len(tickets))

    def next_outcome(self) -> Outcome:
        outcome = self.backend.result(self.handles.popleft())
        size, made, pace = self._sizes.popleft(), len(outcome.chunk), self.pace
        self._dropped += size - made
        pace.kept += (made / size - pace.kept) / 4
        if self._stream is None and made:
            weight = sum(getattr(column[0], "nbytes", 0) for column in outcome.chunk.columns.values()) * self.rows
            by_time = _TASK_SECONDS * size / self.rows / (outcome.seconds + 1e-6)
            fitting = int(min(by_time, _LARGEST_GROUP_BYTES / (weight + 1)))
            pace.group = max(1, min(fitting, 2 * pace.group, _LARGEST_GROUP))
        return outcome

    def abandon(self) -> None:
        while self.handles:
            self.backend.cancel(self.handles.pop())


class RunningWorkers:
    """Running workers, and what they have begun of the next epoch."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.owner = backend, os.getpid()
        #: How many outcomes have been taken, other than a `Relay`'s.
        self.taken = 0
        self._paces: defaultdict[int, Pace] = defaultdict(Pace)
        self._ahead: dict[int, TaskQueue] = {}

    def queue(self, run: Run, reader: Step, start: int, rows: int) -> TaskQueue:
        queue = TaskQueue(self.backend, self._paces[reader.facts.uid], run, reader, start, rows)
        begun = self._ahead.pop(reader.facts.uid, None)
        if begun is not None and begun.identity == queue.identity:
            return begun
        if begun is not None:
            begun.abandon()
        return queue

    def work_ahead(self, run: Run, reader: Step, rows: int, tasks: int) -> None:
        if reader.facts.uid not in self._ahead:
            following = replace(run, epoch=run.epoch.following())
            pace = self._paces[reader.facts.uid]
            self._ahead[reader.facts.uid] = TaskQueue(self.backend, pace, following, reader, 0, rows)
        self._ahead[reader.facts.uid].fill(tasks)
