"""Checks that a reader keeps feedline's guarantees. Meant for a test of your own reader or step."""

import contextlib
import gc
import hashlib
import itertools
import json
import os
import pickle
import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..readers import ReaderHolder
from ..readers.engine import Epoch, Spec, describe
from ..readers.engine.chain import given_options, runs_users_code, walk
from ..readers.storage.locations import PathName
from .config.keys import Config
from .config.loading import as_config
from .main import reader_main


def check_reader(
    config: Mapping[str, Any] | PathName, mode: str = "train", workers: Sequence[int] = (1, 2), max_batches: int = 100
) -> None:
    """Raise AssertionError unless a reader keeps feedline's guarantees.

    It must fit its spec and length, give the same batches in every run and for any number of workers, resume exactly,
    and leave no connection for its workers to share.

    Args:
        config: A YAML file or a dict.
        mode: The section to check.
        workers: The numbers of workers to try, besides none.
        max_batches: The most that is read of each of two epochs.
    """
    loaded = as_config(config)

    def opened(count: int) -> ReaderHolder:
        settings = {**(loaded.get("Global") or {}), "num_workers": count}
        return reader_main(Config({**loaded, "Global": settings}, loaded.places), mode)

    with opened(0) as reader:
        spec, length = reader.spec, reader.reader.row_count(Epoch(reader.seed))
        first, states = [], [json.dumps(reader.state_dict())]
        for batch in itertools.islice(reader, max_batches):
            _check_spec(batch, spec)
            first.append(digest(batch))
            states.append(json.dumps(reader.state_dict()))
        second = _digests(reader, max_batches)
    _expect(length is None or min(length, max_batches) == len(first), f"len() is {length}, but {len(first)} came.")
    for count in (0, *workers):
        with opened(count) as reader:
            for number, expected in enumerate((first, second)):
                _compare(_digests(reader, max_batches), expected, f"Epoch {number} of a new run with {count} workers")
    _check_handles(opened)
    cuts = sorted({0, min(1, len(first)), len(first) // 2, len(first)} - {max_batches})
    for cut, count in zip(cuts, itertools.cycle((*workers[-1:], 0))):
        with opened(count) as reader:
            reader.load_state_dict(json.loads(states[cut]))
            rest = _digests(reader, max_batches - cut if first[cut:] else max_batches)
            _compare(rest, first[cut:] or second, f"The run resumed after {cut} batches with {count} workers")


def _check_handles(opened: Callable[[int], ReaderHolder]) -> None:
    """Forked workers share what is open once the reader is built. Files that are only read get a position each."""
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        return
    gc.collect()
    before = _shared_handles()
    with opened(1) as reader:
        new = _shared_handles() - before if runs_users_code(reader.reader) and _reads_locally(reader) else set()
    _expect(
        not new,
        f"Building the reader leaves {', '.join(sorted(new))} open, and all workers would share that. Open "
        "connections and files when they are first read, and not in __init__.",
    )


def _reads_locally(reader: ReaderHolder) -> bool:
    """feedline's own connections to remote files are opened anew in each process."""
    return all(
        step.traits.users_code or "://" not in str(given_options(step).get("path"))
        for step in walk(reader.reader)
        if not step.upstream
    )


def _shared_handles() -> set[str]:
    import fcntl

    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            flags, mode = fcntl.fcntl(descriptor, fcntl.F_GETFL), os.fstat(descriptor).st_mode
            name = os.readlink(f"/proc/self/fd/{descriptor}")
            if stat.S_ISSOCK(mode) or (
                stat.S_ISREG(mode) and flags & os.O_ACCMODE == os.O_RDWR and "memfd" not in name
            ):
                found.add(name)
    return found


def digest(value: Any) -> str:
    """A hash of a batch's values, dtypes and shapes."""
    if isinstance(value, Mapping):
        content = repr([(name, digest(item)) for name, item in value.items()]).encode()
    elif isinstance(value, (list, tuple)):
        content = repr([digest(item) for item in value]).encode()
    elif describe(value).numeric or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        items = digest(array.tolist()).encode() if array.dtype.kind in "OUS" else array.tobytes()
        content = f"{array.dtype.kind}{array.shape}".encode() + items
    else:
        content = repr(value).encode() if isinstance(value, (str, bytes)) else pickle.dumps(value)
    return hashlib.sha256(content).hexdigest()


def _digests(batches: Iterable[Any], most: int) -> list[str]:
    return [digest(batch) for batch in itertools.islice(batches, most)]


def _expect(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _compare(found: list[str], expected: list[str], what: str) -> None:
    for at, (one, other) in enumerate(itertools.zip_longest(found, expected)):
        _expect(
            one == other,
            f"{what} differs from the first run at its batch {at}. A sample may depend only on its index and on "
            "`rng`, `random` or `np.random`: not on the clock, a generator of its own or what was read before.",
        )


def _check_spec(batch: Any, spec: Spec) -> None:
    if not isinstance(batch, Mapping):
        return
    _expect(batch.keys() == spec.keys(), f"The spec has the fields {list(spec)}, but a batch has {list(batch)}.")
    for name, field in spec.items():
        found = describe(batch[name])
        if field.dtype.kind == "O" or found.shape[-1:] == (0,) or (isinstance(batch[name], list) and field.lod_level):
            continue
        fits = len(found.shape) == len(field.shape) and all(
            size in (None, actual) for size, actual in zip(field.shape, found.shape, strict=False)
        )
        _expect(fits and found.dtype == field.dtype, f"The spec says '{name}' is {field}, but a batch has {found}.")
