"""What the steps that may follow `normalize` need to know of its result."""

from collections.abc import Sequence

from ...base import ReaderBase
from ...engine import pixels_of, roles_of


def channels_first(source: ReaderBase, field: str, shape: Sequence[int]) -> bool:
    """The shape tells, unless both ends could be channels. Then the last `normalize` does."""
    first, last = shape[-3] <= 4, shape[-1] <= 4
    if first != last:
        return first
    stated = pixels_of(roles_of(source), field).channels_first
    return shape[-3] < shape[-1] if stated is None else stated


def image_size(source: ReaderBase, field: str, shape: Sequence[int]) -> tuple[int, ...]:
    """The height and width, before or after `normalize`."""
    return tuple(shape[-2:] if len(shape) == 2 or channels_first(source, field, shape) else shape[-3:-1])


def is_fresh(step: ReaderBase, field: str) -> bool:
    """Whether nothing else holds the arrays of this field, so that the next step may write into them.

    That is so if `normalize` made them, and the steps since then have neither stored nor repeated them.
    """
    while step.traits.lets_go and not step.traits.users_code:
        step = step.upstream[0]
    return field in step.traits.fresh and not step.traits.users_code
