"""What `Multiprocess` needs of the workers, be they local processes or a cluster's."""

import io
import os
import pickle
import pkgutil
import random
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ..engine.job import Outcome, Task
from ..errors import WorkerError, log

_RLOCK = type(threading.RLock())
_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)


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


def reduce_for_workers(value: Any) -> Any:
    """A `reducer_override` for what dill would send wrongly."""
    if type(value) is _RLOCK:  # dill's copy is held for ever.
        return threading.RLock, ()
    if isinstance(value, _FILES) and getattr(value, "name", None) not in ("<stdout>", "<stderr>"):
        return _reopening(value)
    # After `from random import choice`, a copy of the generator would miss each sample's seed.
    if value is random._inst:  # type: ignore[attr-defined]
        return pkgutil.resolve_name, ("random:_inst",)
    if value is np.random.mtrand._rand:
        return pkgutil.resolve_name, ("numpy.random.mtrand:_rand",)
    return NotImplemented


def _reopening(file: Any) -> Any:
    """dill opens a file anew in its old mode, even a closed one, which empties a file that was written."""
    name, mode = getattr(file, "name", None), getattr(file, "mode", None)
    if file.closed or mode not in ("r", "rb", "a", "ab") or not isinstance(name, (str, os.PathLike)):
        raise TypeError(f"it uses the open file {name!r}")
    try:
        position = file.tell()
    except OSError:  # A pipe, or a text that a loop has begun.
        raise TypeError(f"it uses the open file {name!r}") from None
    return _reopened, (name, mode, getattr(file, "encoding", None), position)


def _reopened(name: str, mode: str, encoding: str | None, position: int) -> Any:
    file = open(name, mode, encoding=encoding)  # noqa: SIM115
    file.seek(position)
    return file


def dump_chain(chain: Any, **options: Any) -> bytes:
    """Pickle a chain for workers that are not forked. dill also carries lambdas, closures and a script's own code."""
    import dill

    pickler = dill.Pickler(file := io.BytesIO(), recurse=True, **options)
    pickler.reducer_override = reduce_for_workers
    try:
        pickler.dump(chain)
        return file.getvalue()
    except (TypeError, AttributeError, pickle.PicklingError) as error:
        raise WorkerError(
            f"The reader cannot be sent to the workers ({error}). Open files and connections when they are first "
            "read and not in __init__. Local workers can do without sending, with start_method: fork."
        ) from error
