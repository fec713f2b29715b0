"""Configs of OmegaConf and Hydra, as plain values. The library is only used if the caller has imported it."""

import sys
from typing import Any

from .yaml_file import Key


def is_omegaconf(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("omegaconf"), "Container", ()))


def from_omegaconf(node: Any, key: Key, unresolved: dict[Key, str]) -> Any:
    """A value that is missing or cannot be resolved keeps its text, and `unresolved` gets the reason.

    It may be the trainer's or another mode's, so it is an error only once a reader asks for it.
    """
    if not is_omegaconf(node):
        return node
    library = sys.modules["omegaconf"]
    values = library.OmegaConf.to_container(node)
    for part in list(values) if isinstance(values, dict) else range(len(values := list(values))):
        try:
            values[part] = from_omegaconf(node[part], (*key, part), unresolved)
        except library.errors.OmegaConfBaseException as error:
            unresolved[(*key, part)] = f"OmegaConf has no value for it ({str(error).splitlines()[0]}). Set it."
    return values
