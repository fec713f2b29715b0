"""Sends a chain to workers that do not run the main script, together with what it uses of that script."""

import dis
import importlib
import io
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import dill

from ..engine.sending import reduce_for_workers


def dumps(chain: Any, protocol: int, buffer_callback: Any) -> bytes:
    """A pickle that first puts the script's names into the loader's `__main__`, and then gives the chain.

    So the script's functions share their globals there too, and its classes can go back and forth by name.
    """
    survey, script = _Survey(io.BytesIO(), protocol, buffer_callback=lambda buffer: None), vars(sys.modules["__main__"])
    survey.dump(chain)
    survey.names.add("__package__")  # For relative imports.
    used: dict[str, Any] = {}
    while more := {name: script[name] for name in survey.names if name in script and name not in used}:
        used |= more
        survey.dump(more)
    # After `import a.b`, the script's name `a` does not bring `b` along.
    packages = {value.__name__ for value in used.values() if isinstance(value, ModuleType)}
    parts = {name: name.split(".") for name in list(sys.modules)}
    modules = [name for name, (first, *rest) in parts.items() if first in packages and survey.attributes >= set(rest)]
    # Modules and definitions come first, since loading an instance may run them.
    definitions = {name: value for name, value in used.items() if isinstance(value, (ModuleType, FunctionType, type))}
    steps = _Call(_define, definitions, modules), _Call(_define, used, []), chain
    file = io.BytesIO()
    _Pickler(file, protocol, buffer_callback=buffer_callback).dump(_Call(_last, *steps))
    return file.getvalue()


class _Pickler(dill.Pickler):  # type: ignore[misc]
    """A subclass of dill's refers to the script's globals in a way that plain `pickle` can load."""

    def __init__(self, file: io.BytesIO, protocol: int, buffer_callback: Any) -> None:
        super().__init__(file, protocol, recurse=False, byref=False, buffer_callback=buffer_callback)

    def reducer_override(self, value: Any) -> Any:
        return reduce_for_workers(value)


class _Survey(_Pickler):
    """Collects the names that the script's functions and classes bear and use."""

    def __init__(self, file: io.BytesIO, protocol: int, buffer_callback: Any) -> None:
        super().__init__(file, protocol, buffer_callback)
        self.names: set[str] = set()
        self.attributes: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            self.names.add(value.__qualname__.partition(".")[0])
        elif isinstance(value, FunctionType) and value.__globals__ is vars(sys.modules["__main__"]):
            for code in _nested(value.__code__):
                names = {step.argval for step in dis.get_instructions(code) if step.opname in _LOADS}
                if way := _look_up_by_text(names - value.__globals__.keys(), code):
                    raise TypeError(f"{value.__qualname__} may look up any name of the script, by {way}")
                self.attributes.update(code.co_names)
                self.names |= names
        return super().reducer_override(value)


_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


def _look_up_by_text(builtins: set[str], code: CodeType) -> str | None:
    """How the code reaches globals that its instructions do not name, if it does."""
    if "__main__" in code.co_names or {"modules", "__name__"} <= set(code.co_names):
        return "its module"
    return min(builtins & {"eval", "exec", "globals"}, default=None)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


class _Call:
    """Loads as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._call


def _define(names: dict[str, Any], modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)
    vars(sys.modules["__main__"]).update(names)


def _last(*values: Any) -> Any:
    return values[-1]
