"""What the steps that may follow `normalize` need to know of its result."""

from collections.abc import Sequence

from ...base import ReaderBase
from .normalize import Normalize


def channels_first(source: ReaderBase, field: str, shape: Sequence[int]) -> bool:
    """The shape tells, unless both ends could be channels. Then the last `normalize` does."""
    first, last = shape[-3] <= 4, shape[-1] <= 4
    if first != last:
        return first
    steps = [step for step in source.walk() if isinstance(step, Normalize) and step.field == field]
    return steps[-1].channels_first if steps else shape[-3] < shape[-1]


def is_fresh(step: ReaderBase, field: str) -> bool:
    """Whether nothing else holds the arrays of this field, so that the next step may write into them.

    That is so if `normalize` made them, and the steps since then have neither stored nor repeated them.
    """
    while type(step).__module__.startswith("feedline."):
        if isinstance(step, Normalize) and step.field == field:
            return True
        if not (getattr(step, "_step_keeps_memory", False) or type(step).__name__ in ("Batch", "OnError", "Select")):
            break
        step = step.upstream[0]
    return False
