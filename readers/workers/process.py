"""The parent's side of one worker process."""

import contextlib
import mmap
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Array, Failure, Task
from ..engine.progress import Progress
from ..host.system import Child, SharedMemory
from .channel import Channel
from .loop import UNREACHABLE, serve
from .memory import Packed
from .pickling import dumps, mapped_slot


@dataclass(eq=False)
class SlotView:
    """The parent's side of one of a worker's slots."""

    number: int
    memory: mmap.mmap | None = None
    reserved: bool = False
    #: The array that all arrays of the last result are views of. The slot is theirs for as long as it lives.
    lent: "weakref.ref[Array] | None" = None

    @property
    def free(self) -> bool:
        return not self.reserved and (self.lent is None or self.lent() is None)

    def view(self) -> Array:
        assert self.memory is not None
        return np.frombuffer(self.memory, np.uint8)


@dataclass(eq=False)
class PendingTask:
    """A task on its way."""

    serial: int
    task: Task
    worker: "WorkerProcess" = field(init=False)
    slot: SlotView = field(init=False)
    packed: Packed | None = None
    cancelled: bool = False
    #: (origin, step uid) of each time that a worker died on it.
    deaths: list[tuple[int, int]] = field(default_factory=list)


class WorkerProcess:
    """A process, with a link and shared memory that no other worker uses: its death can harm no other."""

    def __init__(self, start_method: str, reader: ReaderBase, packed_chain: tuple[Any, SharedMemory] | None) -> None:
        self.pending_tasks: deque[PendingTask] = deque()
        self.slots: list[SlotView] = []
        self.has_chain = packed_chain is None
        self._follows_references = True
        description, chain_memory = (packed_chain[0], [packed_chain[1]]) if packed_chain else (None, [])
        self.child = Child(start_method, serve, None if packed_chain else reader)
        self.pid, self.channel = self.child.pid, Channel(self.child.link)
        try:
            with contextlib.closing(SharedMemory(Progress.BYTES)) as progress, contextlib.suppress(ConnectionError):
                self.progress = Progress(progress.map())
                self.channel.send(description, [progress, *chain_memory])
        except BaseException:
            self.child.stop()
            raise

    def give(self, pending: PendingTask) -> None:
        # The largest first: one that a huge result has left behind shrinks only when it is used again.
        slot = max((slot for slot in self.slots if slot.free), key=lambda slot: len(slot.memory or ""), default=None)
        if slot is None:
            self.slots.append(slot := SlotView(len(self.slots)))
        slot.reserved = True
        pending.worker, pending.slot = self, slot
        self.pending_tasks.append(pending)
        # If it has died, the pool notices that when it next waits, and hands the task on.
        with contextlib.suppress(ConnectionError):
            body = dumps((pending.serial, slot.number, *pending.task), self._follows_references, pending.task.relayed)
            self.channel.send_pickle(body, waiting=len(self.pending_tasks) - 1)

    def collect(self) -> None:
        """Take one answer. EOFError: the worker is gone."""
        answer, memories = self.channel.receive()
        if isinstance(answer, Failure):
            raise answer.exception()
        if answer is None:
            self.has_chain = True
            return
        pending = self.pending_tasks.popleft()
        if answer == UNREACHABLE:
            self._follows_references = pending.slot.reserved = False
            self.give(pending)
            return
        if memories:
            pending.slot.memory = mapped_slot(memories[0])
        pending.packed, pending.slot.reserved = Packed(*answer), not pending.cancelled

    def stack(self) -> str:
        if not self.progress.task:
            return "  (It has not begun its task: it is still starting, or it is stopped.)"
        return self.child.stack() or "  (It gives no stack.)"
