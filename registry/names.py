"""The names that configs use, and what they stand for."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from .. import readers
from ..readers import ConfigError, ReaderBase
from ..readers.errors import log, require, suggest
from ..readers.host.imports import load_plugin_file

T = TypeVar("T", bound=Callable[..., Any])

ENTRY_POINT_GROUP = "feedline.readers"
_ONE_WORD = ("TFRecord", "MindRecord", "LMDB", "WebDataset")
_BASES = (
    "ReaderBase",
    "FileReader",
    "DecoratedReader",
    "PooledDecorator",
    "StreamDecorator",
    "Transform",
    "GeometricTransform",
    "PartnerTransform",
)


def _config_name(class_name: str) -> str:
    if class_name in _ONE_WORD:
        return class_name.lower()
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()


def is_reader_class(target: object) -> bool:
    return isinstance(target, type) and issubclass(target, ReaderBase)


BUILT_IN: dict[str, Any] = {
    _config_name(name): getattr(readers, name)
    for name in readers.__all__
    if is_reader_class(getattr(readers, name)) and name not in _BASES
}
_registered: dict[str, Any] = {}


def register(name: str, *, replace: bool = False) -> Callable[[T], T]:
    """Decorate a reader class, a step class or a function, to give it a name for configs.

    A name that is taken is an error unless `replace` is set. Running the same definition again, as notebooks
    do, is fine. Taking a built-in's name only draws a warning, so that a new built-in breaks no plug-in.
    """
    require(
        isinstance(name, str) and re.fullmatch(r"[\w-]+", name),
        f'register takes a name of letters, digits, _ and -, as in @register("my_reader"), not {name!r}.',
    )

    def add(target: T) -> T:
        require(callable(target), f"'{name}' must name a class or a function, not {target!r}.")
        old = _registered.get(name)
        require(
            replace or old is None or _defined_at(old) == _defined_at(target),
            f"The name '{name}' is taken by {_defined_at(old)}. Choose another, or pass replace=True.",
        )
        if name in BUILT_IN and not replace:
            log.warning("'%s' now means %s, and no longer the built-in step.", name, _defined_at(target))
        _registered[name] = target
        return target

    return add


def _defined_at(target: object) -> str:
    module = re.sub(r"^feedline_plugin_(.*)_\w{8}$", r"\1", str(getattr(target, "__module__", "")))
    return f"{module}.{getattr(target, '__qualname__', type(target).__name__)}"


@cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def known_names() -> list[str]:
    return sorted({*BUILT_IN, *_registered, *_entry_points()})


def resolve(name: object, kind: str, others: Iterable[str] | None = None) -> Any:
    """What a registered name, or `module,Name`, stands for. A class or function stands for itself.

    `others` are the names to suggest in place of the built-in steps.
    """
    if callable(name):
        return name
    if not isinstance(name, str):
        raise ConfigError(f"expected the name of a {kind}, not {name!r}.")
    if "," in name:
        module_name, _, attribute = (part.strip() for part in name.partition(","))
        owner = import_plugin(module_name)
        for part in attribute.split("."):  # As in AutoModel.from_pretrained.
            if not callable(getattr(owner, part, None)):
                lazy = [known for known in dir(owner) if known not in vars(owner) or callable(vars(owner)[known])]
                public = [known for known in lazy if not known.startswith("_")]
                raise ConfigError(f"{module_name} has no class or function '{part}'. {suggest(part, public)}")
            owner, module_name = getattr(owner, part), part
        return owner
    if name in _registered or name in BUILT_IN:
        return _registered.get(name) or BUILT_IN[name]
    if name in _entry_points():
        try:
            return _entry_points()[name].load()
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"the installed plug-in '{name}' cannot be loaded ({error}). Reinstall it.") from error
    known = known_names() if others is None else [*others, *_registered]
    raise ConfigError(
        f"there is no {kind} named '{name}'. {suggest(name, known)} "
        'For your own, write "module,Name" in quotes, or list its file in Global.plugins.'
    )


def import_plugin(name: str) -> Any:
    """A module by its dotted name, which may lie in the working directory, or by the path of a .py file."""
    if name.endswith(".py"):
        require(os.path.isfile(name), f"no such file: {name}. Relative paths start at {os.getcwd()}.")
        return load_plugin_file(Path(name))
    require(all(part.isidentifier() for part in name.split(".")), f"{name!r} is no module name and no .py file.")
    top = name.partition(".")[0]
    if (os.path.isdir(top) or os.path.isfile(f"{top}.py")) and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # An installed command lacks it. It goes last, so it shadows nothing.
        importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports fails.
        raise ConfigError(
            f"there is no module '{name}'. It must be installed, on PYTHONPATH or in the working directory."
        ) from None


def import_plugins_of(config: Any) -> None:
    settings = config.get("Global")
    plugins = (settings.get("plugins") if isinstance(settings, dict) else None) or []
    with config.at(("Global", "plugins")):
        import_plugins(plugins if isinstance(plugins, list) else [plugins])


def import_plugins(names: Iterable[str]) -> None:
    for name in names:
        require(isinstance(name, str), f"expected a module name or a .py file, not {name!r}.")
        import_plugin(name)
