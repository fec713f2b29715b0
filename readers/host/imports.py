"""Imports that happen late: heavy or optional libraries, and users' plug-in files."""

import hashlib
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import ReaderError

#: The plug-in files loaded so far, for workers that are not forked: module name -> (path, source).
plugin_sources: dict[str, tuple[str, bytes]] = {}


class MissingLibraryError(ReaderError, ImportError):
    """A library that a step needs cannot be imported."""


def optional(module: str, purpose: str, package: str | None = None) -> Any:
    """Import a module, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingLibraryError(
            f"{purpose} needs {module}, which cannot be imported ({error}). Run: pip install {package or module}"
        ) from None


def installed_version() -> str:
    """feedline's own version, or nothing if it runs from a folder without being installed."""
    from importlib import metadata

    try:
        return metadata.version("feedline")
    except metadata.PackageNotFoundError:
        return ""


def load_plugin_file(path: Path) -> ModuleType:
    """Run a .py file once, as a module whose name cannot shadow another."""
    source = path.read_bytes()
    name = f"feedline_plugin_{path.stem}_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:8]}".replace(
        ".", "_"
    )
    load_plugin_sources({name: (str(path.resolve()), source)})
    return sys.modules[name]


def load_plugin_sources(sources: dict[str, tuple[str, bytes]]) -> None:
    for name, (path, source) in sources.items():
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = path
            try:
                exec(compile(source, path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
            plugin_sources[name] = path, source
