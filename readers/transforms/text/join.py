"""Longer text lines from short ones."""

from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec
from ...errors import require, require_count
from ...host.opencv import cv2
from ..image.base import ImageTransform, height_and_width
from ..partners import PartnerTransform


class JoinTextLines(PartnerTransform, ImageTransform):
    """Appends random other text lines to a line's `image` and `label`.

    Put it after `decode_image` and before `encode_text`, and before `shard` if the others are to come from all of the
    data.

    Args:
        size: [height, width]. The parts are scaled to that height, and joining stops at these proportions.
        max_length: Joining stops before the label would be longer.
        prob: The probability that a line gets others.
        count: The most lines to append.
        separator: The text between the labels.
        bypass: The other lines come from the steps before this one, less this many.

    Example:
        - join_text_lines: {size: [48, 320], count: 2}
    """

    def __init__(
        self,
        source: ReaderBase,
        size: Sequence[int] = (32, 320),
        max_length: int = 25,
        prob: float = 0.5,
        count: int = 1,
        separator: str = "",
        bypass: int = 0,
    ) -> None:
        self.use_field("image")
        self.set_traits(needs=("image", "label"))
        self.use_partners(count, prob, bypass)
        require_count("max_length", max_length)
        self.height, self.width = height_and_width(size)
        self.max_length, self.separator = max_length, separator

    def output_spec(self, spec: Spec) -> Spec:
        image = self.image_field(spec)
        return {**spec, "image": Field(image.dtype, (None, None, *image.shape[2:]))}

    def apply(self, sample: Sample, partners: Sequence[Sample]) -> Sample:
        require(isinstance(sample["label"], str), f"{self.step_name} needs text labels. Put it before their encoder.")
        for partner in partners:
            label, parts = (
                sample["label"] + self.separator + partner["label"],
                [*map(self.image_of, (sample, partner))],
            )
            shares = [image.shape[1] / image.shape[0] for image in parts]
            if len(label) > self.max_length or sum(shares) > self.width / self.height:
                break
            sample.update(image=np.concatenate(list(map(self._scaled, parts, shares)), axis=1), label=label)
        return sample

    def _scaled(self, image: Array, share: float) -> Array:
        scaled = cv2.resize(image, (max(1, round(share * self.height)), self.height))
        return np.asarray(scaled).reshape(self.height, -1, *image.shape[2:])
