"""What `Multiprocess` needs of the workers, be they local processes or a cluster's."""

import pickle
from typing import Any, Protocol

from ..errors import WorkerError
from ..job import Outcome, Task


class Backend(Protocol):
    """Runs tasks, and runs them again if their worker is lost."""

    def submit(self, task: Task) -> Any:
        """Start a task without waiting. Returns a handle, which goes to `result` or `cancel` exactly once."""

    def ready(self, handle: Any) -> bool: ...

    def result(self, handle: Any) -> Outcome: ...

    def cancel(self, handle: Any) -> None: ...

    def close(self) -> None: ...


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
