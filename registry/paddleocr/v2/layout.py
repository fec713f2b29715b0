"""The operators that give images their final size and order of axes."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ....readers import DecodeImage, Field, ReaderBase, Transform
from ....readers.engine import Array, Chunk, Job, Sample, Spec
from ....readers.errors import require
from ....readers.host.opencv import cv2
from ....readers.transforms.image.base import ImageTransform, height_and_width


class ColorImageStep(ImageTransform):
    """An operator on `image` as PaddleOCR decodes it: uint8, with three channels last."""

    def __init__(self, source: ReaderBase) -> None:
        self.use_field("image")

    def image_of(self, sample: Sample) -> Array:
        image = super().image_of(sample)
        require(
            image.dtype == np.uint8 and image.shape[2:] == (3,),
            f"{self.step_name} needs an 8-bit image of three channels, last. Put it between DecodeImage and the "
            "operator that normalises.",
        )
        return image

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, "image": Field(np.uint8, (None, None, 3))}


class DecodeGrey(DecodeImage):
    """The decoder's own grey, in three channels."""

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, "image": Field(np.uint8, (None, None, 3))}

    def apply(self, sample: Sample) -> Sample:
        data = sample["image"]
        grey = super().apply(sample)["image"]
        if bytes(data[:4]) == b"\x89PNG":  # Now known to be sound. libpng's grey may be a level below ours.
            flags = cv2.IMREAD_GRAYSCALE | (0 if self.exif else cv2.IMREAD_IGNORE_ORIENTATION)
            grey = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        return {**sample, "image": cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)}


class MoveChannels(Transform):
    needs = ("image",)

    def __init__(self, source: ReaderBase, first: bool) -> None:
        self.axes = (2, 0, 1) if first else (1, 2, 0)

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, "image": Field(spec["image"].dtype, [spec["image"].shape[axis] for axis in self.axes])}

    def apply(self, sample: Sample) -> Sample:
        require(np.ndim(sample["image"]) == 3, f"{self.step_name} needs a decoded image with three axes.")
        return {**sample, "image": np.asarray(sample["image"]).transpose(self.axes)}


class FitLine(ColorImageStep):
    """What `resize_pad` does not do: `stretch` a line to the full width, or `widen` the canvas for a long one.

    With `turns`, the result is a stack of the line, turned clockwise by those quarters, and `label` numbers them.
    """

    def __init__(
        self,
        source: ReaderBase,
        size: Sequence[int],
        how: Literal["pad", "stretch", "widen"],
        turns: Sequence[int] = (),
    ) -> None:
        super().__init__(source)
        (self.height, self.width), self.how, self.turns = height_and_width(size), how, turns

    def output_spec(self, spec: Spec) -> Spec:
        stack = [len(self.turns)] if len(self.turns) > 1 else []
        image = Field(np.uint8, (*stack, self.height, None if self.how == "widen" else self.width, 3))
        label = {"label": Field(np.int64, stack)} if self.turns else {}
        return {**spec, "image": image, "valid_width": Field(np.int64, stack), **label}

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        if len(self.turns) > 1:
            images, widths = zip(*(self._fitted(np.rot90(image, -turn)) for turn in self.turns), strict=True)
            label = np.arange(len(images), dtype=np.int64)
            return {**sample, "image": np.stack(images), "valid_width": np.array(widths, np.int64), "label": label}
        sample["image"], sample["valid_width"] = self._fitted(image)
        return {**sample, "label": 0} if self.turns else sample

    def _fitted(self, image: Array) -> tuple[Array, int]:
        share, whole = image.shape[1] / image.shape[0], self.width
        if self.how == "widen":
            whole = int(self.height * max(self.width / self.height, share))
        used = whole if self.how == "stretch" else min(whole, math.ceil(self.height * share))
        canvas = np.zeros((self.height, whole, 3), np.uint8)
        canvas[:, :used] = cv2.resize(image, (used, self.height))
        return canvas, used


class ValidRatio(Transform):
    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, "valid_ratio": Field(np.float64)}

    def apply(self, sample: Sample) -> Sample:
        return {**sample, "valid_ratio": float(sample["valid_width"] / sample["image"].shape[-1])}

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk:
        widths = [image.shape[-1] for image in chunk.columns["image"]]
        return chunk.updated({"valid_ratio": np.divide(chunk.columns["valid_width"], widths).tolist()})


class ResizePage(ColorImageStep):
    """DetResizeForTest. `rule` is `fixed` or `height` for a size, and else says which side `side` is a limit to."""

    def __init__(
        self,
        source: ReaderBase,
        rule: Literal["fixed", "height", "min", "max", "resize_long", "long_by_128"],
        side: int | Sequence[int],
        max_side: int = 4000,
    ) -> None:
        super().__init__(source)
        self.rule, self.size, self.max_side = rule, height_and_width(side, "The size"), max_side

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), "shape": Field(np.float64, [4])}

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        given = image.shape[:2]
        if sum(given) < 64:
            image = np.pad(image, [*((0, max(0, 32 - side)) for side in given), (0, 0)])
        height, width = self._size(*image.shape[:2])
        shape = np.array([*given, height / image.shape[0], width / image.shape[1]])
        return {**sample, "image": cv2.resize(image, (width, height)), "shape": shape}

    def _size(self, height: int, width: int) -> Sequence[int]:
        limit = self.size[0]
        if self.rule == "fixed":
            return self.size
        if self.rule == "height":
            return limit, 32 * math.ceil(width * limit / height / 32)
        scale = limit / max(height, width)
        if self.rule == "long_by_128":
            return [128 * max(1, math.ceil(int(side * scale) / 128)) for side in (height, width)]
        scale = {"min": max(1, limit / min(height, width)), "max": min(1, scale), "resize_long": scale}[self.rule]
        sides = [int(side * scale) for side in (height, width)]
        if max(sides) > self.max_side:
            sides = [int(side * (self.max_side / max(sides))) for side in sides]
        return [max(32, 32 * round(side / 32)) for side in sides]
