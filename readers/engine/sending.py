"""Pickles a chain for a process that is not forked."""

import io
import os
import pickle
import pkgutil
import random
import threading
from typing import Any

import numpy as np

from ..errors import WorkerError

_RLOCK = type(threading.RLock())
_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)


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
