"""What the image steps share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...chunk import Array, Sample
from ...errors import ConfigError, require
from ...opencv import load_opencv
from ...transform import Transform


class ImageTransform(Transform):
    """A step on one field that holds an image: height x width, or height x width x channels."""

    random = False

    def use_field(self, field: str) -> None:
        load_opencv()
        self.field, self.needs = field, (field,)

    def image_of(self, sample: Sample) -> Array:
        image = sample[self.field]
        if isinstance(image, bytes):
            raise ConfigError(f"{self.step_name} got an encoded image. Put decode_image before it.")
        return np.asarray(image)


def height_and_width(size: Any, name: str = "size") -> tuple[int, int]:
    """Read an option that is [height, width], or one number for a square."""
    sides = tuple(size) if isinstance(size, (Sequence, np.ndarray)) else (size, size)
    valid = len(sides) == 2 and all(isinstance(side, (int, np.integer)) and side > 0 for side in sides)
    require(valid, f"{name} must be [height, width] in whole pixels, not {size!r}.")
    return int(sides[0]), int(sides[1])
