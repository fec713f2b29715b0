"""What the steps share that change an image's values and move no pixel."""

from collections.abc import Sequence

import numpy as np

from ...engine import Array, Sample, Spec, pixels_of, roles_of
from ...errors import ConfigError, require
from ...host.opencv import cv2
from .base import ImageTransform


class Recoloring(ImageTransform):
    """Subclasses define `changed`. The last draw is for `prob`."""

    prob = 1.0

    def use_field(self, field: str, prob: float = 1.0) -> None:
        super().use_field(field)
        require(0 <= prob <= 1, f"prob must be from 0 to 1, not {prob}.")
        self.prob, self.bgr = prob, pixels_of(roles_of(self), field).color == "bgr"

    def changed(self, image: Array, draws: Sequence[float]) -> Array:
        """One uint8 image of one or three channels, as it should become."""
        raise NotImplementedError

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: self.image_field(spec)}

    def apply(self, sample: Sample, draws: Sequence[float]) -> Sample:
        image = self.image_of(sample)
        if image.dtype != np.uint8 or image.shape[2:][-1:] not in ((), (1,), (3,)):
            raise ConfigError(
                f"{self.step_name} needs uint8 with 1 or 3 channels, not {image.dtype} of the shape {image.shape}. "
                "Put it before the step that converts the image."
            )
        sample[self.field] = self._each_frame(image, draws) if draws[-1] < self.prob else image
        return sample

    def _each_frame(self, image: Array, draws: Sequence[float]) -> Array:
        if image.ndim > 3:
            return np.stack([self._each_frame(inner, draws) for inner in image])
        return self.changed(image, draws).reshape(image.shape)

    def gray(self, image: Array) -> Array:
        if image.shape[2:] != (3,):
            return image
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if self.bgr else cv2.COLOR_RGB2GRAY))
