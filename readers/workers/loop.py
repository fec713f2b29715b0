"""What runs in a worker process."""

import contextlib
import ctypes
import faulthandler
import gc
import mmap
import os
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine.failures import Failure, is_out_of_memory
from ..engine.job import Outcome, Task, TaskRunner
from ..engine.progress import Progress
from ..errors import WorkerError
from ..host.descriptors import unshare_file_positions
from ..host.imports import load_plugin_sources
from .channel import FEWER_DESCRIPTORS, Channel
from .memory import Packed, Slot, mapped

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(end: socket.socket, inherited: ReaderBase | None) -> None:
    """Do tasks until the parent goes. A worker that was not forked is first sent the chain."""
    _reset_signals()
    _end_with_parent()
    unshare_file_positions()
    channel = Channel(end)
    with contextlib.suppress(EOFError, ConnectionError):
        packed_chain, (progress_file, stack_file, *chain_file) = channel.receive()
        faulthandler.register(signal.SIGUSR1, stack_file, all_threads=False)
        try:
            reader = inherited or _unpack_chain(packed_chain, chain_file[0])
        except Exception as error:
            channel.send(Failure(-1, error, "a worker that was loading the reader", ""))
            return
        tune_process()
        runner = TaskRunner(reader.by_uid(), progress=Progress(mapped(progress_file)), in_worker=True)
        slots: defaultdict[int, Slot] = defaultdict(Slot)
        while True:
            (serial, slot_number, task), _ = channel.receive()
            runner.progress.begin(serial)
            packed = _perform(runner, task, slots[slot_number])
            descriptor = slots[slot_number].take_descriptor()
            _flush_prints()
            channel.send(packed, [] if descriptor is None else [descriptor])
            runner.progress.finish()
            if descriptor is not None:
                os.close(descriptor)


def _perform(runner: TaskRunner, task: Task, slot: Slot) -> Packed:
    slot.clear()
    runner.allocate = slot.allocate
    outcome = runner.perform(task)
    try:
        return slot.pack(outcome)
    except Exception as error:
        failure = Failure(-1, _why_unsent(error), "multiprocess", "")
    outcome = Outcome(task.tickets.take(slice(0)), failure, *outcome[2:])  # The rows go first, and their memory.
    slot.clear()
    return slot.pack(outcome)


def _why_unsent(error: Exception) -> Exception:
    if is_out_of_memory(error):
        return WorkerError("A worker has no memory left to send its result. Use a smaller batch or fewer workers.")
    if isinstance(error, OSError):
        return WorkerError(f"A worker cannot get shared memory for its result ({error}). {FEWER_DESCRIPTORS}")
    return WorkerError(f"A sample cannot be sent from a worker ({error}). Fields must be picklable.")


def _unpack_chain(packed_chain: tuple[dict[str, tuple[str, bytes]], Packed], descriptor: int) -> Any:
    plugins, packed = packed_chain
    load_plugin_sources(plugins)
    # Copy on write: large indexes stay shared between the workers, as they do after a fork.
    return packed.unpack(np.frombuffer(mapped(descriptor, mmap.ACCESS_COPY), np.uint8))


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
    import fcntl

    import multiprocess

    parent, first_parent_id = multiprocess.parent_process(), os.getppid()
    # The kernel sends SIGIO when the pipe to the parent closes, and that ends even C code that holds the GIL.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, fcntl.fcntl(parent.sentinel, fcntl.F_GETFL) | os.O_ASYNC)

    def watch() -> None:  # For when other children of the parent hold that pipe open.
        while os.getppid() == first_parent_id and parent.is_alive():
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def tune_process() -> None:
    """Settings that suit a worker, and that would be rude to make in the caller."""
    gc.freeze()  # Collecting would touch, and so copy, every inherited object.
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)  # 1 hangs after a fork.
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    with contextlib.suppress(AttributeError, OSError):  # Keep freed buffers: fresh ones cost a page fault per 4 KiB.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def _flush_prints() -> None:
    """Workers are stopped by SIGKILL, which would lose what a user's function printed."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
