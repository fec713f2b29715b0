"""Pixels into a model's input."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Column, Field, Job, Role, Sample, Spec, Traits, pixels_of, roles_of
from ...errors import ConfigError, require, require_choice
from ...kernels.render import channel_levels
from .base import ImageTransform, finite_numbers, was_given
from .fusable import is_unaltered
from .fusion import Fusion, may_fuse
from .levels import Levels, LevelWriter
from .resize_pad import ResizePad

#: A mean or std above this is not one of values from 0 to 1.
_MOST_FOR_UNIT_RANGE = 10
#: Resampling and noise leave floats this far above 255.
_MOST_LEVEL = 400


class Normalize(ImageTransform):
    """Maps each value v to `(v * scale - mean) / std` as float32, and puts the channels first unless `layout` is HWC.

    Axes before the height, as in a batch or a clip, are kept.

    Args:
        mean: One number, or one for each channel.
        std: The same.
        scale: Unless given, 1/255, or 1 if `mean` or `std` is above 10 and so counts in levels. Images that are not
            from 0 to 255, such as floats up to 1, need it.
        layout: The order of channels, height and width in the result.
        padding: After `resize_pad`, the value that the padded columns get. Without it they are treated as pixels.
        field: The image.

    Example:
        - normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    """

    traits = Traits(unsaved=("scale",))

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
        means, stds = finite_numbers("mean", mean), finite_numbers("std", std)
        require(1 in (len(means), len(stds)) or len(means) == len(stds), "mean and std differ in length.")
        require(min(stds) > 0, f"std must be above 0, not {std}.")
        self.mean, self.std = (array.copy() for array in np.broadcast_arrays(means, stds))
        usual = scale == 1 / 255 and not was_given(self, "scale")
        self.expects_bytes = usual and max(*means, *stds) <= _MOST_FOR_UNIT_RANGE
        scale = 1 if usual and not self.expects_bytes else scale
        self.scale, self.layout, self.padding = finite_numbers("scale", scale)[0], layout, padding
        self.channels_first = layout == "CHW"
        self.levels = [Levels(scale / std, -mean / std) for mean, std in zip(self.mean, self.std, strict=True)]
        roles = roles_of(self)
        if field not in roles or not roles[field].moves:
            pixels = pixels_of(roles, field)._replace(channels_first=self.channels_first, levels=self._levels_to_undo())
            self.set_traits(roles={field: Role("image", pixels=pixels)})
        self.set_traits(fresh=(field,))
        if padding is not None:
            self.set_traits(needs=(field, "valid_width"))
            moves = [step for step in self.earlier_steps() if step.traits.moves]
            if any(padded := [isinstance(step, ResizePad) for step in moves]):
                require(
                    padded[0],
                    f"{moves[0].step_name} moves the padding, so valid_width no longer marks it. "
                    "Put that step before resize_pad.",
                )

    def _levels_to_undo(self) -> tuple[Array, Array, float] | None:
        return self.mean, self.std, self.scale

    def _shape(self, shape: Sequence[int | None]) -> tuple[int, ...]:
        *leading, height, width, channels = (*shape, 1) if len(shape) == 2 else shape
        if channels is not None and len(self.mean) not in (1, channels):
            raise ConfigError(
                f"{self.step_name} has {len(self.mean)} means, but the image has the shape {tuple(shape)}. "
                "It expects the channels last."
            )
        inner = (channels, height, width) if self.channels_first else (height, width, channels)
        return (*leading, *inner)  # type: ignore[arg-type]

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.float32, self._shape(self.image_field(spec).shape))}

    def _from_other_dtype(self, image: Array) -> Array:
        # A dark image of whole levels stays below 1 too, so it takes a fraction to tell.
        if (
            self.expects_bytes
            and image.dtype != bool
            and ((most := image.max()) > _MOST_LEVEL or (most <= 1.01 and (image % 1).any()))
        ):
            raise ConfigError(
                f"{self.step_name} got {image.dtype} values up to {most:g}, and by default it expects them to run to "
                "255. Set `scale` to 1 over the value that is white: 1 for floats up to 1."
            )
        return np.asarray((image.astype(np.float64) * self.scale - self.mean) / self.std, np.float32)

    def apply(self, sample: Sample) -> Sample:
        image = self.image_of(sample)
        self._shape(image.shape)
        image = image[..., None] if image.ndim == 2 else image
        if image.dtype == np.uint8:
            planes = zip(np.moveaxis(image, -1, 0), itertools.cycle(self.levels))
            result = np.stack([levels.table[plane] for plane, levels in planes], axis=-1)
        else:
            result = self._from_other_dtype(image)
        if self.padding is not None:
            widths = np.asarray(sample["valid_width"])
            widths = widths.reshape(widths.shape + (1,) * (result.ndim - widths.ndim))
            np.copyto(result, self.padding, where=np.arange(result.shape[-2])[:, None] >= widths)
        sample[self.field] = np.ascontiguousarray(np.moveaxis(result, -1, -3) if self.channels_first else result)
        return sample

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if may_fuse(self, job) and is_unaltered(self, "_kernel_levels"):
            return Fusion(self, normalizes=True).load_rows(tickets, job)
        return super().load_rows(tickets, job)

    def _kernel_levels(self, channels: int, fill: tuple[float, ...]) -> Array:
        """The levels as the fused kernel takes them, for images that were padded with `fill`."""
        made = vars(self).setdefault("_made_levels", {})
        if (key := (channels, fill, self.padding)) not in made:
            made[key] = self._new_levels(channels, fill)
        return made[key]  # type: ignore[no-any-return]

    def _new_levels(self, channels: int, fill: tuple[float, ...]) -> Array:
        rows = []
        for channel in range(channels):
            levels = self.levels[channel % len(self.levels)]
            padding = levels.table[int(fill[channel % len(fill)])] if self.padding is None else self.padding
            rows.append(channel_levels(levels.terms, padding, levels.table))
        return np.concatenate(rows)

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        stack = self.stack_of(chunk)
        images: Column
        if stack is not None:
            images, shapes = stack, {stack.shape[1:]}
        else:
            images = [np.atleast_3d(self.image_of({self.field: value})) for value in chunk.columns[self.field]]
            shapes = {image.shape for image in images}
            if any(image.dtype != np.uint8 for image in images):
                return None
        if any(shape[-1] > 4 for shape in shapes):  # OpenCV takes many channels for another axis.
            return None
        out: Column
        if len(shapes) == 1:
            out = job.empty(self.facts.uid, (len(chunk), *self._shape(*shapes)), np.float32)
        else:
            out = [np.empty(self._shape(image.shape), np.float32) for image in images]
        writer = LevelWriter(self.levels, self.channels_first)
        if self.padding is not None:
            widths = np.asarray(chunk.columns["valid_width"]).tolist()
            for image, planes, width in zip(images, out, widths, strict=True):
                writer.write_padded(image, planes, width, self.padding)
        elif stack is not None:
            writer.write(stack, np.asarray(out))
        else:
            for image, planes in zip(images, out, strict=True):
                writer.write(image, planes)
        return chunk.updated({self.field: out})


class ToTensor(Normalize):
    """Makes an image float32 with the channels first. uint8 is divided by 255, and other dtypes keep their values.

    `normalize` does this too, so use one or the other.

    Args:
        field: The image.

    Example:
        - to_tensor
    """

    def __init__(self, source: ReaderBase, field: str = "image") -> None:
        super().__init__(source, mean=0, std=1, field=field)

    def _levels_to_undo(self) -> None:
        """It scales only some dtypes."""

    def _from_other_dtype(self, image: Array) -> Array:
        return image.astype(np.float32)
