"""What a field is for. Geometry, padding, packing and the preview ask the role, and never look at the values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Kind = Literal[
    "image", "mask", "boxes", "points", "image_id", "class", "tokens", "token_labels", "attention_mask", "value"
]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
#: The label that PyTorch's and Paddle's cross entropy pass over.
IGNORED = -100


class Pixels(NamedTuple):
    """What the steps so far have made of an image."""

    color: str = "rgb"
    #: Whether EXIF turns it. None: it does, but nobody has said that its labels were drawn that way up.
    exif: bool | None = None
    #: Whether a JPEG may have been decoded at a smaller scale.
    reduced: bool = False
    channels_first: bool | None = None
    #: The mean, std and scale that `normalize` applied.
    levels: tuple[Any, Any, float] | None = None


@dataclass(frozen=True)
class Role:
    kind: Kind
    #: The field of the image that a mask, boxes, points or an id belong to.
    of: str = "image"
    #: Whether it has a row for each box, which goes when that box does.
    per_object: bool = False
    #: What padding is, where that is not the kind's usual value.
    fill: float | None = None
    #: The names of class numbers or of a mask's ids.
    classes: tuple[str, ...] = ()
    #: For each of an object's points, the one that takes its place in a mirror image.
    mirror: tuple[int, ...] = ()
    #: How boxes are written, and whether in shares of the image's size. Geometry needs corners in pixels.
    format: BoxFormat = "xyxy"
    shares: bool = False
    #: For an image's id: the heights and widths that annotations state for that image.
    stated_sizes: tuple[Callable[[Any], tuple[int, int] | None], ...] = ()
    pixels: Pixels = Pixels()  # noqa: RUF009

    @property
    def moves(self) -> bool:
        return self.kind in ("mask", "boxes", "points")

    @property
    def follows_image(self) -> bool:
        return self.moves or self.per_object or self.kind == "image_id"

    def padding(self, dtype: Any) -> float | None:
        """None if any value will do. For ids it is the one that losses usually ignore, since 0 is often a class."""
        if self.kind == "mask" and self.per_object:
            return 0
        if self.kind == "mask" and self.fill is None:
            return {"uint16": 65535, "int8": -1}.get(dtype.name, 255) if dtype.kind in "iu" else 0
        return {"token_labels": IGNORED, "attention_mask": 0}.get(self.kind) if self.fill is None else self.fill


Roles = Mapping[str, Role]


def pixels_of(roles: Roles, field: str) -> Pixels:
    return roles[field].pixels if field in roles else Pixels()


def first_boxes(roles: Roles) -> str | None:
    """The boxes that decide which objects stay."""
    return next((name for name, role in roles.items() if role.kind == "boxes"), None)


def padding_for(name: str, dtype: Any, roles: Roles, pad_value: float | Mapping[str, float]) -> float:
    """A value that is given for this very field, or else its role's, or else the one for all fields."""
    if isinstance(pad_value, Mapping) and name in pad_value:
        return pad_value[name]
    if name in roles and (own := roles[name].padding(dtype)) is not None:
        return own
    return 0 if isinstance(pad_value, Mapping) else pad_value
