"""The decorator that moves the steps before it into workers."""

import errno
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from ..base import Collector, ReaderBase
from ..engine import Chunk, Outcome, Run, Step, Traits, walk
from ..engine.given_tasks import WithTasks
from ..engine.looking import USUAL_START, set_workers
from ..engine.run import in_this_process
from ..errors import log, require, require_choice, require_count
from ..host.cores import fair_share_of_cores
from ..host.system import CAN_FORK, MEMORY_HAS_NAMES, can_start_workers
from ..host.tuning import allow_open_files
from .backend import Backend, UnsendableError
from .channel import FEWER_DESCRIPTORS
from .relay import Relay
from .task_queue import RunningWorkers

#: About twice what the heaviest chains keep open, so that the user's own files and other readers have room.
_FILES_PER_TASK, _FILES_FOR_POOLS = 8, 400


class Multiprocess(Collector):
    """Runs the steps before it in worker processes. The batches and their order stay exactly the same.

    A worker that dies is replaced. The key `num_workers` of a section adds this step at the end.

    Args:
        num_workers: 0 means no workers, and `auto` one for each core that this rank may use.
        prefetch: How many tasks each worker keeps ahead, also across epochs. A task is one batch, or several cheap
            ones.
        start_method: How workers start. By default `fork` on Linux, and `spawn` elsewhere.
        warn_after: After waiting this many seconds for a batch, log the worker's sample and stack.
        timeout: After waiting this many seconds, raise a `WorkerError`.
        backend: With `ray`, the workers are Ray actors.
        address: The Ray cluster, as `HOST:PORT` or `auto`. By default, the one that you have joined, or a local one.

    Example:
        - multiprocess: {num_workers: 4, timeout: 600}
    """

    traits = Traits(neutral=True, reads_ahead=True)

    def __init__(
        self,
        source: ReaderBase,
        num_workers: int | Literal["auto"] = "auto",
        prefetch: int = 2,
        start_method: Literal["fork", "forkserver", "spawn"] | None = None,
        warn_after: float | None = 60,
        timeout: float | None = None,
        backend: Literal["local", "ray"] = "local",
        address: str | None = None,
    ) -> None:
        self.num_workers = fair_share_of_cores() if num_workers == "auto" else num_workers
        require_count("num_workers", self.num_workers, 0)
        require_count("prefetch", prefetch)
        require(prefetch <= 64, f"prefetch counts tasks per worker, and can be 64 at most, not {prefetch}.")
        self.start_method = start_method or USUAL_START
        require_choice("start_method", self.start_method, ("fork", "forkserver", "spawn"))
        require_choice("backend", backend, ("local", "ray"))
        require(address is None or backend == "ray", "address names a Ray cluster. Set backend: ray as well.")
        for name, seconds in (("warn_after", warn_after), ("timeout", timeout)):
            require(seconds is None or seconds > 0, f"{name} must be above 0 seconds, or null for never.")
        if self.num_workers and backend == "local" and not can_start_workers():
            log.warning(
                "This program has no Python interpreter to start workers with. Reading in this process instead."
            )
            self.num_workers = 0
        self.prefetch, self.warn_after, self.timeout = prefetch, warn_after, timeout
        self.backend, self.address = backend, address
        self._running: RunningWorkers | None = None
        if self.num_workers:
            set_workers(source, "spawn" if backend == "ray" else self.start_method)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None}

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.num_workers and not run.probing:
            shares = self.backend == "local" and MEMORY_HAS_NAMES
            run = replace(run, executor=self._execute, sharing_workers=self.num_workers * shares)
        return run.results(self.source, start, rows)

    def _start(self) -> Backend:
        if self.backend == "ray":
            from .ray_pool import RayPool

            return RayPool(self.source, self.num_workers, self.address, self.warn_after, self.timeout)
        from .pool import Pool

        allow_open_files(self.num_workers * (self.prefetch + 1) * _FILES_PER_TASK + _FILES_FOR_POOLS)
        pool = Pool(self.source, self.num_workers, self.start_method, self.warn_after, self.timeout)
        if not CAN_FORK:  # Where fork is no way out, a chain that cannot be sent runs in this process.
            pool.require_chain()
        return pool

    def _execute(self, run: Run, reader: Step, start: int, rows: int) -> Iterator[Outcome]:
        try:
            yield from (self._outcomes if self.num_workers else in_this_process)(run, reader, start, rows)
        except UnsendableError as error:
            log.warning(
                "%s Reading in this process instead. To have workers, open files and connections when they are first "
                "read and not in __init__, and move what cannot be pickled from the script to a module.",
                error,
            )
            self.num_workers = 0
            yield from in_this_process(run, reader, start, rows)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE) and FEWER_DESCRIPTORS not in str(error):
                error.strerror = f"{error.strerror}. {FEWER_DESCRIPTORS}"
            elif error.errno == errno.ENOMEM:
                error.strerror = f"{error.strerror}. Use a smaller batch, or lower num_workers or prefetch."
            raise

    def _outcomes(self, run: Run, reader: Step, start: int, rows: int) -> Iterator[Outcome]:
        if self._running is None or self._running.owner != os.getpid():
            began = time.perf_counter()
            self._running = RunningWorkers(self._start())
            run.spent(self, began, 0)
        running, capacity = self._running, self.num_workers * self.prefetch
        relays = isinstance(reader, WithTasks) and reader.relayed
        queue = Relay(running, run, reader) if relays else running.queue(run, reader, start, rows)
        try:
            while True:
                queue.fill(capacity)
                # A failure of the workers that made the tickets has ended these tasks too.
                if not queue or (queue.error is not None and self._running is not running):
                    break
                # Fresh streams wait for their turn: starting a user's generator early could have side effects.
                if queue.exhausted and reader.indexed and not run.epoch.branches:
                    running.work_ahead(run, reader, rows, capacity - len(queue.handles) + 1)
                if run.observer is not None and not relays:
                    run.observer.queued(self, sum(map(running.backend.ready, queue.handles)), capacity)
                began = time.perf_counter()
                outcome = queue.next_outcome()
                run.spent(self, began, 0)
                running.taken += not relays
                queue.refill(capacity)
                yield outcome
        except GeneratorExit:
            queue.abandon()
            raise
        except BaseException:  # Ctrl-C can leave a message half read, so the next pass gets new workers.
            running.backend.close()
            self._running = None if self._running is running else self._running
            raise
        if queue.error is not None:
            raise queue.error

    def close(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.backend.close()
        for step in walk(self):
            step.facts.known.pop("length", None)
        super().close()
