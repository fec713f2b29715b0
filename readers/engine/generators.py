"""Seeds, for each row, those generators that a step of the user's draws from.

Seeding all of them costs far more than most steps do. So the others only get a fixed seed before a chunk, and are
asked afterwards whether they have moved. If one has, the chunk is made again.
"""

import random
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .randomness import derive
from .traits import is_built_in

T = TypeVar("T")
#: How far the search for a step's own generators goes.
_DEEPEST, _WIDEST, _MOST_VISITS = 6, 64, 5000


class Source(NamedTuple):
    """One generator, of whichever library."""

    seed: Callable[[int], object]
    save: Callable[[], Any]
    restore: Callable[[Any], object]
    #: Something that differs once it has drawn. It may draw itself.
    sign: Callable[[], object]


def _source(value: Any, number: int) -> Source | None:
    """The global generators have the number 0, and the draws that stored states rely on."""
    salt = number and derive("generator", number)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return Source(lambda key: value.seed(key ^ salt), value.getstate, value.setstate, value.random)
    if isinstance(value, np.random.RandomState):
        return Source(
            lambda key: value.seed((key ^ salt) >> 32),
            lambda: value.get_state(legacy=False),
            value.set_state,
            value.rand,
        )
    if isinstance(value, np.random.Generator):
        bits: Any = value.bit_generator

        def restore(state: Any) -> None:
            bits.state = state

        return Source(lambda key: restore(type(bits)(key ^ salt).state), lambda: bits.state, restore, value.random)
    own: Any = value
    if isinstance(value, getattr(sys.modules.get("torch"), "Generator", ())) and own.device.type == "cpu":
        state = own.get_state
        return Source(lambda key: own.manual_seed(key ^ salt), state, own.set_state, lambda: state().numpy().tobytes())
    return None


def _globals() -> list[Any]:
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return [random._inst, np.random.mtrand._rand, *([] if torch is None else [torch])]  # type: ignore[attr-defined]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (dict, list, tuple)):
        return [] if len(value) > _WIDEST else list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)[-8:]]
        named = [value.__globals__.get(name) for name in value.__code__.co_names if not is_built_in(value)]
        return [*cells, *named, *(value.__defaults__ or ())]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, (types.ModuleType, type)):
        return []
    own = vars(value) if type(value).__dictoffset__ else {}
    shared = [
        item
        for cls in type(value).__mro__[:-1]
        if type(value).__dictoffset__ and not is_built_in(cls)
        for item in vars(cls).values()
    ]
    return [*(item for name, item in own.items() if name not in ("source", "facts", "traits")), *shared]


def _own_generators(step: object) -> list[Any]:
    """Those that a step's attributes, functions and their variables hold, in the same order in every process."""
    seen, level, found = {id(each): each for each in _globals()}, [step], []
    for _ in range(_DEEPEST):
        level = [seen.setdefault(id(part), part) for each in level for part in _parts(each) if id(part) not in seen]
        found += [each for each in level if _source(each, 1)]
        level = level[:_MOST_VISITS]
    return found


class Generators:
    """Those of one step, in one process."""

    def __init__(self, step: object) -> None:
        self._own = _own_generators(step)
        self._used: set[int] = set()
        self._sources: dict[int, Source] = {}
        self._signs: dict[tuple[int, int], object] = {}
        self._key = self._known = 0
        self._tried = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Another process has other generators.

    @property
    def draws(self) -> bool:
        return bool(self._used)

    def _all(self) -> dict[int, Source]:
        """Torch's may appear at any time."""
        for number, value in (*((0, each) for each in _globals()), *enumerate(self._own, 1)):
            if id(value) not in self._sources and (source := _source(value, number)):
                self._sources[id(value)] = source
        return self._sources

    def begin(self, key: int = 0) -> None:
        """Give the unused ones this seed."""
        self._key, self._known = key, len(self._all())
        for name in self._sources.keys() - self._used:
            self._sources[name].seed(key)

    def seeding(self, work: Callable[[int], T], keys: list[int]) -> Callable[[int], T]:
        """`work`, with the generators ready for each row."""
        self.begin()
        if not self._tried:
            return partial(self._learning, work, keys)
        seeds = [self._sources[name].seed for name in self._used]

        def seeded(row: int) -> T:
            for seed in seeds:
                seed(keys[row])
            return work(row)

        return seeded if seeds else work

    def _learning(self, work: Callable[[int], T], keys: list[int], row: int) -> T:
        """In the first chunk all are seeded for each row, so that most steps never have to do a row twice."""
        self._tried, known = True, self._known  # If a row imports torch, the chunk must still be made again.
        self.begin(keys[row])
        for name in self._used:
            self._sources[name].seed(keys[row])
        try:
            return work(row)
        finally:
            self.moved()
            self._signs.clear()
            self.begin()
            self._known = known

    def moved(self) -> bool:
        """Whether one has drawn that was not seeded for each row. From now on it is."""
        before = len(self._used)
        for name in self._sources.keys() - self._used:
            source = self._sources[name]
            sign = source.sign()
            if (name, self._key) not in self._signs:
                source.seed(self._key)
                self._signs[name, self._key] = source.sign()
            if sign != self._signs[name, self._key]:
                self._used.add(name)
        return len(self._used) > before or self._known < len(self._all())

    @contextmanager
    def kept(self) -> Iterator[None]:
        saved = [(source.restore, source.save()) for source in self._all().values()]
        try:
            yield
        finally:
            for restore, state in saved:
                restore(state)
