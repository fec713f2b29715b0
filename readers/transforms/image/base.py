"""What the image steps share."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase, Reorder
from ...engine import Array, Chunk, Field, Sample, Spec, describe, is_built_in, probe, roles_of, walk
from ...engine.chain import given_options
from ...engine.spec import widest
from ...errors import ConfigError, DataError, require
from ...host.opencv import load_opencv
from ...transform import Transform
from .left_behind import MASK_NAME
from .raster import from_pillow, is_pillow, usual_white

_MOST_COLOR_CHANNELS = 4


class ImageTransform(Transform):
    """A step on one field that holds an image: height x width, or height x width x channels, or a stack of those."""

    #: Whether the step puts the channels first, which no other image step can read.
    channels_first = False

    def use_field(self, field: str) -> None:
        load_opencv()
        self.field = field
        self.set_traits(needs=(field,))
        for step in self.earlier_steps():
            require(
                not step.channels_first,
                f"{step.step_name} has already put the channels of '{field}' first, but image steps need them last. "
                "Make it the last image step. normalize does the work of to_tensor too, so use only one of the two.",
            )

    def earlier_steps(self) -> Iterator["ImageTransform"]:
        """The image steps on this field, nearest first, back to a step that might have done anything to it."""
        step: ReaderBase = self.source
        while isinstance(step, (ImageTransform, Reorder)) and len(step.upstream) == 1:
            if isinstance(step, ImageTransform) and step.field == self.field:
                yield step
            step = step.upstream[0]

    def image_of(self, sample: Sample) -> Array:
        value = sample[self.field]
        if isinstance(value, bytes) or (isinstance(value, list) and value and isinstance(value[0], bytes)):
            raise ConfigError(f"{self.step_name} got an encoded image. Put decode_image before it.")
        image = self._from_pillow(value) if is_pillow(value) else np.asarray(value)
        if image.dtype.kind not in "biuf":
            raise ConfigError(f"{self.step_name} needs an image, but the field '{self.field}' is {describe(value)}.")
        self._check_shape(image.shape)
        if not image.size:
            raise DataError(f"the image is empty: its shape is {image.shape}.", "empty image")
        return image

    def _from_pillow(self, picture: Any) -> Array:
        """As RGB, unless it is a mask, or `to_pil` made it of channels that the chain had settled."""
        known = self.facts.known
        if "as it is" not in known:
            role = roles_of(self).get(self.field)
            made = any(getattr(step, "makes_pillow", None) == self.field for step in walk(self.source))
            known["as it is"] = made or (role.kind == "mask" if role else bool(MASK_NAME.search(self.field)))
        if known["as it is"] and picture.mode not in ("CMYK", "YCbCr", "HSV"):
            return np.asarray(picture)
        return from_pillow(picture, "rgb", (255,) * 3, usual_white)

    def stack_of(self, chunk: Chunk) -> Array | None:
        """The chunk's images, if they are already one rows x height x width x channels uint8 array."""
        images = chunk.columns[self.field]
        if not isinstance(images, np.ndarray) or images.ndim != 4 or images.dtype != np.uint8 or not images.size:
            return None
        self._check_shape(images.shape[1:])
        return images

    def image_field(self, spec: Spec) -> Field:
        """The spec of what `image_of` returns."""
        field = spec[self.field]
        if field.dtype.kind == "O":  # Pillow's images, which show their channels only as arrays.
            field = widest([describe(self.image_of(sample)) for sample in probe(self.source)] or [field])
            at = max(len(field.shape) - 3, 0)
            field = Field(field.dtype, (*field.shape[:at], None, None, *field.shape[at + 2 :]))
        require(field.numeric, f"{self.step_name} needs a decoded image. Put decode_image before it.")
        self._check_shape(field.shape)
        return field

    def _check_shape(self, shape: Sequence[int | None]) -> None:
        if len(shape) < 2:
            problem = "That is no image. If it is encoded, put decode_image before it."
        elif len(shape) < 4 and self.batched:
            problem = "After batch, images need a channel axis. Put this step before batch."
        elif len(shape) > 2 and (shape[-3] or np.inf) <= _MOST_COLOR_CHANNELS < (shape[-1] or 0):
            problem = "It needs the channels last. Put it before the step that moves them, such as to_tensor."
        else:
            return
        raise ConfigError(f"{self.step_name} got the shape {tuple(shape)} in '{self.field}'. {problem}")


def was_given(step: ReaderBase, option: str) -> bool:
    """Whether the user chose this option's value, be it the default. Their own `__init__` may have done so."""
    return option in given_options(step) or not is_built_in(type(step).__init__)


def height_and_width(size: Any, name: str = "size") -> tuple[int, int]:
    """Read an option that is [height, width], or one number for a square."""
    sides = tuple(size) if isinstance(size, (Sequence, np.ndarray)) else (size, size)
    valid = len(sides) == 2 and all(isinstance(side, (int, np.integer)) and side > 0 for side in sides)
    require(valid, f"{name} must be [height, width] in whole pixels, not {size!r}.")
    return int(sides[0]), int(sides[1])


def finite_numbers(name: str, value: Any) -> list[float]:
    """Read an option that is one number or a list of them."""
    array = np.atleast_1d(value)
    valid = array.ndim == 1 and array.size and array.dtype.kind in "iuf" and np.isfinite(array).all()
    require(valid, f"{name} must be made of finite numbers, not {value!r}.")
    return [float(number) for number in array]


def interval(name: str, value: Any, least: float = -np.inf, most: float = np.inf) -> tuple[float, float]:
    """Read an option that is [min, max]."""
    ends = finite_numbers(name, value)
    require(len(ends) == 2 and ends[0] <= ends[1], f"{name} must be [min, max], not {value!r}.")
    require(least <= ends[0] and ends[1] <= most, f"{name} must lie between {least:g} and {most:g}, not {value!r}.")
    return ends[0], ends[1]


def around(name: str, value: Any, middle: int, least: float, most: float) -> tuple[float, float]:
    """Read an option that is [min, max], or one number for that far to both sides of `middle`."""
    spread, *others = finite_numbers(name, value)
    if others:
        return interval(name, value, least, most)
    require(0 <= spread <= most, f"{name} must be [min, max], or a number from 0 to {most:g}, not {value!r}.")
    return max(middle - spread, least), middle + spread
