"""Workers on a Ray cluster: hands tasks to the actors that are up, and repeats what a lost one took with it."""

import os
import pickle
import weakref
from dataclasses import dataclass
from typing import Any

from ..base import ReaderBase
from ..engine import Failure, Outcome, Task, by_uid
from ..errors import WorkerError, log
from .backend import preferred_worker, wait_until
from .ray_actor import Actor, PackedChain, PackedOutcome
from .ray_cluster import connect

#: The limit for actors that are lost on one task, and for those that are lost in one slot before they start.
_MOST_LOSSES = 6


@dataclass(eq=False)
class _PendingTask:
    task: bytes
    preferred: int | None
    answer: PackedOutcome | Failure | None = None
    cancelled: bool = False
    losses: int = 0


@dataclass(eq=False)
class _ActorSlot:
    """One of the `num_workers`: an actor, and then each of its successors."""

    actor: Any = None
    started: bool = False
    losses: int = 0


class RayPool:
    """A `Backend` of Ray actors.

    Ray's own restarts would hold an actor's tasks until the cluster has room for it again, which after the loss of a
    node may be never. Here they go to the other actors, and a successor joins in whenever it starts.
    """

    def __init__(
        self, reader: ReaderBase, num_workers: int, address: str | None, warn_after: float | None, timeout: float | None
    ) -> None:
        packed_chain = PackedChain(reader)
        self._ray, own = connect(address)
        self._packed_chain = self._ray.put(packed_chain)
        self._readers, self._warn_after, self._timeout = by_uid(reader), warn_after, timeout
        # A local Ray rations nothing, so that a training reader cannot keep an evaluation reader from starting.
        self._actor_class = self._ray.remote(num_cpus=0 if own else 1, scheduling_strategy="SPREAD")(Actor)
        self._waiting: list[_PendingTask] = []
        #: The calls that have not been answered, by Ray's reference. Without a task, it is an actor's start.
        self._calls: dict[Any, tuple[_ActorSlot, _PendingTask | None]] = {}
        self._slots = [_ActorSlot() for _ in range(num_workers)]
        self._finalizer = weakref.finalize(self, _release, os.getpid(), self._ray, self._slots)
        for slot in self._slots:
            self._fill(slot)

    def _fill(self, slot: _ActorSlot) -> None:
        slot.actor, slot.started = self._actor_class.remote(), False
        self._calls[slot.actor.start.remote(self._packed_chain, self._warn_after)] = slot, None

    def submit(self, task: Task) -> _PendingTask:
        # Pickled here, since Ray would make the arrays in a stream's records read-only.
        pending = _PendingTask(pickle.dumps(task, protocol=5), preferred_worker(self._readers[task.uid], task))
        self._waiting.append(pending)
        self._hand_out()
        return pending

    def _hand_out(self) -> None:
        if not self._slots or not self._ray.is_initialized():  # After ray.shutdown(), any call would start a Ray.
            raise WorkerError("The workers were stopped during this pass. Start a new pass.")
        started = [slot for slot in self._slots if slot.started]
        while started and self._waiting:
            pending = self._waiting.pop(0)
            if not pending.cancelled:
                busy = [slot for slot, _ in self._calls.values()]
                slot = (
                    min(started, key=busy.count)
                    if pending.preferred is None
                    else started[pending.preferred % len(started)]
                )
                self._calls[slot.actor.perform.remote(pending.task)] = slot, pending

    def ready(self, pending: _PendingTask) -> bool:
        if pending.answer is None:
            self._listen(0)
        return pending.answer is not None

    def cancel(self, pending: _PendingTask) -> None:
        pending.cancelled = True

    def result(self, pending: _PendingTask) -> Outcome:
        self._listen(0)
        wait_until(
            lambda: pending.answer is not None, lambda: self._listen(0.1), self._stall, self._warn_after, self._timeout
        )
        assert pending.answer is not None
        if isinstance(pending.answer, Failure):
            raise pending.answer.exception()
        return pending.answer.unpack()  # type: ignore[no-any-return]

    def _stall(self) -> str:
        if started := sum(slot.started for slot in self._slots):
            return f"{started} of {len(self._slots)} Ray actors are up. One that is stuck prints its sample and stack."
        return "No Ray actor is up yet. Each needs a free CPU in the cluster, and open readers keep theirs."

    def _listen(self, seconds: float) -> None:
        self._hand_out()
        if seconds:
            self._ray.wait(list(self._calls), timeout=seconds)
        for call in (
            self._ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)[0] if self._calls else ()
        ):
            if call not in self._calls:  # Its actor was found lost a moment ago.
                continue
            slot, pending = self._calls[call]
            try:
                answer = self._ray.get(call)
            except self._ray.exceptions.RayError as error:
                self._replace(slot, error)
                continue
            del self._calls[call]
            if pending is not None:
                pending.answer = answer
            elif answer is not None:
                raise answer.exception()
            else:
                slot.started, slot.losses = True, 0
        self._hand_out()

    def _replace(self, slot: _ActorSlot, error: Exception) -> None:
        self._ray.kill(slot.actor)
        unanswered = [self._calls.pop(call)[1] for call, (own, _) in list(self._calls.items()) if own is slot]
        suspect = unanswered[0] or slot
        suspect.losses += 1
        if suspect.losses >= _MOST_LOSSES:
            raise WorkerError(
                f"Ray actors were lost {suspect.losses} times in a row. Is feedline installed on every node, and is "
                f"there enough memory? The last one: {error}"
            )
        log.warning("A Ray actor was lost (%s). Its work is repeated.", type(error).__name__)
        self._waiting[:0] = filter(None, unanswered)
        self._fill(slot)

    def close(self) -> None:
        self._finalizer()
        self._calls.clear()


def _release(owner: int, ray: Any, slots: list[_ActorSlot]) -> None:
    while slots and os.getpid() == owner:
        actor = slots.pop().actor
        if actor is not None and ray.is_initialized():  # Otherwise the call would start a Ray.
            ray.kill(actor)
