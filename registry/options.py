"""A signature is a schema: checks a config's values against the parameters of a class or function."""

import collections.abc
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal

from ..readers.errors import suggest
from .config.keys import Config
from .config.yaml_file import Key
from .names import resolve

_PLAIN: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    type(None): (type(None), "null"),
}
SEQUENCES = (list, tuple, collections.abc.Sequence, collections.abc.Iterable)
MAPPINGS = (dict, collections.abc.Mapping)


class Schema:
    """The options of a class or function. `skip` leading parameters are not options: a source, or a sample."""

    def __init__(self, target: Callable[..., Any], skip: int = 0) -> None:
        function: Any = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]
        try:
            parameters = [] if function is object.__init__ else list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = []
        parameters = parameters[skip + isinstance(target, type) :]
        self.open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.parameters = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        try:
            self.hints = typing.get_type_hints(function)
        except Exception:  # Annotations that cannot be resolved go unchecked.
            self.hints = {}

    def check(
        self, config: Config, key: Key, given: Mapping[Key, Any], supplied: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        """The arguments for the values at these keys. `key` is the section or step, and `supplied` come later."""
        arguments = {}
        for option_key, value in given.items():
            name = option_key[-1]
            if name not in self.parameters and not (self.open_ended and isinstance(name, str)):
                raise config.unknown(option_key, [n for n in self.parameters if n not in supplied])
            config.require_resolved(option_key)
            hint = self.hints.get(name, Any)
            try:
                with config.at(option_key):
                    arguments[name] = _fitted(value, hint)
            except _Misfit:
                if value is None and self.parameters[name].default is not inspect.Parameter.empty:
                    continue
                raise config.error(
                    option_key, f"expected {expected(hint)}, not {value!r:.60}.{_advice(value, hint)}"
                ) from None
        for name, parameter in self.parameters.items():
            if parameter.default is parameter.empty and name not in arguments and name not in supplied:
                raise config.error(key, f"the option '{name}' is missing. Add it.")
        return arguments


class _Misfit(Exception):
    pass


def alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _fitted(value: Any, hint: Any) -> Any:
    """The value as the annotation wants it. Only if nothing else fits does one item become a list of one."""
    for wrap in (False, True):
        for alternative in alternatives(hint):
            try:
                return _fitted_to_one(value, alternative, wrap)
            except _Misfit:
                continue
    raise _Misfit


def _fitted_to_one(value: Any, hint: Any, wrap: bool) -> Any:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _PLAIN:
        if kind is int and isinstance(value, float) and value.is_integer():
            return int(value)
        if kind is str and isinstance(value, os.PathLike):
            return os.fspath(value)
        fits = isinstance(value, _PLAIN[kind][0]) and (kind is bool or not isinstance(value, bool))
    elif kind is Literal:
        fits = any(type(value) is type(choice) and value == choice for choice in inner)
    elif kind in SEQUENCES:
        if isinstance(value, (str, os.PathLike, numbers.Number)) and wrap:
            value = [value]
        if isinstance(value, (list, tuple)):
            alike = inner and inner[0] is not Any and (kind is not tuple or len(set(inner) - {...}) == 1)
            items = [_fitted(item, inner[0]) for item in value] if alike else value
            return tuple(items) if kind is tuple else items
        fits = hasattr(value, "__len__") and not isinstance(value, (str, Mapping))
    elif kind in MAPPINGS:
        fits = isinstance(value, Mapping)
    elif kind is collections.abc.Callable:
        if isinstance(value, str):
            return resolve(value, "function")
        fits = callable(value)
    elif isinstance(kind, type) and issubclass(kind, os.PathLike):
        fits = isinstance(value, (str, os.PathLike))
        value = kind(value) if fits and kind is not os.PathLike else value  # type: ignore[call-arg]
    else:
        fits = True
    if not fits:
        raise _Misfit
    return value


def expected(hint: Any) -> str:
    """An annotation in a user's words."""
    words = []
    for alternative in alternatives(hint):
        kind, inner = typing.get_origin(alternative) or alternative, typing.get_args(alternative)
        if kind in _PLAIN:
            words.append(_PLAIN[kind][1])
        elif kind is Literal:
            words.extend(map(repr, inner))
        elif kind in SEQUENCES:
            words.append("a list" + (f" (each {expected(inner[0])})" if inner and inner[0] is not Any else ""))
        elif kind in MAPPINGS:
            words.append("a mapping")
        elif kind is collections.abc.Callable:
            words.append("a function")
        else:
            words.append("a path" if isinstance(kind, type) and issubclass(kind, os.PathLike) else "any value")
    return " or ".join(dict.fromkeys(words))


def _advice(value: Any, hint: Any) -> str:
    kinds = alternatives(hint)
    choices = [choice for kind in kinds if typing.get_origin(kind) is Literal for choice in typing.get_args(kind)]
    if choices and isinstance(value, str) and (nearest := suggest(value, choices)).startswith("Did"):
        return f" {nearest}"
    items = value if isinstance(value, list) else [value]
    takes_text = any(str in alternatives(inner) for kind in kinds for inner in (kind, *typing.get_args(kind)))
    if takes_text and value is not None and any(item is None or isinstance(item, bool) for item in items):
        return " YAML reads yes, no, on, off and null as other than text. If it is text, put it in quotes."
    return " If it is text, put it in quotes." if str in kinds and isinstance(value, (bool, int, float)) else ""
