"""Overrides that can have no effect. A trainer may read any key, so a + in front says that a new one is meant."""

import difflib
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from ..names import BUILT_IN
from .inheritance import BASE
from .keys import SECTIONS, Config, step_name
from .yaml_file import Key

_OF_THE_LAUNCH = ("Model", "Loss", "Optimizer", "Scheduler", "Metrics", "Trainer")
#: Its trainer reads many keys that its files leave out, such as use_xpu beside use_gpu.
_PADDLEOCR = {"Architecture", "Train"}
_SHARED_KEYS = ("seed", "num_workers", "threads", "on_error", "max_bad_share", "plugins", "reader_yml", "decorators")


def why_futile(config: Config, key: Key, before: dict[Any, list[Any]], referenced: set[Key], added: bool) -> str | None:
    """What is wrong with an override of this key. `before` has the files' sections, and the keys of each."""
    if any(key[: len(target)] == target or target[: len(key)] == key for target in referenced):
        return None
    section, settings = key[0], _mapping(config.get("Global"))
    if section == BASE:
        return "the files are read before overrides apply. Write it in the file."
    if section in SECTIONS.values():
        if section not in before and "reader_function" not in {**settings, **_mapping(config[section])}:
            return f"the config has no {section} to change."
        return _outranked(config, key, settings)
    reason = None if added or _PADDLEOCR & before.keys() else _astray(config, key, before)
    return reason and f"{reason} For a new key that your own code reads, write -o +{config.dotted(key)}=..."


def _astray(config: Config, key: Key, before: dict[Any, list[Any]]) -> str | None:
    section = key[0]
    if section == "Global":
        known = before.get("Global", [])
        if len(key) < 2 or key[1] in (*known, *_SHARED_KEYS) or _a_reader_takes(config, key[1]):
            return None
        if step := next(_steps_with(config, key[1]), None):
            return f"steps do not read Global. Set {step}.{key[1]}."
        if key[1] in before.get("Trainer", ()):
            return f"Global had no key '{key[1]}'. Did you mean 'Trainer.{key[1]}'?"
        return _misspelt(key[1], [*known, *_SHARED_KEYS], "Global had no key")
    if section in (*before, *_OF_THE_LAUNCH):
        return None
    keys = {**before, "Global": [*before.get("Global", ()), *_SHARED_KEYS]}
    if owner := next((name for name in ("Global", *before) if section in keys[name]), None):
        return f"it names no section. Did you mean '{owner}.{section}'?"
    return _misspelt(section, [*before, "Global", *SECTIONS.values(), *_OF_THE_LAUNCH], "the config had no section")


def _outranked(config: Config, key: Key, settings: dict[Any, Any]) -> str | None:
    top = section = _mapping(config[key[0]])
    rest = key[1:]
    while len(rest) > 2 and rest[0] == "readers" and isinstance(section["readers"], list):
        section, rest = _mapping(section["readers"][rest[1]]), rest[2:]
    if not rest:
        return None
    applies = section is top or rest[0] != "num_workers"
    if applies and settings.get(rest[0]) not in (None, section.get(rest[0])):
        return f"Global.{rest[0]} wins over it ({config.place(('Global', rest[0]))[:-2]}). Set that instead."
    if rest[0] == "decorators" and rest[2:] == ("multiprocess", "num_workers"):
        for name, keys in (("Global", settings if section is top else {}), (key[0], section)):
            if keys.get("num_workers") is not None:
                return f"{name}.num_workers wins over it. Set that instead."
    return None


def _misspelt(name: Any, known: Iterable[Any], what: str) -> str | None:
    names = {str(other).lower(): other for other in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.8)
    return f"{what} '{name}'. Did you mean '{names[nearest[0]]}'?" if nearest else None


def _a_reader_takes(config: Config, option: str) -> bool:
    names = (_mapping(config.get(section)).get("reader_function") for section in SECTIONS.values())
    return any(option in _options(name) for name in names)


def _steps_with(config: Config, option: str) -> Iterator[str]:
    """The built-in steps with this option, behind built-in readers. A user's reader might take it itself."""
    for name in SECTIONS.values():
        section = _mapping(config.get(name))
        steps = section.get("decorators")
        if _options(section.get("reader_function")) and isinstance(steps, list):
            yield from (f"{name}.decorators.{step}" for step in map(step_name, steps) if option in _options(step))


def _options(name: Any) -> Iterable[str]:
    return inspect.signature(BUILT_IN[name].__init__).parameters if isinstance(name, str) and name in BUILT_IN else ()


def _mapping(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}
