"""`${a.b}` in a config's text: the value of another key. `$${` is a literal `${`."""

import re
from typing import Any

from ...readers import ConfigError, Memory
from ...readers.errors import suggest
from .keys import SECTIONS, Config, list_position, step_name
from .limits import Budget, Limits
from .yaml_file import Key

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")


def resolved(config: Config, limits: Limits) -> Config:
    """A copy without references. Outside the reader sections, one that leads nowhere is the trainer's and stays."""
    resolver, values = _Resolver(config, limits), {}
    for name, item in config.items():
        resolver.strict = name in SECTIONS.values()
        try:
            values[name] = resolver.expand(item, (name,), ())
        except RecursionError:
            raise config.error((name,), "nested too deeply, with its references filled in. Flatten it.") from None
    return Config(values, config.places)


def _holds_samples(section: dict[Any, Any]) -> bool:
    """Samples given in place may be many, and their text is not config."""
    return section.get("reader_function") in ("memory", Memory) and not isinstance(section["data"], str)


class _Resolver:
    """A `trail` lists the references that led to a value."""

    def __init__(self, config: Config, limits: Limits) -> None:
        self.config, self.limits, self.budget = config, limits, Budget(limits)
        self.strict = False
        #: The ids of the dicts and lists met so far. In a config that Python made, aliases are shared objects.
        self.met: set[int] = set()

    def expand(self, value: Any, key: Key, trail: tuple[str, ...]) -> Any:
        if trail:
            self._spend(key, value)
        if type(value) in (dict, list):
            if not trail and id(value) in self.met:
                self._spend(key, value)
            self.met.add(id(value))
        if type(value) is dict:
            if trail:
                self._spend(key, "".join(name for name in value if isinstance(name, str)), 0)
            return {
                name: item if name == "data" and _holds_samples(value) else self.expand(item, (*key, name), trail)
                for name, item in value.items()
            }
        if type(value) is list:
            return [self.expand(item, (*key, at), trail) for at, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        whole = _REFERENCE.fullmatch(value)
        if whole:
            return self._follow(whole, key, trail)
        text = _REFERENCE.sub(lambda match: self._as_text(match, key, trail), value)
        if len(text) > self.limits.max_bytes:
            raise self.config.error(key, "references expand to too long a text. If that is meant, raise max_bytes.")
        return text

    def _spend(self, key: Key, value: Any, count: int = 1) -> None:
        try:
            self.budget.spend(value, count)
        except ConfigError as error:
            raise self.config.error(key, str(error)) from None

    def _as_text(self, match: re.Match[str], key: Key, trail: tuple[str, ...]) -> str:
        value = self._follow(match, key, trail)
        if self.strict and (value is None or isinstance(value, (dict, list))):
            raise self.config.error(key, f"{match[0]} is {value!r:.40}, which cannot be part of a text. Set it.")
        self._spend(key, text := str(value), 0)
        return text

    def _follow(self, match: re.Match[str], key: Key, trail: tuple[str, ...]) -> Any:
        escaped, dotted = match.groups()
        self._spend(key, None)
        if escaped:
            return match[0][1:]
        if dotted in trail or len(trail) > self.limits.max_depth:
            raise self.config.error(key, f"references go round in a circle: {' -> '.join((*trail, dotted))}.")
        try:
            target, target_key = self._find(dotted)
        except ConfigError as error:
            if not self.strict:
                return match[0]
            raise self.config.error(key, f"{match[0]} leads nowhere: {error}") from None
        return self.expand(target, target_key, (*trail, dotted))

    def _find(self, dotted: str) -> tuple[Any, Key]:
        value: Any = self.config
        key: Key = ()
        for part in dotted.strip().split("."):
            if isinstance(value, list):
                if not part.isdecimal():  # Finding a step by its name goes through the whole list.
                    self.budget.values += len(value)
                at = list_position(value, part)
                value, key = value[at], (*key, at)
                if part.isdecimal() or not isinstance(value, dict) or step_name(value) != part:
                    continue
            if not isinstance(value, dict) or part not in value:
                # A suggestion is slow among many keys, so it is made only where it is shown.
                known = value if self.strict and isinstance(value, dict) else ()
                raise ConfigError(f"there is no '{part}'. {suggest(part, known)}")
            value, key = value[part], (*key, part)
        return value, key
