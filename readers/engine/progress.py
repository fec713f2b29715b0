"""What a worker is doing, for its parent to read after a crash or during a stall."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from .origins import NO_ORIGIN

NO_TASK, NO_STEP = 0, -1
_TASK, _STEP, _ORIGIN = range(3)


class Progress:
    """Three numbers: a task's serial number, a step's uid and an origin code. A worker's lie in shared `memory`."""

    BYTES = 64

    def __init__(self, memory: Any = None) -> None:
        self._numbers = memoryview(bytearray(self.BYTES) if memory is None else memory).cast("q")

    def begin(self, serial: int) -> None:
        self._numbers[_STEP], self._numbers[_ORIGIN], self._numbers[_TASK] = NO_STEP, NO_ORIGIN, serial

    def enter(self, uid: int) -> None:
        self._numbers[_ORIGIN], self._numbers[_STEP] = NO_ORIGIN, uid

    def reach(self, origin: int) -> None:
        self._numbers[_ORIGIN] = origin

    def reaching(self) -> Callable[[int], None]:
        """`reach` without a call in Python, for the loop over rows."""
        return partial(operator.setitem, self._numbers, _ORIGIN)

    def finish(self) -> None:
        self._numbers[_TASK] = NO_TASK

    @property
    def task(self) -> int:
        return self._numbers[_TASK]

    @property
    def step(self) -> int:
        return self._numbers[_STEP]

    @property
    def origin(self) -> int:
        return self._numbers[_ORIGIN]
