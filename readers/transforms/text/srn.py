"""The inputs of SRN, the semantic reasoning network."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Field, Sample, Spec, describe
from ...errors import require, require_choice, require_count
from ...host.opencv import cv2
from ..image.base import ImageTransform, height_and_width


class SRNInputs(ImageTransform):
    """Makes an image SRN's input: float32 grey values from 0 to 255, shaped 1 x height x width.

    Adds the constants `encoder_word_pos`, `gsrm_word_pos`, `bias1` and `bias2`. After `encode_text`, whose `pad_value`
    must be SRN's end mark, it adds `lbl_weight`: 1 on the characters, and the end mark's id after them.

    Args:
        size: [height, width]. The text is resized to 1, 2 or 3 times the height, or else to the full width.
        num_heads: The model's number of attention heads.
        max_length: The longest label.
        color: The order of the image's channels.
        field: The image.

    Example:
        - srn_inputs: {size: [64, 256]}
    """

    def __init__(
        self,
        source: ReaderBase,
        size: Sequence[int],
        num_heads: int = 8,
        max_length: int = 25,
        color: Literal["rgb", "bgr"] = "rgb",
        field: str = "image",
    ) -> None:
        self.use_field(field)
        self.height, self.width = height_and_width(size)
        require_count("num_heads", num_heads)
        require_count("max_length", max_length)
        require_choice("color", color, ("rgb", "bgr"))
        self.max_length, self.color = max_length, color
        later = np.tile(np.triu(np.full((max_length, max_length), -1e9), 1), (num_heads, 1, 1))
        self.constants = {
            "encoder_word_pos": np.arange(self.height * self.width // 64, dtype=np.int64)[:, None],
            "gsrm_word_pos": np.arange(max_length, dtype=np.int64)[:, None],
            "bias1": later,
            "bias2": later.transpose(0, 2, 1).copy(),
        }

    def output_spec(self, spec: Spec) -> Spec:
        made = {name: describe(value) for name, value in self.constants.items()}
        if "label_length" in spec:
            made["lbl_weight"] = Field(np.int64, [self.max_length])
        return {**spec, self.field: Field(np.float32, (1, self.height, self.width)), **made}

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        require(
            image.shape[2:] in ((), (1,), (3,), (4,)) and image.dtype in (np.uint8, np.float32),
            f"{self.step_name} needs one grey or colour image. Put it after decode_image, and before batch.",
        )
        heights = -(-image.shape[1] // image.shape[0])
        width = min(self.width, heights * self.height) if heights <= 3 else self.width
        image = cv2.resize(image, (width, self.height))
        if image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if self.color == "bgr" else cv2.COLOR_RGB2GRAY)
        sample[self.field] = np.zeros((1, self.height, self.width), np.float32)
        sample[self.field][0, :, :width] = image
        sample.update({name: value.copy() for name, value in self.constants.items()})
        if "label_length" in sample:
            label = sample["label"]
            require(len(label) == self.max_length, f"{self.step_name} and encode_text need the same max_length.")
            sample["lbl_weight"] = np.where(np.arange(len(label)) < sample["label_length"], 1, label)
        return sample
