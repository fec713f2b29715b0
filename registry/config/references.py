"""`${a.b}` in a config's text: the value of another key. `${env:NAME}`: that of a variable. `$${` is `${`."""

import functools
import operator
import os
import re
from typing import Any

from ...readers import ConfigError, Memory
from ...readers.errors import suggest
from .keys import SECTIONS, Config, list_position, step_name
from .limits import Budget, Limits
from .omega import from_omegaconf, is_omegaconf
from .yaml_file import Key, parse

#: A variable's default may hold references.
_REFERENCE = re.compile(r"\$(\$?)\{(env:(?:[^{}]|\{[^{}]*\})*|[^{}]*)\}")
#: A larger number may be a password.
_LEAST_SECRET = 100_000
_QUOTED = re.compile(r"""^(['"])(.*)\1$""")


def resolved(config: Config, limits: Limits, referenced: set[Key] | None = None) -> Config:
    """A copy without references. Outside the reader sections, one that leads nowhere is the trainer's and stays.

    `referenced` gets the keys that they led to.
    """
    resolver, values = _Resolver(config, limits), {}
    for name, item in config.items():
        resolver.strict = name in SECTIONS.values()
        values[name] = resolver.value_at((name,), item)
    if referenced is not None:
        referenced.update(resolver.referenced)
    result = Config(values, config.places)
    result.unresolved, result.written = config.unresolved | resolver.unresolved, (config, limits)
    return result


def with_variables_kept(config: Config) -> dict[str, Any]:
    """A resolved config as text to load again, in which `${env:}` still stands for what may be a secret."""
    written, limits = config.written or (config, Limits())
    resolver = _Resolver(written, limits)
    resolver.keeps_variables = True
    return {name: resolver.value_at((name,), item) for name, item in written.items()}


def resolved_key(config: Config, key: Key, limits: Limits, strict: bool) -> Any:
    """One value without its references. Unless `strict`, one that leads nowhere stays."""
    resolver = _Resolver(config, limits)
    resolver.strict = strict
    return resolver.value_at(key, functools.reduce(operator.getitem, key, config))


def _holds_samples(section: dict[Any, Any]) -> bool:
    """Samples given in place may be many, and their text is not config."""
    return section.get("reader_function") in ("memory", Memory) and not isinstance(section["data"], str)


class _Resolver:
    """A `trail` lists the references that led to a value."""

    def __init__(self, config: Config, limits: Limits) -> None:
        self.config, self.limits, self.budget = config, limits, Budget(limits)
        self.strict = self.keeps_variables = False
        #: The ids of the dicts and lists met so far. In a config that Python made, aliases are shared objects.
        self.met: set[int] = set()
        self.referenced: set[Key] = set()
        #: Why a reference stays. That is an error once a reader or the launch uses the key.
        self.unresolved: dict[Key, str] = {}
        #: The key whose references are being followed.
        self._asking: Key = ()

    def value_at(self, key: Key, value: Any) -> Any:
        try:
            return self.expand(value, key, ())
        except RecursionError:
            raise self.config.error(key, "nested too deeply, with its references filled in. Flatten it.") from None

    def expand(self, value: Any, key: Key, trail: tuple[str, ...]) -> Any:
        if is_omegaconf(value):
            return from_omegaconf(value, key, self.config.unresolved)
        if trail:
            self._spend(key, value)
        else:
            self._asking = key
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
            return self._follow(whole, key, trail, whole=True)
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

    def _follow(self, match: re.Match[str], key: Key, trail: tuple[str, ...], whole: bool = False) -> Any:
        escaped, dotted = match.groups()
        self._spend(key, None)
        if escaped:
            return match[0] if self.keeps_variables else match[0][1:]
        if dotted.startswith("env:"):
            value = self._variable(match, key, trail, whole)
            name = dotted.removeprefix("env:").partition(",")[0].strip()
            harmless = name not in os.environ or (isinstance(value, (int, float)) and abs(value) < _LEAST_SECRET)
            return f"${{env:{name}}}" if self.keeps_variables and not harmless else value
        if dotted in trail or len(trail) > self.limits.max_depth:
            raise self.config.error(key, f"references go round in a circle: {' -> '.join((*trail, dotted))}.")
        try:
            target, target_key = self._find(dotted)
        except ConfigError as error:
            if not self.strict:
                self.unresolved[self._asking] = f"{match[0]} leads nowhere. Correct it, or write $${{ for ${{."
                return match[0]
            raise self.config.error(key, f"{match[0]} leads nowhere: {error}") from None
        self.referenced.add(target_key)
        return self.expand(target, target_key, (*trail, dotted))

    def _variable(self, match: re.Match[str], key: Key, trail: tuple[str, ...], whole: bool) -> Any:
        name, has_default, default = (part.strip() for part in match[2].removeprefix("env:").partition(","))
        text = os.environ.get(name)
        if text is None and not has_default:
            plain = name.partition(":")[0]  # A shell's default is NAME:-VALUE.
            advice = f"the environment variable {name} is not set. Set it, or write a default: ${{env:{plain},VALUE}}."
            if self.strict:
                raise self.config.error(key, advice)
            self.unresolved[self._asking] = advice
            return match[0]
        if text is None and "${" in default:
            return self.expand(default, key, trail)
        if not whole:
            return _QUOTED.sub(r"\2", default) if text is None else text
        text = default if text is None else text
        self._spend(key, None, len(text))  # Parsing is slow for its size.
        with self.config.at(key):
            value = parse(text, f"the value of {name}", self.budget)[0]
        # To YAML, the end of the path "/data/run #2" is a comment.
        return text.strip() if isinstance(value, str) and text.strip().startswith(f"{value} ") else value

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
