"""Loading a config: its file, its reader file, overrides and references."""

import functools
import inspect
import operator
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...readers import ConfigError
from ...readers.storage.locations import PathName
from ..names import BUILT_IN
from .futile import why_futile
from .inheritance import BASE, read_with_bases
from .keys import Config, list_position, step_name
from .limits import Budget, Limits
from .omega import from_omegaconf, is_omegaconf
from .references import resolved, resolved_key
from .yaml_file import Key, parse


def load_config(
    path: PathName,
    overrides: Iterable[str] | None = (),
    *,
    max_bytes: int = Limits.max_bytes,
    max_depth: int = Limits.max_depth,
    max_values: int = Limits.max_values,
) -> dict[str, Any]:
    """Read a YAML file over its `_base_`, lay `Global.reader_yml` and `a.b=c` overrides over it, and resolve `${}`."""
    limits = Limits(max_bytes, max_depth, max_values)
    texts = [overrides] if isinstance(overrides, str) else list(overrides or ())
    changes = [_parse_override(text.removeprefix("+"), limits) for text in texts]
    added = {dotted for text, (dotted, _) in zip(texts, changes, strict=True) if text.startswith("+")}
    config = read_with_bases(os.fspath(path), limits)
    if reader_file := _reader_file(config, changes, limits):
        with config.at(("Global", "reader_yml")):
            layer = read_with_bases(reader_file, limits)
        for name, section in layer.items():
            _merge(config, name, section)
        config.places.update({key: place for key, place in layer.places.items() if key})
    before = {name: list(section) if isinstance(section, dict) else [] for name, section in config.items()}
    changed = [(key, dotted) for dotted, value in changes for key in _override(config, dotted, value)]
    referenced: set[Key] = set()
    config = resolved(config, limits, referenced)
    for key, dotted in changed:
        still_set = config.places.get(key) == f"-o {dotted}"
        if still_set and (reason := why_futile(config, key, before, referenced, dotted in added)):
            raise ConfigError(f"-o {config.dotted(key)} would have no effect: {reason}")
    return config


def as_config(config: Mapping[str, Any] | PathName) -> Config:
    """A loaded config as it is; a path loaded; any other mapping with its references resolved."""
    if isinstance(config, (str, os.PathLike)):
        config = load_config(config)
    if not isinstance(config, Mapping):
        raise ConfigError(f"A config is a dict or the path of a YAML file, not {type(config).__name__}.")
    if isinstance(config, Config):
        return config
    if BASE in config:
        raise ConfigError(f"{BASE} has no effect in a config that was loaded elsewhere. Pass the file's path instead.")
    return _of_omegaconf(config) if is_omegaconf(config) else resolved(Config(config), Limits())


def _of_omegaconf(node: Any) -> Config:
    config = Config()
    config.update(from_omegaconf(node, (), config.unresolved))
    for key in list(config.unresolved):  # It may be a reference that only we can follow, as to a step by its name.
        owner: Any = functools.reduce(operator.getitem, key[:-1], config)
        with suppress(ConfigError):
            if "???" not in str(value := resolved_key(config, key, Limits(), strict=True)):  # Its mark for missing.
                owner[key[-1]] = value
                del config.unresolved[key]
    return config


def _reader_file(config: Config, changes: list[tuple[str, Any]], limits: Limits) -> str | None:
    settings = config.get("Global")
    early = Config({**config, "Global": dict(settings) if isinstance(settings, dict) else {}}, dict(config.places))
    for dotted, value in changes:
        if dotted.split(".")[0] == "Global" and dotted.count(".") <= 1:
            _override(early, dotted, value)
    if not isinstance(early["Global"], dict) or "reader_yml" not in early["Global"]:
        return None
    name = resolved_key(Config({"Global": early["Global"]}, early.places), ("Global", "reader_yml"), limits, False)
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


def _override(config: Config, dotted: str, value: Any) -> list[Key]:
    """Returns the keys that it set."""
    changed: list[Key]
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
    return changed


def _spelt_out(step: Any) -> Any:
    """A built-in step that was given the value of its first option, with that option's name."""
    name = step_name(step)
    if name not in BUILT_IN or step[name] is None or isinstance(step[name], dict):
        return step
    options = list(inspect.signature(BUILT_IN[name].__init__).parameters)[2:]
    return {name: {options[0]: step[name]}} if options else step


def _set(container: Any, parts: list[str], value: Any, key: Key = ()) -> Key:
    part: Any = parts[0]
    rest = parts[1:]
    if isinstance(container, list):
        at = list_position(container, part)
        if not part.isdecimal():
            rest = parts
        if rest and isinstance(container[at], str):
            container[at] = {container[at]: None}  # A step without options gets some.
        if len(rest) > 1 and key[-1:] == ("decorators",):
            container[at] = _spelt_out(container[at])
        part = at
    elif not isinstance(container, dict):
        raise ConfigError(f"'{key[-1]}' is {container!r:.40}, which has no keys. Set '{key[-1]}' as a whole.")
    elif rest and container.get(part) is None:
        container[part] = {}
    if rest:
        return _set(container[part], rest, value, (*key, part))
    container[part] = value
    return (*key, part)
