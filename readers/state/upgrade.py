"""Brings the states of earlier releases into today's format. They keep their scheme, and so their samples."""

from collections.abc import Mapping
from typing import Any

from ..engine.schemes import SCHEME
from ..errors import StateError

VERSION = 2


def upgraded(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if state["version"] == 1:
        state = {**state, "version": 2, "scheme": 1}
    if state["version"] != VERSION:
        raise StateError(f"The state has format version {state['version']!r}. Upgrade feedline to read it.")
    if state["scheme"] not in range(1, SCHEME + 1):
        raise StateError(f"The state follows scheme {state['scheme']!r}. Upgrade feedline to read it.")
    return state
