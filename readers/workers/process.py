"""The parent's side of one worker process."""

import contextlib
import mmap
import os
import signal
import socket
import time
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine.chunk import Array
from ..engine.failures import Failure
from ..engine.job import Task
from ..engine.progress import Progress
from .channel import Channel
from .loop import serve
from .memory import Packed, anonymous_file, mapped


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
    """A process, with a socket and shared memory that no other worker uses: its death can harm no other."""

    def __init__(self, context: Any, reader: ReaderBase, packed_chain: tuple[Any, int] | None) -> None:
        self.pending_tasks: deque[PendingTask] = deque()
        self.slots: list[SlotView] = []
        near, far = socket.socketpair()
        self.channel = Channel(near)
        self._stack_file = anonymous_file()
        progress_file = anonymous_file(Progress.BYTES)
        description, chain_files = (packed_chain[0], [packed_chain[1]]) if packed_chain else (None, [])
        self.channel.send(description, [progress_file, self._stack_file, *chain_files])
        self.progress = Progress(mapped(progress_file))
        self.process = context.Process(target=serve, args=(far, None if packed_chain else reader), daemon=True)
        # Ctrl-C waits until the child can ignore it, or else the child would print a traceback too.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with _children_allowed():
                self.process.start()
        finally:
            far.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.pid: int = self.process.pid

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
            self.channel.send((pending.serial, slot.number, pending.task))

    def collect(self) -> None:
        """Take one answer. EOFError: the worker is gone."""
        answer, descriptors = self.channel.receive()
        if isinstance(answer, Failure):
            raise answer.exception()
        pending = self.pending_tasks.popleft()
        if descriptors:
            pending.slot.memory = mapped(descriptors[0])
        pending.packed, pending.slot.reserved = answer, not pending.cancelled

    def stack(self) -> str:
        """Where the worker is right now. This works even while it holds the GIL."""
        if not self.progress.task:
            return "  (It has not begun its task: it is still starting, or it is stopped.)"
        start = os.fstat(self._stack_file).st_size
        os.kill(self.pid, signal.SIGUSR1)
        time.sleep(0.2)
        return os.pread(self._stack_file, 1 << 16, start).decode(errors="replace").rstrip() or "  (It gives no stack.)"

    def stop(self) -> str:
        """End the process, whatever it is doing. Returns how it ended."""
        self.process.kill()
        self.process.join(5)  # Only a process that hangs in the kernel takes longer, and that must not hang us.
        code = self.process.exitcode
        if code is not None:
            self.process.close()
        self.channel.socket.close()
        os.close(self._stack_file)
        return f"signal {-code}, {signal.strsignal(-code)}" if code is not None and code < 0 else f"exit code {code}"


@contextlib.contextmanager
def _children_allowed() -> Iterator[None]:
    """A pool's process may have no children, lest they outlive it. Workers end with their parent by themselves."""
    import multiprocess

    this = multiprocess.current_process()
    daemon, this.daemon = this.daemon, False
    try:
        yield
    finally:
        this.daemon = daemon
