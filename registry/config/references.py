"""`${a.b}` in a config's text: the value of another key. `$${` is a literal `${`."""

import re
from typing import Any

from ...readers import ConfigError, Memory
from ...readers.errors import suggest
from .keys import SECTIONS, Config, list_position, step_name
from .yaml_file import Key, Limits

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")


def resolved(config: Config, limits: Limits) -> Config:
    """A copy without references. Outside the reader sections, one that leads nowhere is the trainer's and stays."""
    resolver = _Resolver(config, limits)
    values = {name: resolver.expand(item, (name,), (), name in SECTIONS.values()) for name, item in config.items()}
    return Config(values, config.places)


def _holds_samples(section: dict[Any, Any]) -> bool:
    """Samples given in place may be many, and their text is not config."""
    return section.get("reader_function") in ("memory", Memory) and not isinstance(section["data"], str)


class _Resolver:
    def __init__(self, config: Config, limits: Limits) -> None:
        self.config, self.limits = config, limits
        self.copied = 0

    def expand(self, value: Any, key: Key, trail: tuple[str, ...], strict: bool) -> Any:
        self.copied += bool(trail)
        if self.copied > self.limits.max_values:
            raise self.config.error(key, "references expand to too many values. If that is meant, raise max_values.")
        if type(value) is dict:
            return {
                name: item
                if name == "data" and _holds_samples(value)
                else self.expand(item, (*key, name), trail, strict)
                for name, item in value.items()
            }
        if type(value) is list:
            return [self.expand(item, (*key, at), trail, strict) for at, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        whole = _REFERENCE.fullmatch(value)
        if whole:
            return self._follow(whole, key, trail, strict)
        text = _REFERENCE.sub(lambda match: self._as_text(match, key, trail, strict), value)
        if len(text) > self.limits.max_bytes:
            raise self.config.error(key, "references expand to too long a text. If that is meant, raise max_bytes.")
        return text

    def _as_text(self, match: re.Match[str], key: Key, trail: tuple[str, ...], strict: bool) -> str:
        value = self._follow(match, key, trail, strict)
        if strict and (value is None or isinstance(value, (dict, list))):
            raise self.config.error(key, f"{match[0]} is {value!r:.40}, which cannot be part of a text. Set it.")
        return str(value)

    def _follow(self, match: re.Match[str], key: Key, trail: tuple[str, ...], strict: bool) -> Any:
        escaped, dotted = match.groups()
        if escaped:
            return match[0][1:]
        if dotted in trail or len(trail) > self.limits.max_depth:
            raise self.config.error(key, f"references go round in a circle: {' -> '.join((*trail, dotted))}.")
        try:
            target, target_key = self._find(dotted)
        except ConfigError as error:
            if not strict:
                return match[0]
            raise self.config.error(key, f"{match[0]} leads nowhere: {error}") from None
        return self.expand(target, target_key, (*trail, dotted), strict)

    def _find(self, dotted: str) -> tuple[Any, Key]:
        value: Any = self.config
        key: Key = ()
        for part in dotted.strip().split("."):
            if isinstance(value, list):
                at = list_position(value, part)
                value, key = value[at], (*key, at)
                if part.isdecimal() or not isinstance(value, dict) or step_name(value) != part:
                    continue
            if not isinstance(value, dict) or part not in value:
                raise ConfigError(f"there is no '{part}'. {suggest(part, value if isinstance(value, dict) else ())}")
            value, key = value[part], (*key, part)
        return value, key
