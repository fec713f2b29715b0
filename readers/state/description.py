"""A chain as a state records it, and how two such records differ."""

import hashlib
import inspect
import json
import math
import os
import re
from collections.abc import Collection, Mapping, MutableSequence
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Epoch, is_built_in, look, walk
from ..engine.chain import given_options

#: Stands for an option that names a file or folder. Data may move, so it matches anything.
_SOMEWHERE = "<path>"
_LONGEST_OPTION = 80
_HASH = re.compile(r"#[0-9a-f]{16}")
#: What earlier releases saved in place of Hydra's lists.
_UNKNOWN_LIST = "ListConfig"


def describe_chain(reader: ReaderBase) -> list[dict[str, Any]]:
    chain = []
    for step in effective_steps(reader):
        options = _options(step)
        if not step.upstream and step.indexed:
            options["number of samples"] = step.ticket_count(Epoch())
        if (fingerprint := _fingerprint(step)) is not None:
            options["content"] = _hidden(fingerprint) if step.traits.users_code else fingerprint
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
            options[name] = _hash(text)
        elif callable(value) or "Literal" in str(parameter.annotation):
            options[name] = plain
        else:
            options[name] = _hidden(plain, paths)
    return options


def _hash(text: str) -> str:
    return f"#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def _hidden(value: Any, paths: bool = False) -> Any:
    """Any text may be a password or a signed URL, and checkpoints are passed around."""
    if isinstance(value, dict):
        return {key: _hidden(item, paths) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_hidden(item, paths) for item in value]
    if not isinstance(value, str) or value == _SOMEWHERE:
        return value
    return _SOMEWHERE if paths and "://" in value else _hash(value)


def _is_list(value: Any) -> bool:
    """Hydra passes its own kind."""
    return isinstance(value, (list, tuple)) or (
        isinstance(value, MutableSequence) and type(value).__name__ == "ListConfig"
    )


def _names_files(value: Any) -> bool:
    if _is_list(value):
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
    if _is_list(value):
        return [_plain(item, paths) for item in value]
    return str(getattr(value, "__name__", type(value).__name__))


def steps_to_compare(saved: list[dict[str, Any]], reader: ReaderBase) -> list[ReaderBase]:
    """A `shard` with one part changes nothing, so it may have been added since."""
    steps = effective_steps(reader)
    added = [step for step in steps if step.upstream and step.traits.share == (0, 1)]
    if any(step.traits.name == old["step"] for step in added for old in saved):
        return steps
    return [step for step in steps if step not in added]


def differences(old: Mapping[str, Any], new: Mapping[str, Any], step: ReaderBase) -> dict[str, str]:
    """The options of one step that differ, each with a clause that says how."""
    return {
        name: f"{old['step']}'s {name} {_change(old, new, name)}"
        for name in {**old, **new}
        if name not in step.traits.unsaved  # An earlier release may have saved it.
        and not _matches(old.get(name, ...), new.get(name, ...))
        and not _hash_matches(old.get(name), step, name)
    }


def _matches(old: Any, new: Any) -> bool:
    if _SOMEWHERE in (old, new) or old == _UNKNOWN_LIST or (isinstance(old, str) and _hash(old) == new):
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


def _change(old: Mapping[str, Any], new: Mapping[str, Any], name: str) -> str:
    """An earlier release may have saved a secret, so text is shown only where today's state would hold it too."""
    before, now = (_texts(options.get(name)) for options in (old, new))
    if any(map(_HASH.fullmatch, [*before, *now])) or (before and not now and name != "content"):
        return "has changed"
    was, shown = (repr(options[name]) if name in options else "the default" for options in (old, new))
    return f"was {was} and is {shown}"


def _texts(value: Any) -> Collection[str]:
    if isinstance(value, (dict, list)):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in _texts(item)]
    return [value] if isinstance(value, str) else []
