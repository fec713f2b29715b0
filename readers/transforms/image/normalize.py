"""Pixels into a model's input."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...base import ReaderBase
from ...chunk import Array, Chunk, Sample
from ...errors import ConfigError, require, require_choice
from ...job import Job
from ...opencv import cv2
from ...spec import Field, Spec
from .base import ImageTransform


class Normalize(ImageTransform):
    """Maps each value v to `(v * scale - mean) / std` as float32, and puts the channels first unless `layout` is HWC.

    `mean` and `std` are one number, or one per channel. After `resize_pad`, `padding` is the value that the padded
    columns get; without it they are treated as pixels. Axes before the height, as in a batch, are kept.
    """

    def __init__(
        self,
        source: ReaderBase,
        mean: float | Sequence[float] = 0.5,
        std: float | Sequence[float] = 0.5,
        scale: float = 1 / 255,
        layout: Literal["CHW", "HWC"] = "CHW",
        padding: float | None = None,
        field: str = "image",
    ) -> None:
        require_choice("layout", layout, ("CHW", "HWC"))
        self.use_field(field)
        means, stds = np.atleast_1d(np.asarray(mean, np.float64)), np.atleast_1d(np.asarray(std, np.float64))
        require(1 in (len(means), len(stds)) or len(means) == len(stds), "mean and std differ in length.")
        require(len(stds) and (stds > 0).all(), f"std must be above 0, not {std}.")
        self.mean, self.std = (array.copy() for array in np.broadcast_arrays(means, stds))
        self.scale, self.layout, self.padding = scale, layout, padding
        # A look-up gives the same bits on every CPU; OpenCV's arithmetic rounds differently at the ends of rows.
        self.tables = list(np.ascontiguousarray(self._formula(np.arange(256)[:, None]).T))
        if padding is not None:
            self.needs = (field, "valid_width")

    def _formula(self, values: Array) -> Array:
        return np.asarray((values.astype(np.float64) * self.scale - self.mean) / self.std, np.float32)

    def _shape(self, shape: Sequence[int | None]) -> tuple[int, ...]:
        *leading, height, width, channels = (*shape, 1) if len(shape) == 2 else shape
        if channels is not None and len(self.mean) not in (1, channels):
            raise ConfigError(
                f"{self.step_name} has {len(self.mean)} means, but the image has the shape {tuple(shape)}. "
                "It expects the channels last."
            )
        inner = (channels, height, width) if self.layout == "CHW" else (height, width, channels)
        return (*leading, *inner)  # type: ignore[arg-type]

    def output_spec(self, spec: Spec) -> Spec:
        image = spec[self.field]
        require(len(image.shape) >= 2, f"{self.step_name} needs a decoded image. Put decode_image before it.")
        return {**spec, self.field: Field(np.float32, self._shape(image.shape))}

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        self._shape(image.shape)
        result = self._formula(image[..., None] if image.ndim == 2 else image)
        if self.padding is not None:
            padded = np.arange(result.shape[-2]) >= np.asarray(sample["valid_width"])[..., None]
            np.copyto(result, self.padding, where=padded[..., None, :, None])
        sample[self.field] = np.ascontiguousarray(np.moveaxis(result, -1, -3) if self.layout == "CHW" else result)
        return sample

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        images = chunk.columns[self.field]
        shape = images[0].shape
        alike = isinstance(images, np.ndarray) or all(i.shape == shape and i.dtype == np.uint8 for i in images)
        if self.layout != "CHW" or len(shape) != 3 or images[0].dtype != np.uint8 or not alike:
            return None
        out = job.empty(self.uid, (len(chunk), *self._shape(shape)), np.float32)
        tables = self.tables * (shape[2] // len(self.tables))
        widths = [shape[1]] * len(chunk) if self.padding is None else chunk.columns["valid_width"]
        for image, planes, width in zip(images, out, widths, strict=True):
            if width < shape[1]:
                planes[:, :, width:] = self.padding
                image, planes = image[:, :width], planes[:, :, :width]
            for channel, plane in enumerate(cv2.split(image)):
                cv2.LUT(plane, tables[channel], dst=planes[channel])
        return chunk.updated({self.field: out})
