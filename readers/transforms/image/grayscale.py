"""Images without their colour."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Traits
from ...host.opencv import cv2
from .recolor import Recoloring


class RandomGrayscale(Recoloring):
    """Makes a uint8 image grey. It keeps its number of channels.

    Args:
        prob: The share of images that become grey.
        field: The image.

    Example:
        - random_grayscale: {prob: 0.2}
    """

    traits = Traits(draws=1)

    def __init__(self, source: ReaderBase, prob: float = 0.1, field: str = "image") -> None:
        self.use_field(field, prob)

    def changed(self, image: Array, draws: Sequence[float]) -> Array:
        return np.asarray(cv2.cvtColor(self.gray(image), cv2.COLOR_GRAY2RGB)) if image.shape[2:] == (3,) else image
