"""A chain as a state records it, and how two such records differ."""

import hashlib
import inspect
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Epoch, is_built_in, look, walk
from ..engine.chain import given_options

#: Stands for an option that names a file or folder. Data may move, so it matches anything.
_SOMEWHERE = "<path>"
_LONGEST_OPTION = 80


def describe_chain(reader: ReaderBase) -> list[dict[str, Any]]:
    chain = []
    for step in effective_steps(reader):
        options = _options(step)
        if not step.upstream and step.indexed:
            options["number of samples"] = step.ticket_count(Epoch())
        if (fingerprint := _fingerprint(step)) is not None:
            options["content"] = fingerprint
        chain.append({"step": step.traits.name, **options})
    return list(json.loads(json.dumps(chain)))


def _fingerprint(step: ReaderBase) -> Any:
    """A user's own may open a connection."""
    return look(step, lambda own: own.fingerprint(), only_forked=True) if step.traits.users_code else step.fingerprint()


def effective_steps(reader: ReaderBase) -> list[ReaderBase]:
    return [step for step in walk(reader) if not step.traits.neutral]


def _options(step: ReaderBase, find_paths: bool | None = None) -> dict[str, Any]:
    """The arguments that a step was built with.

    Only the disk can tell whether a user's own option names a file. A built-in step says which of its options may.
    """
    signature = inspect.signature(type(step).__init__)
    built_in, options = is_built_in(type(step).__init__), {}
    for name, value in given_options(step).items():
        if name in step.traits.unsaved:
            continue
        parameter = signature.parameters[name]
        paths = (not built_in or name in step.traits.paths) if find_paths is None else find_paths
        plain = _plain(value, paths)
        defaults = parameter.default, step.traits.former_defaults.get(name, parameter.default)
        if plain in [_plain(default, paths) for default in defaults]:  # So a later release can add options.
            continue
        text = json.dumps(plain, sort_keys=True)
        if paths and _names_files(value) and "Literal" not in str(parameter.annotation):
            options[name] = _SOMEWHERE
        elif len(text) > _LONGEST_OPTION:
            options[name] = f"#{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        else:
            options[name] = plain
    return options


def _names_files(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_names_files, value[:1]))
    return isinstance(value, os.PathLike) or (isinstance(value, str) and ("://" in value or os.path.exists(value)))


def _plain(value: Any, paths: bool) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return _plain(value.tolist(), paths) if value.size <= 1024 else f"array{value.shape}"
    if isinstance(value, float) and not math.isfinite(value):  # JSON has none, and NaN differs from itself.
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):  # The options of a user's function, or **kwargs.
        return {
            str(key): _SOMEWHERE if paths and _names_files(item) else _plain(item, paths) for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_plain(item, paths) for item in value]
    return str(getattr(value, "__name__", type(value).__name__))


def differences(saved: list[dict[str, Any]], present: list[dict[str, Any]], reader: ReaderBase) -> list[str]:
    was, now = (" > ".join(step["step"] for step in chain) for chain in (saved, present))
    if was != now:
        return [f"the chain was {was} and is {now}"]
    return [
        f"{old['step']}'s {name} was {_shown(old, name)} and is {_shown(new, name)}"
        for old, new, step in zip(saved, present, effective_steps(reader), strict=True)
        for name in {**old, **new}
        if name not in step.traits.unsaved  # An earlier release may have saved it.
        and not _matches(old.get(name, ...), new.get(name, ...))
        and not _hash_matches(old.get(name), step, name)
    ]


def _matches(old: Any, new: Any) -> bool:
    if _SOMEWHERE in (old, new):
        return True
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_matches(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_matches, old, new))
    return bool(old == new)


def _hash_matches(old: Any, step: ReaderBase, name: str) -> bool:
    """A long option is saved as a hash, which does not show whether a part of it was taken for a path."""
    hashed = isinstance(old, str) and old.startswith("#")
    return hashed and any(_options(step, find_paths).get(name) == old for find_paths in (True, False))


def _shown(options: dict[str, Any], name: str) -> str:
    return repr(options[name]) if name in options else "the default"
