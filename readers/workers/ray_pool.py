"""Workers on a Ray cluster: hands tasks to the actors that are up, and repeats what a lost one took with it."""

import os
import pickle
import weakref
from dataclasses import dataclass
from typing import Any

from ..base import ReaderBase
from ..engine.failures import Failure
from ..engine.job import Outcome, Task
from ..errors import WorkerError, log
from .backend import wait_until
from .ray_actor import Actor, Parcel, Shipment
from .ray_cluster import connect

#: The limit for actors that are lost on one task, and for those that are lost in one seat before they start.
_MOST_LOSSES = 6


@dataclass(eq=False)
class _Order:
    task: bytes
    lane: int | None
    answer: Parcel | Failure | None = None
    cancelled: bool = False
    losses: int = 0


@dataclass(eq=False)
class _Seat:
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
        shipment = Shipment(reader)
        self._ray, own = connect(address)
        self._shipment = self._ray.put(shipment)
        self._readers, self._warn_after, self._timeout = reader.by_uid(), warn_after, timeout
        # A local Ray rations nothing, so that a training reader cannot keep an evaluation reader from starting.
        self._actor_class = self._ray.remote(num_cpus=0 if own else 1, scheduling_strategy="SPREAD")(Actor)
        self._waiting: list[_Order] = []
        #: The calls that have not been answered, by Ray's reference. Without an order, it is an actor's start.
        self._calls: dict[Any, tuple[_Seat, _Order | None]] = {}
        self._seats = [_Seat() for _ in range(num_workers)]
        self._finalizer = weakref.finalize(self, _release, os.getpid(), self._ray, self._seats)
        for seat in self._seats:
            self._fill(seat)

    def _fill(self, seat: _Seat) -> None:
        seat.actor, seat.started = self._actor_class.remote(), False
        self._calls[seat.actor.start.remote(self._shipment, self._warn_after)] = seat, None

    def submit(self, task: Task) -> _Order:
        # Pickled here, since Ray would make the arrays in a stream's records read-only.
        order = _Order(pickle.dumps(task, protocol=5), self._readers[task.uid].lane(task.tickets))
        self._waiting.append(order)
        self._hand_out()
        return order

    def _hand_out(self) -> None:
        if not self._seats or not self._ray.is_initialized():  # After ray.shutdown(), any call would start a Ray.
            raise WorkerError("The workers were stopped during this pass. Start a new pass.")
        started = [seat for seat in self._seats if seat.started]
        while started and self._waiting:
            order = self._waiting.pop(0)
            if not order.cancelled:
                busy = [seat for seat, _ in self._calls.values()]
                seat = min(started, key=busy.count) if order.lane is None else started[order.lane % len(started)]
                self._calls[seat.actor.perform.remote(order.task)] = seat, order

    def ready(self, order: _Order) -> bool:
        if order.answer is None:
            self._listen(0)
        return order.answer is not None

    def cancel(self, order: _Order) -> None:
        order.cancelled = True

    def result(self, order: _Order) -> Outcome:
        self._listen(0)
        wait_until(
            lambda: order.answer is not None, lambda: self._listen(0.1), self._stall, self._warn_after, self._timeout
        )
        assert order.answer is not None
        if isinstance(order.answer, Failure):
            raise order.answer.exception()
        return order.answer.unpack()  # type: ignore[no-any-return]

    def _stall(self) -> str:
        if started := sum(seat.started for seat in self._seats):
            return f"{started} of {len(self._seats)} Ray actors are up. One that is stuck prints its sample and stack."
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
            seat, order = self._calls[call]
            try:
                answer = self._ray.get(call)
            except self._ray.exceptions.RayError as error:
                self._replace(seat, error)
                continue
            del self._calls[call]
            if order is not None:
                order.answer = answer
            elif answer is not None:
                raise answer.exception()
            else:
                seat.started, seat.losses = True, 0
        self._hand_out()

    def _replace(self, seat: _Seat, error: Exception) -> None:
        self._ray.kill(seat.actor)
        unanswered = [self._calls.pop(call)[1] for call, (place, _) in list(self._calls.items()) if place is seat]
        suspect = unanswered[0] or seat
        suspect.losses += 1
        if suspect.losses >= _MOST_LOSSES:
            raise WorkerError(
                f"Ray actors were lost {suspect.losses} times in a row. Is feedline installed on every node, and is "
                f"there enough memory? The last one: {error}"
            )
        log.warning("A Ray actor was lost (%s). Its work is repeated.", type(error).__name__)
        self._waiting[:0] = filter(None, unanswered)
        self._fill(seat)

    def close(self) -> None:
        self._finalizer()
        self._calls.clear()


def _release(owner: int, ray: Any, seats: list[_Seat]) -> None:
    while seats and os.getpid() == owner:
        actor = seats.pop().actor
        if actor is not None and ray.is_initialized():  # Otherwise the call would start a Ray.
            ray.kill(actor)
