"""Local worker processes: hands out tasks, notices deaths and stalls, and repeats what was lost."""

import itertools
import os
import weakref
from typing import Any

from ..base import ReaderBase
from ..engine import Array, Outcome, Task, by_uid
from ..engine.origins import NO_ORIGIN, describe_origin
from ..engine.progress import NO_STEP
from ..engine.sending import dump_chain
from ..engine.tally import Report
from ..errors import WorkerError, log
from ..host.imports import plugin_sources
from ..host.system import CAN_FORK, SharedMemory, Watch
from .backend import UnsendableError, preferred_worker, wait_until
from .memory import Slot
from .process import PendingTask, WorkerProcess

#: A sample is to blame once its step has killed this many workers.
_DEATHS_PER_SAMPLE = 3
#: The limit for deaths that no sample explains, on one task.
_UNEXPLAINED_DEATHS = 12
#: A caller that keeps more results than this gets copies, so that shared memory stays bounded.
_MOST_LENT = 8


class Pool:
    """A `Backend` of processes on this machine."""

    def __init__(
        self, reader: ReaderBase, num_workers: int, start_method: str, warn_after: float | None, timeout: float | None
    ) -> None:
        self._start_method = start_method
        self._reader, self._readers = reader, by_uid(reader)
        self._warn_after, self._timeout = warn_after, timeout
        self._serials = itertools.count(1)
        #: The results in use, for each step.
        self._lent: dict[int, list[weakref.ref[Array]]] = {}
        self._workers: list[WorkerProcess] = []
        self._memories: list[SharedMemory] = []
        self._deaths = 0
        self._packed_chain = None if start_method == "fork" and CAN_FORK else self._pack(reader)
        # Also runs when the pool is collected, and at exit.
        self._finalizer = weakref.finalize(self, _release, os.getpid(), self._workers, self._memories)
        for _ in range(num_workers):
            self._workers.append(WorkerProcess(self._start_method, reader, self._packed_chain))
        self._watch()

    def _pack(self, reader: ReaderBase) -> tuple[Any, SharedMemory]:
        slot = Slot()
        packed = slot.pack(reader, dump_chain if CAN_FORK else _dump_with_script)
        memory = slot.take_unsent()
        assert memory is not None
        self._memories.append(memory)
        return (dict(plugin_sources), packed), memory

    def _watch(self) -> None:
        self._watched = Watch([worker.child for worker in self._workers])

    def require_chain(self) -> None:
        """Wait until a worker has loaded the chain. UnsendableError: none can."""

        def listen() -> None:
            try:
                self._listen(100)
            except Exception as error:
                raise UnsendableError(f"Workers cannot load the reader ({type(error).__name__}: {error}).") from error
            if self._deaths >= _UNEXPLAINED_DEATHS:
                raise UnsendableError(f"Workers died {self._deaths} times before one had loaded the reader.")

        try:
            wait_until(
                lambda: any(worker.has_chain for worker in self._workers),
                listen,
                lambda: "The workers are still starting.",
                self._warn_after,
                self._timeout,
            )
        except BaseException:
            self.close()
            raise

    def _require_open(self) -> None:
        if not self._workers:
            raise WorkerError("The workers were stopped during this pass. Start a new pass.")

    def submit(self, task: Task) -> PendingTask:
        self._require_open()
        pending = PendingTask(next(self._serials), task)
        preferred = preferred_worker(self._readers[task.uid], task)
        if preferred is None:
            min(self._workers, key=lambda worker: len(worker.pending_tasks)).give(pending)
        else:
            self._workers[preferred % len(self._workers)].give(pending)
        return pending

    def ready(self, pending: PendingTask) -> bool:
        if pending.packed is None:
            self._listen(0)
        return pending.packed is not None

    def cancel(self, pending: PendingTask) -> None:
        pending.cancelled = True
        pending.slot.reserved = pending.packed is None

    def result(self, pending: PendingTask) -> Outcome:
        if pending.packed is None:
            self._wait_for(pending)
        else:
            self._listen(0)  # The next task should go to the worker that has least to do.
        assert pending.packed is not None
        memory, pending.slot.reserved = pending.slot.view(), False
        uid = pending.task.uid
        lent = self._lent[uid] = [reference for reference in self._lent.get(uid, ()) if reference() is not None]
        if len(lent) >= _MOST_LENT + pending.task.held:
            chunk, failure, report, seconds = pending.packed.unpack_copy(memory)
        else:
            pending.slot.lent = weakref.ref(memory)
            lent.append(pending.slot.lent)
            chunk, failure, report, seconds = pending.packed.unpack(memory)
        return Outcome(chunk, failure, report or Report(), seconds)

    def _wait_for(self, pending: PendingTask) -> None:
        wait_until(
            lambda: pending.packed is not None,
            lambda: self._listen(100),
            lambda: self._stall(pending),
            self._warn_after,
            self._timeout,
        )

    def _stall(self, pending: PendingTask) -> str:
        return f"Worker {pending.worker.pid} is {self._activity(pending.worker)}:\n{pending.worker.stack()}"

    def _activity(self, worker: WorkerProcess) -> str:
        step = self._readers.get(worker.progress.step) if worker.progress.task else None
        if step is None:
            return "between tasks"
        origin = describe_origin(self._readers, worker.progress.origin)
        return f"in {step.step_name}" + (f", reading {origin}" if origin else "")

    def _listen(self, milliseconds: int) -> None:
        self._require_open()
        answering, ended = self._watched.wait(milliseconds)  # A dead worker's last answers are taken first.
        dead = [self._workers[number] for number in ended]
        for number in answering:
            try:
                self._workers[number].collect()
            except EOFError:
                dead.append(self._workers[number])
        for worker in dead:
            self._replace(worker)

    def _replace(self, worker: WorkerProcess) -> None:
        self._deaths += 1
        worker.child.wait(0.5)  # Its link closes just before its exit code is known.
        activity, place = self._activity(worker), self._workers.index(worker)
        del self._workers[place]
        ending = worker.child.stop()
        if worker.pending_tasks:
            self._blame(worker, f"{ending}; {activity}")
        log.warning("Worker %d died (%s; %s). A new one repeats its work.", worker.pid, ending, activity)
        self._workers.insert(place, successor := WorkerProcess(self._start_method, self._reader, self._packed_chain))
        self._watch()
        for pending in worker.pending_tasks:
            if not pending.cancelled:
                successor.give(pending)

    def _blame(self, worker: WorkerProcess, ending: str) -> None:
        pending = worker.pending_tasks[0]
        begun = worker.progress.task == pending.serial
        suspect = (worker.progress.origin, worker.progress.step) if begun else (NO_ORIGIN, NO_STEP)
        pending.deaths.append(suspect)
        pending.task = pending.task._replace(row_by_row=pending.task.row_by_row or begun)
        if suspect[0] != NO_ORIGIN and pending.deaths.count(suspect) >= _DEATHS_PER_SAMPLE:
            pending.task = pending.task._replace(crashing_samples=pending.task.crashing_samples | {suspect})
            pending.deaths = [death for death in pending.deaths if death != suspect]
        elif len(pending.deaths) >= _UNEXPLAINED_DEATHS:
            advice = (
                "Is the machine out of memory? Try fewer workers or a smaller batch."
                if begun or self._packed_chain is None or not CAN_FORK
                else "With spawn or forkserver, the script must start its work under `if __name__ == '__main__':`."
            )
            raise WorkerError(f"Workers died {len(pending.deaths)} times on one task (last: {ending}). {advice}")

    def close(self) -> None:
        self._finalizer()


def _dump_with_script(chain: Any, **options: Any) -> bytes:
    from .script import dumps  # It imports dill.

    try:
        return dumps(chain, **options)
    except Exception as error:
        raise UnsendableError(f"The reader cannot be sent to workers ({type(error).__name__}: {error}).") from error


def _release(owner: int, workers: list[WorkerProcess], memories: list[SharedMemory]) -> None:
    if os.getpid() != owner:  # A forked copy of the pool owns no workers.
        return
    for worker in workers:
        worker.child.kill()
    while workers:
        (worker := workers.pop()).child.stop()
        worker.pending_tasks.clear()  # They refer to it in turn, so its memory would wait for the garbage collector.
    while memories:
        memories.pop().close()
