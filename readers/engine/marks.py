"""What a field is to an image: its mask, its boxes, or a value for each of its objects.

A step that makes such fields lists them in `_step_marks`, and one that renames fields says so in `_step_renames`.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple


class Mark(NamedTuple):
    #: "instances" is one mask for each object, "id" names the image, and "value" does not move.
    role: Literal["mask", "instances", "boxes", "points", "id", "value"]
    #: The field of the image that it belongs to.
    image: str = "image"
    #: Whether it has a row for each box, which goes when that box does.
    per_object: bool = False
    #: What a mask gets where the image is padded.
    fill: float | None = None
    #: The names of a mask's ids or of labels, by number.
    names: tuple[str, ...] = ()
    #: For each of an object's points, the one that takes its place in a mirror image.
    mirror: tuple[int, ...] = ()
    #: For an id: the heights and widths that annotations state for that image.
    stated_sizes: tuple[Callable[[Any], tuple[int, int] | None], ...] = ()


Marks = dict[str, Mark]
