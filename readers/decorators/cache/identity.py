"""A name for what a chain makes of each sample, which changes when its steps, their options or their code do.

When in doubt it changes too often: that costs an epoch, where a stale cache would cost a wrong model.
"""

import functools
import hashlib
import importlib.metadata
import inspect
import io
import logging
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine.randomness import Epoch
from ...file_reader import FileReader
from ...transform import Transform

_DEEPEST = 24
_PLAIN_DATA = (int, float, str, bytes, tuple, list, set, dict, np.ndarray, np.generic)


def identity(reader: ReaderBase) -> str:
    """Steps that only order samples are left out, so that all ranks and seeds share one cache."""
    digest = hashlib.sha256(_version().encode())
    for step in reader.walk():
        described: Any = len(step.upstream) > 1 and [sum(map(_makes_values, s.walk())) for s in step.upstream]
        if _makes_values(step):
            args, kwargs = step._step_arguments
            given = list(inspect.signature(type(step).__init__).bind_partial(step, *args, **kwargs).arguments.items())
            options = {name: value for name, value in given[1:] if name not in ("source", *step.neutral_options)}
            described = [type(step), options, step.fingerprint()]
        if isinstance(step, FileReader):
            described += [step.indexed and step.ticket_count(Epoch()), step.field_names, str(step._declared)]
        for part in _parts(described, {}, 0) if described else ():
            digest.update(part if isinstance(part, bytes) else part.encode(errors="surrogatepass"))
            digest.update(b"\0")
    return digest.hexdigest()[:32]


def _makes_values(step: ReaderBase) -> bool:
    return isinstance(step, (FileReader, Transform))


def _version() -> str:
    try:
        return importlib.metadata.version("feedline")
    except importlib.metadata.PackageNotFoundError:
        return ""


def _parts(value: Any, seen: dict[int, Any], depth: int) -> Iterator[str | bytes]:
    if value is None or isinstance(value, (bytes, int, float, complex, np.generic, np.dtype, range, slice)):
        yield repr(value)
    elif isinstance(value, (str, os.PathLike)):
        yield repr(os.fspath(value))
        if os.path.isfile(value):  # An alphabet, say.
            status = os.stat(value)
            yield f"{status.st_size} {status.st_mtime_ns}"
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield from (f"{value.dtype}{value.shape}", value.tobytes())
    elif isinstance(value, (set, frozenset)):
        yield from sorted(map(repr, value))
    elif depth < _DEEPEST and (id(value) not in seen or isinstance(value, tuple)):
        seen[id(value)] = value  # Kept alive, so that no other object gets its id.
        members = _members(value)
        yield f"{type(value).__name__} {len(members)}"
        for member in members:
            yield from _parts(member, seen, depth + 1)


def _members(value: Any) -> list[Any]:
    """What an object's behaviour depends on."""
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, (list, tuple, np.ndarray)):
        return list(value.flat if isinstance(value, np.ndarray) else value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.FunctionType):
        return [value.__name__, value.__code__, value.__defaults__, value.__kwdefaults__, _surroundings(value)]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, (staticmethod, classmethod, property)):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, type):
        if value.__module__.partition(".")[0] in ("feedline", "builtins"):
            return [value.__name__]
        own = {name: item for name, item in vars(value).items() if callable(item) or not name.startswith("__")}
        return [value.__name__, own, value.__bases__]
    if isinstance(value, (types.ModuleType, logging.Logger, io.IOBase)):
        return [getattr(value, "__name__", None)]
    if isinstance(value, ReaderBase):
        return [type(value), value._step_arguments]
    if hasattr(value, "__array__") and not callable(value):  # A tensor's values are in none of its attributes.
        return [value.tolist() if hasattr(value, "tolist") else np.asarray(value)]
    if hasattr(value, "__dict__"):
        return [type(value), vars(value)]
    return [None if " at 0x" in repr(value) else repr(value)]


def _surroundings(function: types.FunctionType) -> dict[str, Any]:
    """The variables that a function uses. Functions and classes of other modules count by their names only."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    names = list(_global_names(function.__code__))
    for name in names:
        if name in function.__globals__:
            value = function.__globals__[name]
            foreign = isinstance(value, (type, types.FunctionType)) and value.__module__ != function.__module__
            found[name] = value.__name__ if foreign else value
    for name, value in list(found.items()):
        if isinstance(value, types.ModuleType) and value.__name__ not in sys.stdlib_module_names:  # settings.SIZE
            members = vars(value)
            found.update({f"{name}.{n}": members[n] for n in names if isinstance(members.get(n), _PLAIN_DATA)})
    return found


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
