"""Encoded bytes into pixels."""

from typing import Literal

import numpy as np
import simplejpeg

from ...base import ReaderBase
from ...chunk import Array, Sample
from ...errors import DataError, require_choice
from ...opencv import cv2
from ...spec import Field, Spec
from .base import ImageTransform


class DecodeImage(ImageTransform):
    """Turns an encoded image into a height x width x channels uint8 array. The format is told by content."""

    def __init__(self, source: ReaderBase, color: Literal["rgb", "bgr", "gray"] = "rgb", field: str = "image") -> None:
        require_choice("color", color, ("rgb", "bgr", "gray"))
        self.use_field(field)
        self.color = color

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.uint8, (None, None, 1 if self.color == "gray" else 3))}

    def apply(self, sample: Sample) -> Sample:
        sample[self.field] = self._decode(bytes(sample[self.field]))
        return sample

    def _decode(self, data: bytes) -> Array:
        if data.startswith(b"\xff\xd8"):
            try:
                return np.asarray(simplejpeg.decode_jpeg(data, self.color))
            except ValueError as error:
                raise DataError(f"the JPEG is damaged ({error}).", "damaged image") from None
        flag = cv2.IMREAD_GRAYSCALE if self.color == "gray" else cv2.IMREAD_COLOR
        image: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), flag) if data else None
        if image is None:
            raise DataError(f"these {len(data)} bytes are no image, or a damaged one.", "damaged image")
        if self.color == "gray":
            return image[..., None]
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if self.color == "rgb" else image  # type: ignore[no-any-return]
