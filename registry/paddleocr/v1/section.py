"""A PaddleOCR section's keys, and the native section that is made of them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ....readers.engine import Sample, detached
from ....readers.errors import log
from ...config.keys import Config
from ...config.yaml_file import Key
from ...options import Schema
from ..characters import CHARACTER_TYPES, LOSS_TYPES, CharacterOps

T = TypeVar("T")


@dataclass
class Translation:
    native: dict[str, Any]
    #: Turns what the chain delivers into what PaddleOCR's reader yields.
    present: Callable[[Sample], Any]


class Section:
    """A section with `Global` laid over it. A null there hides nothing."""

    def __init__(self, config: Config, name: str, mode: str) -> None:
        self.config, self.name, self.mode = config, name, mode
        self.own: Mapping[str, Any] = config[name]
        self.settings: Mapping[str, Any] = config.get("Global") or {}
        self._winning = {key: value for key, value in self.settings.items() if value is not None}
        self.values = {**self.settings, **self.own, **self._winning, "mode": mode}
        self._used = {"reader_function", "mode", "seed", "use_gpu"}

    def key(self, name: str) -> Key:
        return ("Global", name) if name in self._winning else (self.name, name)

    def read(self, function: Callable[..., T]) -> T:
        """Call a function with this section and with the keys that its signature names, checked against it."""
        schema = self.accept(function)
        given = {self.key(name): self.values[name] for name in schema.parameters if self.values.get(name) is not None}
        return function(self, **schema.check(self.config, (self.name,), given))

    def accept(self, function: Callable[..., Any]) -> Schema:
        schema = Schema(function, skip=1)
        self._used.update(schema.parameters)
        return schema

    def warn_of_unused_keys(self) -> None:
        for name, value in self.own.items():
            if name not in self._used and value is not None:
                place = self.config.place((self.name, name))
                log.warning("%s%s.%s has no effect: this reader does not use it.", place, self.name, name)

    @cached_property
    def char_ops(self) -> Any:
        """The codec that was given, or else the one that the keys describe, if they describe one."""
        values = self.values
        if values.get("char_ops") is not None:
            return values["char_ops"]
        if values.get("character_type") not in CHARACTER_TYPES or values.get("loss_type") not in LOSS_TYPES:
            return None
        with self.config.at(self.key("character_dict_path")):
            return CharacterOps(values)

    def params(self) -> dict[str, Any]:
        """What a user's class is built with. It may use any key, and change what it is given."""
        self._used.update(self.own)
        params = {**copy.deepcopy(self.values | dict.fromkeys(self._winning)), **detached(self._winning)}
        return {**params, "mode": self.mode, **({} if self.char_ops is None else {"char_ops": self.char_ops})}
