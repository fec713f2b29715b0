"""What the augmentations of text images share."""

from collections.abc import Sequence

import numpy as np

from ...engine import Array, Sample, Spec, roles_of
from ...errors import require, require_choice
from ..image.base import ImageTransform


def chosen(operations: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    for name in operations or ():
        require_choice("An operation", name, known)
    require(operations is None or operations, "operations is empty. Name some, or remove the step.")
    return [name for name in known if operations is None or name in operations]


def require_bytes(step: ImageTransform, image: Array) -> None:
    require(
        image.dtype == np.uint8 and image.shape[2:][-1:] in ((), (1,), (3,)),
        f"{step.step_name} needs a grey or colour uint8 image. Put it between decode_image and normalize.",
    )


class Augmentation(ImageTransform):
    """Random operations on a grey or colour uint8 image. All frames of a clip get the same ones."""

    def require_nothing_follows(self, way_out: str) -> None:
        """For operations that move pixels in a way that no box can follow."""
        for name, role in roles_of(self.source).items():
            require(
                not (role.moves and role.of == self.field) or name not in self.source.spec,
                f"{self.step_name} would move the image and leave '{name}' behind. {way_out}",
            )

    def augment(self, image: Array, rng: np.random.Generator) -> Array:
        """A changed copy of an image that is height x width, or height x width x 3."""
        raise NotImplementedError

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: self.image_field(spec)}

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image = self.image_of(sample)
        require_bytes(self, image)
        sample[self.field] = self._augmented(image, rng)
        return sample

    def _augmented(self, image: Array, rng: np.random.Generator) -> Array:
        if image.ndim > 3:
            start, frames = rng.bit_generator.state, []
            for frame in image:
                rng.bit_generator.state = start
                frames.append(self._augmented(frame, rng))
            return np.stack(frames)
        result = self.augment(image[..., 0] if image.shape[2:] == (1,) else image, rng)
        return result.reshape(*result.shape[:2], *image.shape[2:])
