"""Images with their bright values inverted."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Traits
from ...errors import require
from .recolor import Recoloring


class RandomSolarize(Recoloring):
    """Inverts the values of a uint8 image that are at `threshold` or above.

    Args:
        threshold: A level from 0 to 256.
        prob: The share of images that are solarised.
        field: The image.

    Example:
        - random_solarize: {prob: 0.2}
    """

    traits = Traits(draws=1)

    def __init__(self, source: ReaderBase, threshold: int = 128, prob: float = 0.5, field: str = "image") -> None:
        self.use_field(field, prob)
        require(threshold in range(257), f"threshold is a whole level from 0 to 256, not {threshold!r}.")
        self.threshold = threshold

    def changed(self, image: Array, draws: Sequence[float]) -> Array:
        return image if self.threshold > 255 else image ^ ((image >= self.threshold).view(np.uint8) * np.uint8(255))
