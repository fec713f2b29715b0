"""What the augmentations of text images share."""

from collections.abc import Sequence

import numpy as np

from ...engine import Array, Sample, Spec
from ...errors import require, require_choice
from ..image.base import ImageTransform


class Augmentation(ImageTransform):
    """Random operations, chosen by name, on a grey or colour uint8 image."""

    def chosen(self, operations: Sequence[str] | None, known: Sequence[str]) -> list[str]:
        for name in operations or ():
            require_choice("An operation", name, known)
        require(operations is None or operations, "operations is empty. Name some, or remove the step.")
        return [name for name in known if operations is None or name in operations]

    def augment(self, image: Array, rng: np.random.Generator) -> Array:
        """A changed copy of an image that is height x width, or height x width x 3."""
        raise NotImplementedError

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: self.image_field(spec)}

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image = self.image_of(sample)
        require(
            image.dtype == np.uint8 and image.ndim >= 2 and image.shape[2:] in ((), (1,), (3,)),
            f"{self.step_name} needs a grey or colour uint8 image. Put it between decode_image and normalize.",
        )
        result = self.augment(image[..., 0] if image.shape[2:] == (1,) else image, rng)
        sample[self.field] = result.reshape(*result.shape[:2], *image.shape[2:])
        return sample
