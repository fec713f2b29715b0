"""A hash of all that a value's behaviour depends on, the same in every process. It refuses what it cannot see into."""

import copyreg
import dis
import hashlib
import importlib.util
import io
import logging
import os
import re
import sys
import threading
import types
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...storage import archives

_DEEPEST = 100
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_SCALARS = (bool, int, float, complex, range, slice, type(None), type(...))
_PLAIN_DATA = (int, float, str, bytes, tuple, list, set, frozenset, dict, np.ndarray, np.generic, os.PathLike)
_WITHOUT_EFFECT = (logging.Logger, type(threading.Lock()), type(threading.RLock()))


class Unidentifiable(Exception):
    """Its message names the value."""


class Contents:
    def __init__(self, depth: int = 0) -> None:
        self._hash, self._depth = hashlib.sha256(), depth
        #: Each object's number by its id, with the object, so that no other gets that id.
        self._seen: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> bytes:
        self._add(value, self._depth)
        return self._hash.digest()

    def _write(self, text: str, content: Any = b"") -> None:
        self._hash.update(f"{len(text)} {len(content)} {text}".encode(errors="surrogatepass"))
        self._hash.update(content)

    def _add(self, value: Any, depth: int) -> None:
        if type(value) in _SCALARS or isinstance(value, (np.generic, np.dtype)):
            self._write(f"{type(value).__name__} {value!r}")
        elif type(value) is bytes:
            self._write("bytes", value)
        elif type(value) is str or isinstance(value, os.PathLike):
            self._write(f"{os.fspath(value)!r} {_on_disk(value)}")
        elif type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._write(f"{value.dtype}{value.shape}", np.ascontiguousarray(value).reshape(-1).view(np.uint8))
        elif depth > _DEEPEST:
            raise Unidentifiable(f"values nested more than {_DEEPEST} deep")
        elif type(value) in (set, frozenset):  # Their order differs between processes.
            self._write("set", b"".join(sorted(Contents(depth + 1).digest(item) for item in value)))
        elif id(value) in self._seen and type(value) is not tuple:
            self._write(f"again {self._seen[id(value)][0]}")
        else:
            if type(value) is not tuple:  # Whether equal tuples are one object is the compiler's choice.
                self._seen[id(value)] = len(self._seen), value
            members = _members(value)
            self._write(f"{type(value).__name__} {len(members)}")
            for member in members:
                self._add(member, depth + 1)


def _on_disk(name: Any) -> str:
    """Any text may name a file, such as an alphabet, or a folder."""
    if os.path.isfile(name):
        status = os.stat(name)
        return f"{os.path.realpath(name)} {status.st_size} {status.st_mtime_ns}"
    if zipped := archives.inside(os.fsdecode(name)):
        return str(zipped[0].stamp)
    return str(os.path.realpath(name)) if os.path.isdir(name) else ""


def _members(value: Any) -> list[Any]:
    if type(value) in (dict, types.MappingProxyType):
        return [part for item in value.items() for part in item]
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.FunctionType):
        used = [value.__defaults__, value.__kwdefaults__, vars(value), _surroundings(value)]
        return [value.__name__, _library(value.__globals__.get("__name__")), value.__code__, *used]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType)):  # vocabulary.get
        return [value.__name__, value.__self__]
    if isinstance(value, (staticmethod, classmethod)):
        return [value.__func__]
    if isinstance(value, (property, cached_property)):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, type):
        if library := _library(value.__module__):
            return [value.__module__, value.__qualname__, library]
        own = {n: item for n, item in vars(value).items() if callable(item) or not n.startswith(("__", "_abc_"))}
        own.pop("__annotate_func__", None)  # From Python 3.14 on, annotations are a function that holds the class.
        return [value.__name__, own, value.__bases__]
    if isinstance(value, types.ModuleType):
        return [value.__name__, _library(value.__name__)]
    if isinstance(value, _WITHOUT_EFFECT):
        return []
    if isinstance(value, io.IOBase) and hasattr(value, "name"):
        return [value.name] if value.closed or value.readable() else []
    if isinstance(value, ReaderBase):  # Its attributes hold numbers of this process.
        return [type(value), value.facts.arguments]
    if hasattr(type(value), "__dlpack__") and hasattr(value, "detach"):  # A tensor's pickle holds its address.
        return [str(value.dtype), list(value.shape), str(value.tolist()).encode()]
    return _as_pickle_sees_it(value)


def _as_pickle_sees_it(value: Any) -> list[Any]:
    """That takes in slots and the state of compiled classes, and fails where a part would stay hidden."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        raise Unidentifiable(f"a {type(value).__name__}, whose contents cannot be read") from None
    if isinstance(reduced, str):  # Known by its name, as a ufunc or a function under lru_cache is.
        return [reduced, _library(getattr(value, "__module__", None)), getattr(value, "__wrapped__", None)]
    return [type(value), *reduced[:3], *(items and list(items) for items in reduced[3:5])]


def _library(module: str | None) -> str:
    """The state of an installed module, which stands for its code. Nothing for the user's own, whose code is read."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    if package == "feedline" or (
        package in sys.stdlib_module_names and (not file or file.startswith(os.path.dirname(os.__file__)))
    ):
        return package
    if not ("site-packages" in file or "dist-packages" in file) or not os.path.isfile(file):
        return ""
    return f"{getattr(sys.modules.get(package), '__version__', '')} {os.path.getsize(file)} {os.path.getmtime(file)}"


def _surroundings(function: types.FunctionType) -> dict[str, Any]:
    """The variables that a function uses. Of a library's own, only plain data counts."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue
    module = function.__globals__.get("__name__")
    if _library(module) == (module or "?").partition(".")[0]:  # Python's or feedline's.
        return found
    codes = list(_codes(function.__code__))
    steps = (step for code in codes for step in dis.get_instructions(code))
    found.update(_variables(function.__globals__, [step.argval for step in steps if step.opname in _GLOBAL_LOADS]))
    names = [name for code in codes for name in code.co_names]
    found.update(_imported(codes, function.__globals__.get("__package__")) if not _library(module) else {})
    modules = [value for value in found.values() if isinstance(value, types.ModuleType)]
    for used in modules:  # settings.SIZE, or package.helpers.encode
        if used.__name__.partition(".")[0] != _library(used.__name__):
            for name, value in _variables(vars(used), names).items():
                found[f"{used.__name__}.{name}"] = value
                if isinstance(value, types.ModuleType) and value not in modules:
                    modules.append(value)
    if {"environ", "getenv"} & set(names):
        constants = {constant for code in codes for constant in code.co_consts if isinstance(constant, str)}
        found["os.environ"] = repr(sorted(item for item in os.environ.items() if item[0] in constants))
    return found


def _imported(codes: list[types.CodeType], package: str | None) -> dict[str, Any]:
    """The modules that a function imports in its body. A library is not loaded for this: its file stands for it."""
    found: dict[str, Any] = {}
    for code in codes:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            top = name.partition(".")[0]
            spec = None if top in (*sys.stdlib_module_names, "feedline", "__main__") else importlib.util.find_spec(top)
            if spec is not None and re.search("(site|dist)-packages", spec.origin or ""):
                found[f"import {name}"] = spec.origin
            elif spec is not None:
                found[f"import {name}"] = __import__(name, fromlist=wanted.argval or ())
    return found


def _variables(namespace: dict[str, Any], names: list[str]) -> dict[str, Any]:
    own = not _library(namespace.get("__name__"))
    return {n: namespace[n] for n in names if n in namespace and (own or isinstance(namespace[n], _PLAIN_DATA))}


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
