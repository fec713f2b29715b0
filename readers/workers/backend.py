"""What `Multiprocess` needs of the workers, be they local processes or a cluster's."""

import pickle
import time
from collections.abc import Callable
from typing import Any, Protocol

from ..engine.job import Outcome, Task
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


def dump_chain(chain: Any, **options: Any) -> bytes:
    """Pickle a chain for workers that are not forked. dill also carries lambdas, closures and a script's own code."""
    import dill

    try:
        return bytes(dill.dumps(chain, recurse=True, **options))
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise WorkerError(
            f"The reader cannot be sent to the workers ({error}). Open files and connections when they are first "
            "read and not in __init__. Local workers can do without sending, with start_method: fork."
        ) from error
