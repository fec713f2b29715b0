"""Gives users' code repeatable random numbers, and leaves the caller's own generators alone."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

GlobalState = tuple[Any, Any, Any]


def takes(function: Callable[..., Any], parameter: str, after: int = 0) -> bool:
    """Whether it has this parameter, other than among its first `after`."""
    try:
        return parameter in list(inspect.signature(function).parameters)[after:]
    except (TypeError, ValueError):  # Some built-ins have no signature.
        return False


def _torch_generator() -> Any:
    """The one that torchvision's transforms draw from, if torch has been imported."""
    return getattr(sys.modules.get("torch"), "default_generator", None)


def seed_globals(key: int) -> None:
    random.seed(key)
    np.random.seed(key >> 32)
    if torch := _torch_generator():
        torch.manual_seed(key)


def global_state() -> GlobalState:
    torch = _torch_generator()
    return random.getstate(), np.random.get_state(legacy=False), torch.get_state() if torch else None


def set_global_state(state: GlobalState) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    if state[2] is not None:
        _torch_generator().set_state(state[2])


@contextmanager
def globals_kept() -> Iterator[None]:
    saved = global_state()
    try:
        yield
    finally:
        set_global_state(saved)


class OwnGlobals:
    """A private state of the global generators, in force only inside `with`: for a user's generator."""

    def __init__(self, key: int) -> None:
        with globals_kept():
            seed_globals(key)
            self._resting = global_state()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        entering, self._resting = self._resting, global_state()
        set_global_state(entering)


class Reseeder:
    """One NumPy generator, re-keyed for each sample at a tenth of the cost of a new one."""

    def __init__(self) -> None:
        self._bits = np.random.Philox(0)
        self._state: Any = self._bits.state
        self._generator = np.random.Generator(self._bits)

    def __call__(self, key: int) -> np.random.Generator:
        self._state["state"]["key"][0] = key
        self._bits.state = self._state
        return self._generator
