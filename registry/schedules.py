"""`{by_epoch: {0: 128, 10: 224}}` as the value of a step's option."""

from collections.abc import Mapping
from typing import Any

from ..readers.errors import require


def is_schedule(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["by_epoch"]


def at_epoch(value: Any, epoch: int) -> tuple[Any, frozenset[int]]:
    """The value with each schedule in it replaced by its entry for that epoch, and the epochs at which it changes."""
    if is_schedule(value):
        stages = value["by_epoch"]
        sound = isinstance(stages, Mapping) and all(str(first).isdecimal() for first in stages)
        require(sound and 0 in map(int, stages), "by_epoch needs values by epoch, from 0 on, as in {0: 128, 10: 224}.")
        current = max((first for first in stages if int(first) <= epoch), key=int)
        return stages[current], frozenset(map(int, stages))
    if not isinstance(value, (Mapping, list)):
        return value, frozenset()
    items = {
        key: at_epoch(item, epoch) for key, item in (value.items() if isinstance(value, Mapping) else enumerate(value))
    }
    if not (changes := frozenset().union(*(epochs for _, epochs in items.values()))):
        return value, changes
    now = {key: item for key, (item, _) in items.items()}
    return now if isinstance(value, Mapping) else list(now.values()), changes
