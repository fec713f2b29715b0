"""Dotted keys such as TrainReader.decorators.batch.batch_size, and where in the files they stand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import yaml

from ...readers import ConfigError
from ...readers.errors import suggest
from .limits import Limits
from .yaml_file import Key, Places

SECTIONS = {"train": "TrainReader", "eval": "EvalReader", "test": "TestReader"}


class Config(dict[str, Any]):
    """A plain dict of sections that also knows the file and line of its keys."""

    def __init__(self, values: Mapping[str, Any] | None = None, places: Places | None = None) -> None:
        super().__init__(values or {})
        self.places = places or {}
        #: Why a key that came from OmegaConf has no value. See `from_omegaconf`.
        self.unresolved: dict[Key, str] = {}
        #: The config before its references were resolved, and the limits for that.
        self.written: tuple[Config, Limits] | None = None
        #: Set by the launch from a checkpoint, which tells them better than the training data as it is now.
        self.trained_classes: list[str] | None = None

    def place(self, key: Key) -> str:
        """The prefix "file:line: " of a key or, failing that, of the nearest key above it."""
        found = next((self.places[key[:end]] for end in range(len(key), -1, -1) if key[:end] in self.places), None)
        return f"{found}: " if found else ""

    def dotted(self, key: Key) -> str:
        """A key as users write it: a step goes by its name, and not by its number."""
        parts: list[str] = []
        value: Any = self
        for at, part in enumerate(key):
            inner = value[part] if isinstance(value, list) else value.get(part) if isinstance(value, dict) else None
            if not (isinstance(value, list) and key[at - 1] == "decorators"):
                parts.append(str(getattr(part, "__name__", part)))
            elif at == len(key) - 1 or not isinstance(inner, dict):
                parts.append(step_name(inner) or str(part))
            value = inner
        return ".".join(parts)

    def error(self, key: Key, message: str) -> ConfigError:
        return _placed(f"{self.place(key)}{self.dotted(key)}: {message}")

    def require_resolved(self, key: Key) -> None:
        for inner, reason in self.unresolved.items():
            if inner[: len(key)] == key:
                raise self.error(inner, reason)

    def unknown(self, key: Key, known: Any, noun: str = "option") -> ConfigError:
        return _placed(f"{self.place(key)}{self.dotted(key[:-1])} has no {noun} '{key[-1]}'. {suggest(key[-1], known)}")

    @contextmanager
    def at(self, key: Key) -> Iterator[None]:
        """Make ConfigErrors from the block say which key they are about."""
        try:
            yield
        except ConfigError as error:
            if "placed" in vars(error):
                raise
            raise self.error(key, str(error)) from error.__cause__


def _placed(message: str) -> ConfigError:
    error = ConfigError(message)
    vars(error)["placed"] = True
    return error


for _dumper in (yaml.SafeDumper, yaml.Dumper):  # So that a trainer can save its config like any dict.
    _dumper.add_representer(Config, yaml.SafeDumper.represent_dict)  # type: ignore[arg-type]


def step_name(step: Any) -> str | None:
    name = next(iter(step)) if isinstance(step, dict) and len(step) == 1 else step
    return name if isinstance(name, str) else None


def list_position(items: list[Any], part: str) -> int:
    """Which item of a list one part of a dotted key means: by its number, from 0, or by a step's name."""
    if part.isdecimal():
        if int(part) >= len(items):
            raise ConfigError(f"the list has {len(items)} items, so there is no item {part}.")
        return int(part)
    names = [step_name(item) for item in items]
    matches = [at for at, name in enumerate(names) if name == part]
    if not matches:
        raise ConfigError(f"there is no step '{part}'. {suggest(part, filter(None, names))}")
    if len(matches) > 1:
        raise ConfigError(f"several steps are named '{part}'. Put its number first, as in {matches[0]}.{part}")
    return matches[0]
