"""Loading a config: its file, its reader file, overrides and references."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ...readers import ConfigError, DataError
from ...readers.storage.locations import PathName
from ...readers.storage.textfile import as_utf8
from .keys import Config, list_position
from .limits import Budget, Limits
from .references import resolved
from .yaml_file import Key, parse


def load_config(
    path: PathName,
    overrides: Iterable[str] | None = (),
    *,
    max_bytes: int = Limits.max_bytes,
    max_depth: int = Limits.max_depth,
    max_values: int = Limits.max_values,
) -> dict[str, Any]:
    """Read a YAML file, lay the file in `Global.reader_yml` over it, then `a.b=c` overrides, and resolve `${a.b}`."""
    limits = Limits(max_bytes, max_depth, max_values)
    changes = [
        _parse_override(text, limits) for text in ([overrides] if isinstance(overrides, str) else overrides or ())
    ]
    config = _read(os.fspath(path), limits)
    if reader_file := _reader_file(config, changes, limits):
        with config.at(("Global", "reader_yml")):
            layer = _read(reader_file, limits)
        for name, section in layer.items():
            _merge(config, name, section)
        config.places.update({key: place for key, place in layer.places.items() if key})
    for change in changes:
        _override(config, *change)
    return resolved(config, limits)


def as_config(config: Mapping[str, Any] | PathName) -> Config:
    """A loaded config as it is; a path loaded; any other dict with its references resolved."""
    if isinstance(config, (str, os.PathLike)):
        config = load_config(config)
    if not isinstance(config, Mapping):
        raise ConfigError(f"A config is a dict or the path of a YAML file, not {type(config).__name__}.")
    return config if isinstance(config, Config) else resolved(Config(config), Limits())


def _read(name: str, limits: Limits) -> Config:
    try:
        with open(os.path.expanduser(name), "rb") as file:
            data = file.read(limits.max_bytes + 1)
    except OSError as error:
        hint = "" if os.path.isabs(name) else f" Relative paths start at {os.getcwd()}."
        raise ConfigError(f"{name}: cannot read the config ({error.strerror}).{hint}") from None
    if len(data) > limits.max_bytes:
        raise ConfigError(f"{name}: more than {limits.max_bytes} bytes. If this is a config, raise max_bytes.")
    try:
        text = as_utf8(data, name, advice="Remove them,").decode()
    except DataError as error:
        raise ConfigError(str(error)) from None
    values, places = parse(text, name, Budget(limits))
    if not isinstance(values, dict):
        found = "empty" if values is None else f"a {type(values).__name__}"
        raise ConfigError(f"{name}: a config maps sections such as TrainReader to their keys, but this is {found}.")
    return Config(values, {**places, (): name})


def _reader_file(config: Config, changes: list[tuple[str, Any]], limits: Limits) -> str | None:
    settings = config.get("Global")
    early = Config({**config, "Global": dict(settings) if isinstance(settings, dict) else {}}, dict(config.places))
    for dotted, value in changes:
        if dotted.split(".")[0] == "Global" and dotted.count(".") <= 1:
            _override(early, dotted, value)
    settings = resolved(Config({"Global": early["Global"]}, early.places), limits)["Global"]
    name = settings.get("reader_yml") if isinstance(settings, dict) else None
    if not isinstance(name, (str, type(None))):
        raise early.error(("Global", "reader_yml"), f"expected the path of a YAML file, not {name!r}.")
    return name


def _merge(config: Config, name: str, section: Any) -> None:
    """One level deep: a section is updated key by key, and what is below a key is replaced whole."""
    both = isinstance(config.get(name), dict) and isinstance(section, dict)
    config[name] = {**config[name], **section} if both else section


def _parse_override(text: str, limits: Limits) -> tuple[str, Any]:
    dotted, equals, value = text.partition("=")
    if not equals or not all(dotted.strip().split(".")):
        raise ConfigError(f"-o {text}: an override looks like Section.key=value.")
    return dotted.strip(), parse(value, f"-o {text}", Budget(limits))[0]


def _override(config: Config, dotted: str, value: Any) -> None:
    parts = dotted.split(".")
    if len(parts) == 1:
        _merge(config, dotted, value)
        changed = [(dotted, name) for name in value] if isinstance(value, dict) else [(dotted,)]
    else:
        try:
            changed = [_set(config, parts, value)]
        except ConfigError as error:
            raise ConfigError(f"-o {dotted}: {error}") from None
    for key in changed:
        config.places = {old: place for old, place in config.places.items() if old[: len(key)] != key}
        config.places[key] = f"-o {dotted}"


def _set(container: Any, parts: list[str], value: Any, key: Key = ()) -> Key:
    part: Any = parts[0]
    rest = parts[1:]
    if isinstance(container, list):
        at = list_position(container, part)
        if not part.isdecimal():
            rest = parts
        if rest and isinstance(container[at], str):
            container[at] = {container[at]: None}  # A step without options gets some.
        part = at
    elif not isinstance(container, dict):
        raise ConfigError(f"'{key[-1]}' is {container!r:.40}, which has no keys. Set '{key[-1]}' as a whole.")
    elif rest and container.get(part) is None:
        container[part] = {}
    if rest:
        return _set(container[part], rest, value, (*key, part))
    container[part] = value
    return (*key, part)
