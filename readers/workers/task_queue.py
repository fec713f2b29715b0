"""Keeps the workers supplied with tasks, and takes their results in order."""

import os
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from ..engine import Chunk, Outcome, Run, Step
from .backend import Backend

#: Cheap batches are handed out several at a time, up to about this much work, to spare the parent.
_TASK_SECONDS = 0.02
_LARGEST_GROUP = 32
_LARGEST_GROUP_BYTES = 48 << 20


class TaskQueue:
    """The tasks for one reader's tickets, in order."""

    def __init__(self, backend: Backend, groups: dict[int, int], run: Run, reader: Step, start: int, rows: int) -> None:
        self.backend, self.groups, self.reader, self.rows = backend, groups, reader, rows
        self.identity = (run.epoch, start, rows)
        self.handles: deque[Any] = deque()
        self.exhausted = False
        #: What the source of the tickets raised. It waits until the tasks before it are delivered.
        self.error: Exception | None = None
        self._sizes: deque[int] = deque()
        # An index needs no executor, and holding on to one would keep a forgotten reader's workers alive.
        self._run = Run(run.epoch, watch=run.watch) if reader.indexed else run
        self._next = start
        #: Rows that were dropped. The next task makes up for them, so that later batches again lie in one result each.
        self._dropped = 0
        self._stream = None if reader.indexed else run.tickets(reader, start, rows)

    def _pull(self) -> Chunk | None:
        if self._stream is not None:
            return next(self._stream, None)
        first, extra, self._dropped = self._next, self._dropped % self.rows, 0
        self._next = min(
            first + extra + self.rows * self.groups.get(self.reader.facts.uid, 1),
            self.reader.ticket_count(self._run.epoch),
        )
        return Chunk.tickets(np.arange(first, self._next)) if first < self._next else None

    def fill(self, capacity: int) -> None:
        while len(self.handles) < capacity and not self.exhausted:
            try:
                tickets = self._pull()
            except Exception as error:
                tickets, self.error = None, error
            if tickets is None:
                self.exhausted = True
            elif len(tickets):
                self.handles.append(self.backend.submit(self._run.task(self.reader, tickets)))
                self._sizes.append(len(tickets))

    def next_outcome(self) -> Outcome:
        outcome = self.backend.result(self.handles.popleft())
        self._dropped += self._sizes[0] - len(outcome.chunk)
        units = self._sizes.popleft() / self.rows
        if self._stream is None and len(outcome.chunk):
            weight = sum(getattr(column[0], "nbytes", 0) for column in outcome.chunk.columns.values()) * self.rows
            fitting = min(_TASK_SECONDS * units / (outcome.seconds + 1e-6), _LARGEST_GROUP_BYTES / (weight + 1))
            grown = 2 * self.groups.get(self.reader.facts.uid, 1)
            self.groups[self.reader.facts.uid] = max(1, min(int(fitting), grown, _LARGEST_GROUP))
        return outcome

    def abandon(self) -> None:
        while self.handles:
            self.backend.cancel(self.handles.pop())


class RunningWorkers:
    """Running workers, and what they have begun of the next epoch."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.owner = backend, os.getpid()
        self._groups: dict[int, int] = {}
        self._ahead: dict[int, TaskQueue] = {}

    def queue(self, run: Run, reader: Step, start: int, rows: int) -> TaskQueue:
        queue = TaskQueue(self.backend, self._groups, run, reader, start, rows)
        begun = self._ahead.pop(reader.facts.uid, None)
        if begun is not None and begun.identity == queue.identity:
            return begun
        if begun is not None:
            begun.abandon()
        return queue

    def work_ahead(self, run: Run, reader: Step, rows: int, tasks: int) -> None:
        if reader.facts.uid not in self._ahead:
            following = replace(run, epoch=run.epoch.following())
            self._ahead[reader.facts.uid] = TaskQueue(self.backend, self._groups, following, reader, 0, rows)
        self._ahead[reader.facts.uid].fill(tasks)
