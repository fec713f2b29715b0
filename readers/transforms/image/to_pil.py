"""Arrays into Pillow's images."""

from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec
from ...errors import ConfigError
from ...host.imports import optional
from .base import ImageTransform


def _pillow() -> Any:
    return optional("PIL.Image", "to_pil", "pillow")


class ToPil(ImageTransform):
    """Makes a Pillow image, for a `map` that wants one; a stack becomes a list of them.

    The other image steps take Pillow images too, and return arrays.

    Args:
        field: The image.

    Example:
        - to_pil
    """

    def __init__(self, source: ReaderBase, field: str = "image") -> None:
        self.use_field(field)
        self.makes_pillow = field
        _pillow()

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(object, self.image_field(spec).shape[:-3])}

    def apply(self, sample: Sample) -> Sample:
        if not isinstance(sample[self.field], _pillow().Image):
            sample[self.field] = self._converted(self.image_of(sample))
        return sample

    def _converted(self, image: Array) -> Any:
        if image.ndim > 3:
            return [self._converted(inner) for inner in image]
        gray = image.shape[2:] in ((), (1,))
        # Pillow would read the bytes of other integers as if they were one of these.
        dtypes = ("uint8", "bool", "uint16", "int32", "float32", "float64") if gray else ("uint8",)
        if image.dtype.name not in dtypes or not (gray or image.shape[2] <= 4):
            raise ConfigError(
                f"{self.step_name} cannot make a Pillow image of {image.dtype} with the shape {image.shape}. "
                "Put it before the step that converts the image, or cast that to uint8."
            )
        return _pillow().fromarray(np.ascontiguousarray(image.reshape(image.shape[:2]) if gray else image))
