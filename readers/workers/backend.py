"""What `Multiprocess` needs of the workers, be they local processes or a cluster's."""

import time
from collections.abc import Callable
from typing import Any, Protocol

from ..engine import Outcome, Step, Task
from ..errors import WorkerError, log


class UnsendableError(WorkerError):
    """The chain cannot be brought into the workers, and no task has begun."""


class Backend(Protocol):
    """Runs tasks, and runs them again if their worker is lost."""

    def submit(self, task: Task) -> Any:
        """Start a task without waiting. Returns a handle, which goes to `result` or `cancel` exactly once."""

    def ready(self, handle: Any) -> bool: ...

    def result(self, handle: Any) -> Outcome: ...

    def cancel(self, handle: Any) -> None: ...

    def close(self) -> None: ...


def preferred_worker(reader: Step, task: Task) -> int | None:
    return int(task.tickets.indices[0]) % reader.traits.lanes if reader.traits.lanes else None


def wait_until(
    done: Callable[[], bool],
    listen: Callable[[], None],
    stall: Callable[[], str],
    warn_after: float | None,
    timeout: float | None,
) -> None:
    """Call `listen`, which blocks for a moment, until `done`. `stall` says what the workers are doing."""
    waited, last = 0.0, time.monotonic()
    while not done():
        if timeout is not None and waited >= timeout:
            raise WorkerError(f"No batch came within the timeout of {timeout:g} s. {stall()}")
        if warn_after is not None and waited >= warn_after:
            log.warning("No batch has come for %.3g s. %s", waited, stall())
            warn_after *= 2
        listen()
        # A long gap means that the whole job was suspended, which is no stall.
        waited, last = waited + min(time.monotonic() - last, 1.0), time.monotonic()
