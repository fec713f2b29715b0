"""Reading a config's file, laid over the files that it names in `_base_`."""

import os
from typing import Any

from ...readers import ConfigError, DataError
from ...readers.storage.textfile import as_utf8
from .keys import Config
from .limits import Budget, Limits
from .references import resolved_key
from .yaml_file import parse

BASE, REPLACE = "_base_", "_delete_"
#: What opening a file counts for among `max_values`, so that tiny files which each name another twice are refused.
_VALUES_PER_FILE = 200


def read_with_bases(name: str, limits: Limits) -> Config:
    config, *layers = _Family(limits).layers(name, {}).values()
    if layers:
        config, layers = Config(), [config, *layers]
    for layer in layers:
        if layer.get("Global", {}) is None and "Global" in config:  # Its last key was commented out.
            del layer["Global"]
        config.update({name: _merged(config.get(name), section) for name, section in layer.items()})
        config.places.update(layer.places)
    return config


class _Family:
    """A file and all its bases share one budget."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.budget = limits, Budget(limits)
        self.bytes_left = limits.max_bytes

    def layers(self, name: str, children: dict[str, str]) -> dict[str, Config]:
        """A file after its bases, by their real paths. `children` holds the names of the files that led here."""
        own, real = self._parsed(name), os.path.realpath(os.path.expanduser(name))
        for section, keys in own.items():
            if isinstance(keys, dict) and BASE in keys:
                raise own.error((section, BASE), "it has no effect in a section. Move it to the top.")
        if BASE not in own:
            return {real: own}
        line = {**children, real: name}
        layers: dict[str, Config] = {}
        for base in self._base_names(own, name):
            if os.path.realpath(base) in line:
                raise own.error((BASE,), f"the files go round in a circle: {' -> '.join([*line.values(), base])}.")
            if len(line) > self.limits.max_depth:
                raise own.error((BASE,), "too many files build on each other. If that is meant, raise max_depth.")
            with own.at((BASE,)):
                self.budget.spend(None, _VALUES_PER_FILE)
                layers |= self.layers(base, line)  # A shared base keeps its first place, or it would undo its child.
        del own[BASE]
        return {**layers, real: own}

    def _base_names(self, own: Config, name: str) -> list[str]:
        given = resolved_key(own, (BASE,), self.limits, strict=True)
        names = given if isinstance(given, list) else [] if given is None else [given]
        if not all(isinstance(base, str) and base and "\0" not in base for base in names):
            raise own.error((BASE,), f"expected the path of a YAML file, or a list of them, not {given!r:.60}.")
        folder = os.path.dirname(os.path.expanduser(name))
        return [os.path.join(folder, os.path.expanduser(base)) for base in names]

    def _parsed(self, name: str) -> Config:
        try:
            with open(os.path.expanduser(name), "rb") as file:
                data = file.read(self.bytes_left + 1)
        except OSError as error:
            start = os.getcwd() if self.bytes_left == self.limits.max_bytes else "the folder of the file that names it"
            hint = "" if os.path.isabs(name) else f" Relative paths start at {start}."
            raise ConfigError(f"{name}: cannot read the config ({error.strerror}).{hint}") from None
        if len(data) > self.bytes_left:
            others = "" if self.bytes_left == self.limits.max_bytes else ", with the files before it"
            raise ConfigError(
                f"{name}: more than {self.limits.max_bytes} bytes{others}. If this is a config, raise max_bytes."
            )
        self.bytes_left -= len(data)
        try:
            text = as_utf8(data, name, advice="Remove them,").decode()
        except DataError as error:
            raise ConfigError(str(error)) from None
        values, places = parse(text, name, self.budget)
        if not isinstance(values, dict):
            found = "empty" if values is None else f"a {type(values).__name__}"
            raise ConfigError(f"{name}: a config maps sections such as TrainReader to their keys, but this is {found}.")
        return Config(values, {**places, (): name})


def _merged(below: Any, above: Any) -> Any:
    if not isinstance(above, dict):
        return above
    kept = below if isinstance(below, dict) and not above.get(REPLACE) else {}
    return {**kept, **{name: _merged(kept.get(name), value) for name, value in above.items() if name != REPLACE}}
