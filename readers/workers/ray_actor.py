"""What runs on a Ray cluster, and how the chain and the user's code get there."""

import contextlib
import os
import pickle
import platform
import site
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..base import ReaderBase
from ..engine import Array, Failure
from ..engine.sending import dump_chain
from ..errors import ReaderError, WorkerError
from ..host.imports import load_plugin_sources, plugin_sources
from .pool import Pool


class PackedOutcome(NamedTuple):
    """An outcome's pickle and its arrays, which Ray stores without pickling them again."""

    body: bytes
    buffers: list[Array]

    def unpack(self) -> Any:
        """Ray's memory is read-only, and batches that a caller keeps must not fill it. So these are copies."""
        return pickle.loads(self.body, buffers=[buffer.copy().data for buffer in self.buffers])


class PackedChain:
    """The chain, and the source of the modules that the caller has imported from outside its installed packages.

    On an actor it is the last of the import system's finders, so it supplies only what that node lacks.
    """

    def __init__(self, reader: ReaderBase) -> None:
        self.chain, self.plugins = dump_chain(reader), dict(plugin_sources)
        self.folder, self.path = os.getcwd(), list(sys.path)
        self.modules: dict[str, tuple[str, bytes]] = {}
        installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            own = isinstance(file, str) and file.endswith(".py") and not file.startswith(installed)
            if own and not name.startswith(("feedline.", "__")):
                with contextlib.suppress(OSError):
                    self.modules[name] = str(file), Path(str(file)).read_bytes()

    def unpack(self) -> Any:
        with contextlib.suppress(OSError):  # Absolute paths and URLs do without it.
            os.chdir(self.folder)
        sys.path.extend(self.path)
        sys.meta_path.append(self)
        load_plugin_sources(self.plugins)
        return pickle.loads(self.chain)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package = any(other.startswith(f"{name}.") for other in self.modules)
        if not package and name not in self.modules:
            return None
        package = package or self.modules[name][0].endswith("__init__.py")
        return ModuleSpec(name, self, is_package=package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self.modules:  # A folder without __init__.py has no source.
            module.__file__, source = self.modules[module.__name__]
            exec(compile(source, module.__file__, "exec"), vars(module))


class Actor:
    """Passes tasks to one local worker. So a sample that crashes or stalls is dealt with as on a single host."""

    def start(self, packed_chain: PackedChain, warn_after: float | None) -> Failure | None:
        try:
            self._pool = Pool(
                packed_chain.unpack(), 1, "fork" if sys.platform == "linux" else "spawn", warn_after, None
            )
        except Exception as error:
            return _failure(error, "load the reader")
        return None

    def perform(self, task: bytes) -> PackedOutcome | Failure:
        buffers: list[pickle.PickleBuffer] = []
        try:
            outcome = self._pool.result(self._pool.submit(pickle.loads(task)))
            body = pickle.dumps(outcome, protocol=5, buffer_callback=buffers.append)
        except Exception as error:
            return _failure(error, "do a task")
        return PackedOutcome(body, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def _failure(error: Exception, doing: str) -> Failure:
    if not isinstance(error, ReaderError):
        cause, error = error, WorkerError(
            f"A Ray actor on {platform.node()} cannot {doing} ({type(error).__name__}: {error}). Install the "
            "same packages on every node, and define the classes of values in samples in a module, not the script."
        )  # fmt: skip
        error.__cause__ = cause
    return Failure(-1, error, "a Ray actor", "")
