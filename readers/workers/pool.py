"""Local worker processes: hands out tasks, notices deaths and stalls, and repeats what was lost."""

import importlib
import itertools
import os
import select
import weakref
from typing import Any

from ..base import ReaderBase
from ..engine.chunk import Array
from ..engine.job import TRAIL_ORIGIN, TRAIL_STEP, TRAIL_TASK, Outcome, Task, Workplace
from ..engine.origins import NO_ORIGIN
from ..errors import WorkerError, log
from ..host.imports import plugin_sources
from .backend import dump_chain, wait_until
from .memory import Slot
from .process import Order, WorkerProcess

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
        import multiprocess

        self._context = multiprocess.get_context(start_method)
        if start_method != "fork":  # Starting it unblocks Ctrl-C, which the first worker has to inherit blocked.
            importlib.import_module("multiprocess.resource_tracker").ensure_running()
        self._reader, self._place = reader, Workplace(reader.by_uid())
        self._warn_after, self._timeout = warn_after, timeout
        self._serials = itertools.count(1)
        self._lent: list[weakref.ref[Array]] = []
        self._workers: list[WorkerProcess] = []
        self._files: list[int] = []
        self._shipment = None if start_method == "fork" else self._ship(reader)
        # Also runs when the pool is collected, and at exit.
        self._finalizer = weakref.finalize(self, _release, os.getpid(), self._workers, self._files)
        for _ in range(num_workers):
            self._workers.append(WorkerProcess(self._context, reader, self._shipment))
        self._watch()

    def _ship(self, reader: ReaderBase) -> tuple[Any, int]:
        slot = Slot()
        packed = slot.pack(reader, dump_chain)
        descriptor = slot.take_descriptor()
        assert descriptor is not None
        self._files.append(descriptor)
        return (dict(plugin_sources), packed), descriptor

    def _watch(self) -> None:
        self._poll = select.poll()
        self._by_socket = {worker.channel.socket.fileno(): worker for worker in self._workers}
        self._by_sentinel = {worker.process.sentinel: worker for worker in self._workers}
        for descriptor in (*self._by_socket, *self._by_sentinel):
            self._poll.register(descriptor, select.POLLIN)

    def _require_open(self) -> None:
        if not self._workers:
            raise WorkerError("The workers were stopped during this pass. Start a new pass.")

    def submit(self, task: Task) -> Order:
        self._require_open()
        order = Order(next(self._serials), task)
        lane = self._place.readers[task.uid].lane(task.tickets)
        if lane is None:
            min(self._workers, key=lambda worker: len(worker.orders)).give(order)
        else:
            self._workers[lane % len(self._workers)].give(order)
        return order

    def ready(self, order: Order) -> bool:
        if order.packed is None:
            self._listen(0)
        return order.packed is not None

    def cancel(self, order: Order) -> None:
        order.cancelled = True
        order.slot.reserved = order.packed is None

    def result(self, order: Order) -> Outcome:
        self._listen(0)  # Also when this result is in: the next task should go to the worker that has least to do.
        if order.packed is None:
            self._wait_for(order)
        assert order.packed is not None
        memory, order.slot.reserved = order.slot.view(), False
        self._lent = [reference for reference in self._lent if reference() is not None]
        if len(self._lent) >= _MOST_LENT:
            return order.packed.unpack_copy(memory)  # type: ignore[no-any-return]
        order.slot.lent = weakref.ref(memory)
        self._lent.append(order.slot.lent)
        return order.packed.unpack(memory)  # type: ignore[no-any-return]

    def _wait_for(self, order: Order) -> None:
        wait_until(
            lambda: order.packed is not None,
            lambda: self._listen(100),
            lambda: self._stall(order),
            self._warn_after,
            self._timeout,
        )

    def _stall(self, order: Order) -> str:
        return f"Worker {order.worker.pid} is {self._activity(order.worker)}:\n{order.worker.stack()}"

    def _activity(self, worker: WorkerProcess) -> str:
        step = self._place.readers.get(worker.trail[TRAIL_STEP]) if worker.trail[TRAIL_TASK] else None
        if step is None:
            return "between tasks"
        origin = self._place.describe(worker.trail[TRAIL_ORIGIN])
        return f"in {step.step_name}" + (f", reading {origin}" if origin else "")

    def _listen(self, milliseconds: int) -> None:
        self._require_open()
        events = [descriptor for descriptor, _ in self._poll.poll(milliseconds)]
        answering = [self._by_socket[descriptor] for descriptor in events if descriptor in self._by_socket]
        # A dead worker's last answers are taken first.
        dead = [w for d in events if (w := self._by_sentinel.get(d)) is not None and w not in answering]
        for worker in answering:
            try:
                worker.collect()
            except EOFError:
                dead.append(worker)
        for worker in dead:
            self._replace(worker)

    def _replace(self, worker: WorkerProcess) -> None:
        worker.process.join(0.5)  # Its socket closes just before its exit code is known.
        activity, place = self._activity(worker), self._workers.index(worker)
        del self._workers[place]
        ending = worker.stop()
        if worker.orders:
            self._blame(worker, f"{ending}; {activity}")
        log.warning("Worker %d died (%s; %s). A new one repeats its work.", worker.pid, ending, activity)
        self._workers.insert(place, successor := WorkerProcess(self._context, self._reader, self._shipment))
        self._watch()
        for order in worker.orders:
            if not order.cancelled:
                successor.give(order)

    def _blame(self, worker: WorkerProcess, ending: str) -> None:
        order = worker.orders[0]
        begun = worker.trail[TRAIL_TASK] == order.serial
        suspect = (worker.trail[TRAIL_ORIGIN], worker.trail[TRAIL_STEP]) if begun else (NO_ORIGIN, -1)
        order.deaths.append(suspect)
        order.task = order.task._replace(careful=order.task.careful or begun)
        if suspect[0] != NO_ORIGIN and order.deaths.count(suspect) >= _DEATHS_PER_SAMPLE:
            order.task = order.task._replace(deadly=order.task.deadly | {suspect})
            order.deaths = [death for death in order.deaths if death != suspect]
        elif len(order.deaths) >= _UNEXPLAINED_DEATHS:
            advice = (
                "Is the machine out of memory? Try fewer workers or a smaller batch."
                if begun or self._shipment is None
                else "With spawn or forkserver, the script must start its work under `if __name__ == '__main__':`."
            )
            raise WorkerError(f"Workers died {len(order.deaths)} times on one task (last: {ending}). {advice}")

    def close(self) -> None:
        self._finalizer()


def _release(owner: int, workers: list[WorkerProcess], files: list[int]) -> None:
    if os.getpid() != owner:  # A forked copy of the pool owns no workers.
        return
    for worker in workers:
        worker.process.kill()
    while workers:
        workers.pop().stop()
    while files:
        os.close(files.pop())
