"""Worker processes on Linux and macOS. `system` describes the interface."""

import contextlib
import faulthandler
import fcntl
import importlib
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .descriptors import unshare_file_positions
from .posix_link import Link, SharedMemory


def can_start_workers() -> bool:
    return True


class Child:
    def __init__(self, start_method: str, target: Callable[[Link, Any], None], argument: Any) -> None:
        import multiprocess

        if start_method != "fork":  # Starting it unblocks Ctrl-C, which the first worker has to inherit blocked.
            importlib.import_module("multiprocess.resource_tracker").ensure_running()
        near, far = socket.socketpair()
        with far:
            self.link, self._stacks = Link(near), SharedMemory(0)
            self.link.send(b"", [self._stacks])
            context = multiprocess.get_context(start_method)
            self._process = context.Process(target=_run, args=(far, target, argument), daemon=True)
            # Ctrl-C waits until the child can ignore it, or else the child would print a traceback too.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                with _children_allowed():
                    self._process.start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.pid: int = self._process.pid

    def stack(self) -> str:
        """Where it is right now. This works even while it holds the GIL."""
        start = os.fstat(self._stacks.descriptor).st_size
        os.kill(self.pid, signal.SIGUSR1)
        time.sleep(0.2)
        return os.pread(self._stacks.descriptor, 1 << 16, start).decode(errors="replace").rstrip()

    def kill(self) -> None:
        self._process.kill()

    def wait(self, seconds: float) -> None:
        self._process.join(seconds)

    def stop(self) -> str:
        """End the process, whatever it is doing. Returns how it ended."""
        self.kill()
        self.wait(5)  # Only a process that hangs in the kernel takes longer, and that must not hang us.
        code = self._process.exitcode
        if code is not None:
            self._process.close()
        self.link.close()
        self._stacks.close()
        return f"signal {-code}, {signal.strsignal(-code)}" if code is not None and code < 0 else f"exit code {code}"


class Watch:
    def __init__(self, children: Sequence[Child]) -> None:
        self._by_socket = {child.link.socket.fileno(): number for number, child in enumerate(children)}
        self._by_sentinel = {child._process.sentinel: number for number, child in enumerate(children)}
        self._poll = select.poll() if hasattr(select, "poll") else None  # Some builds for macOS leave it out.
        for descriptor in (*self._by_socket, *self._by_sentinel):
            if self._poll is not None:
                self._poll.register(descriptor, select.POLLIN)

    def wait(self, milliseconds: int) -> tuple[list[int], list[int]]:
        if self._poll is None:
            events = select.select([*self._by_socket, *self._by_sentinel], [], [], milliseconds / 1000)[0]
        else:
            events = [descriptor for descriptor, _ in self._poll.poll(milliseconds)]
        answering = [self._by_socket[descriptor] for descriptor in events if descriptor in self._by_socket]
        return answering, [n for d in events if (n := self._by_sentinel.get(d)) is not None and n not in answering]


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


def _run(end: socket.socket, target: Callable[[Link, Any], None], argument: Any) -> None:
    _reset_signals()
    _end_with_parent()
    unshare_file_positions()
    link = Link(end)
    _, (stacks,) = link.receive()
    faulthandler.register(signal.SIGUSR1, stacks.descriptor, all_threads=False)
    target(link, argument)


def _reset_signals() -> None:
    """The parent handles Ctrl-C, and a trainer's handlers (to save a checkpoint, say) must not run here."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Paddle's handler is set in C, so Python does not see it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _end_with_parent() -> None:
    """Not by PR_SET_PDEATHSIG, which fires as soon as the thread that started the worker ends."""
    import multiprocess

    parent, first_parent_id = multiprocess.parent_process(), os.getppid()
    # Linux sends SIGIO when the pipe to the parent closes, and that ends even C code that holds the GIL.
    # macOS discards that signal, and may refuse these calls on a pipe.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, fcntl.fcntl(parent.sentinel, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:  # For macOS, and for when other children of the parent hold that pipe open.
        while os.getppid() == first_parent_id and parent.is_alive():
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
