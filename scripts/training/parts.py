"""Makes a model, loss, optimizer, scheduler or metric from its `function` and `options`."""

import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any

import torch

from ...readers import ConfigError, ReaderError
from ...readers.errors import suggest
from ...registry.config.keys import Config
from ...registry.config.yaml_file import Key
from ...registry.names import known_names, resolve
from . import recogniser
from .fields import Fields
from .schedule import Cosine
from .sections import Part

_BUILT_IN = {"crnn": recogniser.CRNN, "ctc": recogniser.ctc, "word_accuracy": recogniser.WordAccuracy, "cosine": Cosine}
_FROM_READER = ("num_classes_of", "classes_of", "shape_of")


class Maker:
    def __init__(self, config: Config, fields: Fields) -> None:
        self.config, self.fields = config, fields

    def target(self, key: Key, part: Part) -> Any:
        if isinstance(part.function, str) and part.function in _BUILT_IN.keys() - known_names():
            return _BUILT_IN[part.function]
        with self.config.at((*key, "function")):
            return resolve(part.function, "function", _BUILT_IN)

    def make(self, key: Key, part: Part, *first: Any, offers: Mapping[str, Any] | None = None) -> Any:
        """Call the function. It gets those of the `offers` that it names and that its options leave open."""
        target = self.target(key, part)
        options = self._options(key, part, target, len(first), offers or {})
        try:
            return target(*first, **options)
        except ReaderError:
            with self.config.at(key):
                raise
        except (TypeError, ValueError, RuntimeError, OSError, ImportError) as error:
            # Libraries pass options on as **kwargs, so only their message tells which one is wrong.
            blamed = [name for name in part.options or () if re.search(rf"['`]{re.escape(name)}['`]", str(error))]
            place = (*key, "options", blamed[0]) if blamed else key
            raise self.config.error(place, f"{part.function} failed with {type(error).__name__}: {error}") from error

    def bound(self, key: Key, part: Part, arguments: int, offers: Mapping[str, Any]) -> Any:
        """A class's instance, or a function with its options, to be called with that many arguments."""
        target = self.target(key, part)
        if isinstance(target, type):
            return self.make(key, part, offers=offers)
        return functools.partial(target, **self._options(key, part, target, arguments, offers))

    def _options(self, key: Key, part: Part, target: Any, skip: int, offers: Mapping[str, Any]) -> dict[str, Any]:
        found = parameters(target)
        named = {p.name: p for p in found[skip:] if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        options = {name: value for name, value in offers.items() if name in named and value is not None}
        for name, value in (part.options or {}).items():
            if found and name not in named and not any(p.kind is p.VAR_KEYWORD for p in found):
                raise self.config.unknown((*key, "options", name), named)
            options[name] = self._value((*key, "options", name), value)
            hint = str(named[name].annotation) if name in named else ""
            if isinstance(value, list) and "Tensor" in hint and not re.search(r"(?i)list|tuple|sequence", hint):
                options[name] = torch.tensor(value, dtype=torch.get_default_dtype())  # Such as the classes' weights.
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in options:
                close = suggest(name, (part.options or {}).keys() - named.keys())
                hint = close.replace("Did you mean", "Is it misspelt as") if close.startswith("Did") else "Add it."
                raise self.config.error((*key, "options"), f"the option '{name}' is missing. {hint}")
        return options

    def _value(self, key: Key, value: Any) -> Any:
        if isinstance(value, list):
            return [self._value((*key, at), item) for at, item in enumerate(value)]
        if not isinstance(value, Mapping):
            return value
        if "function" in value and value.keys() <= {"function", "options"}:
            return self.make(key, Part(**value))
        if len(value) == 1 and next(iter(value)) in _FROM_READER:
            with self.config.at(key):
                return self._from_reader(*next(iter(value.items())))
        return {name: self._value((*key, name), item) for name, item in value.items()}

    def _from_reader(self, what: str, name: Any) -> Any:
        if not isinstance(name, str) or name not in self.fields:
            raise ConfigError(f"TrainReader has no field {name!r}. {suggest(name, self.fields)}")
        about = self.fields[name]
        if what == "shape_of":
            return about.shape
        if not about.num_classes:
            raise ConfigError(
                f"TrainReader does not know the classes of '{name}'. Give it `classes`, or write a number."
            )
        return about.num_classes if what == "num_classes_of" else dict(enumerate(about.classes))


def parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # It is written in C.
        return []
