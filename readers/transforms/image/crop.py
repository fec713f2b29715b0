"""Parts of images, at their own scale."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Spec, Traits
from ...errors import DataError, require, require_choice, require_count
from .base import finite_numbers, height_and_width
from .flip import mirrored
from .geometry import IDENTITY, GeometricTransform, Matrix
from .placements import Placements

#: From about this many bytes in an image, a view of each costs less than copying them all at once.
_LARGE_IMAGE = 1 << 16


class _Crop(GeometricTransform):
    padding_mode: Any = "constant"
    fill: Sequence[float] = (0,)

    def __init__(self, source: ReaderBase, size: int | Sequence[int], field: str = "image", **targets: Any) -> None:
        self.height, self.width = height_and_width(size)
        super().__init__(source, field, **targets)

    def output_size(self, height: int | None, width: int | None) -> tuple[int, int]:
        return self.height, self.width

    def cut(self, image: Array, top: int, left: int) -> tuple[Array, Matrix]:
        return self.window(image, top, left, self.height, self.width), ((1, 0, -left), (0, 1, -top))

    def window(self, images: Array, top: int, left: int, rows: int, columns: int) -> Array:
        """A part of an image or a stack: a view, or a padded copy if it reaches over an edge."""
        height, width, channels = images.shape[-3:]
        above, before = max(-top, 0), max(-left, 0)
        inside = images[..., top + above : max(top + rows, 0), left + before : max(left + columns, 0), :]
        if inside.shape[-3:-1] == (rows, columns):
            return inside
        if self.padding_mode != "constant":
            images = images.take(self._sources(height, top, rows), axis=-3)
            return images.take(self._sources(width, left, columns), axis=-2)
        part = np.empty((*images.shape[:-3], rows, columns, channels), images.dtype)
        pixel = self.fill_for(images, self.fill)
        part[...] = pixel[0] if len(pixel) == 1 else np.tile(pixel, (columns, 1))
        part[..., above : above + inside.shape[-3], before : before + inside.shape[-2], :] = inside
        return part

    def _sources(self, length: int, first: int, count: int) -> Array:
        """For each place along one side of a window, the place in the image that it shows."""
        before = max(-first, 0)
        places = np.pad(np.arange(length), (before, max(first + count - length, 0)), self.padding_mode)
        return places[first + before :][:count]

    def check_fit(self, height: int, width: int, advice: str) -> None:
        if self.height > height or self.width > width:
            raise DataError(
                f"the crop size {self.height}x{self.width} exceeds the image, which is {height}x{width}. {advice}",
                "image smaller than the crop",
            )


def _centred(length: int, wanted: int) -> int:
    """Where a centred part starts. An odd pixel, cut off or added, is at the far end."""
    return int((length - wanted) / 2)


class CenterCrop(_Crop):
    """Cuts out the middle of an image, with the offset rounded down. A smaller image is padded with zeros.

    Args:
        size: [height, width], or one number for a square.
        field: The image.

    Example:
        - center_crop: {size: 224}
    """

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        return self.cut(image, _centred(image.shape[-3], self.height), _centred(image.shape[-2], self.width))

    def warp_stack(self, images: Array, draws: Array) -> Array:
        return self.warp(images, ())[0]

    def place(self, places: Placements, draws: Array) -> None:
        top, left = places.each(lambda height, width: (_centred(height, self.height), _centred(width, self.width)))
        places.crop(top, left, self.height, self.width, self.fill if self.padding_mode == "constant" else None)


class RandomCrop(_Crop):
    """Pads an image, and cuts out a part at a random place.

    Args:
        size: [height, width], or one number for a square.
        padding: n, [left and right, top and bottom] or [left, top, right, bottom].
        pad_if_needed: Add a smaller image's shortfall on both sides. Without it, that is a bad sample.
        fill: For `constant`: one value, or one for each channel.
        padding_mode: As in `numpy.pad`.
        field: The image.

    Example:
        - random_crop: {size: 32, padding: 4}
    """

    traits = Traits(draws=2)

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int],
        padding: int | Sequence[int] = 0,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
        field: str = "image",
        **targets: Any,
    ) -> None:
        super().__init__(source, size, field, **targets)
        sides = np.atleast_1d(padding).tolist()
        require(len(sides) in (1, 2, 4), f"padding must be 1, 2 or 4 numbers, not {padding!r}.")
        for side in sides:
            require_count("padding", side, 0)
        require_choice("padding_mode", padding_mode, ("constant", "edge", "reflect", "symmetric"))
        self.padding: list[int] = sides * (4 // len(sides))
        self.pad_if_needed, self.padding_mode, self.fill = pad_if_needed, padding_mode, finite_numbers("fill", fill)

    def _padded(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The top, left, height and width of the padded image."""
        left, top, right, bottom = self.padding
        height, width = height + top + bottom, width + left + right
        if not self.pad_if_needed:
            self.check_fit(height, width, "Resize it first, or set pad_if_needed.")
        rows, columns = max(self.height - height, 0), max(self.width - width, 0)
        return -top - rows, -left - columns, height + 2 * rows, width + 2 * columns

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        top, left, height, width = self._padded(*image.shape[:2])
        down, across = int(draws[0] * (height - self.height + 1)), int(draws[1] * (width - self.width + 1))
        return self.cut(image, top + down, left + across)

    def place(self, places: Placements, draws: Array) -> None:
        top, left, height, width = places.each(self._padded)
        top = top + (draws[:, 0] * (height - self.height + 1)).astype(np.intp)
        left = left + (draws[:, 1] * (width - self.width + 1)).astype(np.intp)
        places.crop(top, left, self.height, self.width, self.fill if self.padding_mode == "constant" else None)

    def warp_stack(self, images: Array, draws: Array) -> Array | None:
        top, left, height, width = self._padded(*images.shape[1:3])
        count, channels = len(images), images.shape[3]
        if height * width * channels > _LARGE_IMAGE:
            return None
        padded = np.ascontiguousarray(self.window(images, top, left, height, width))
        places = height - self.height + 1, width - self.width + 1
        down, across = (draws * places).astype(np.intp).T
        # Every possible crop, as a view in which a whole line is one item: NumPy then copies lines, not bytes.
        shape, strides = (count, *places, self.height), (*padded.strides[:3], padded.strides[1])
        crops: Array = np.ndarray(shape, f"V{self.width * channels}", padded, strides=strides)
        lines: Array = crops[np.arange(count), down, across]
        return lines.view(np.uint8).reshape(count, self.height, self.width, channels)


class FiveCrop(_Crop):
    """Cuts out the corners (top left, top right, bottom left, bottom right) and the centre, each of `size`.

    The result is one 5 x height x width x channels array, which later image steps take as it is.

    Args:
        size: [height, width], or one number.
        field: The image.

    Example:
        - five_crop: {size: 224}
    """

    crops = 5

    @property
    def added_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.crops,)

    def output_spec(self, spec: Spec) -> Spec:
        spec = super().output_spec(spec)
        image = spec[self.field]
        shape = image.shape if len(image.shape) > 2 else (*image.shape, 1)
        spec[self.field] = Field(image.dtype, (*shape[:-3], self.crops, *shape[-3:]))
        if self.moves_polygons(spec):
            shape, depth = spec["polygons"].shape, spec["polygons"].lod_level
            shape = (None, *shape) if depth else (*shape[:-2], self.crops, *shape[-2:])
            spec["polygons"] = Field(np.float32, shape, depth)
        return spec

    def views(self, image: Array) -> list[tuple[Array, Matrix]]:
        """The images to take five crops from."""
        return [(image, IDENTITY)]

    def warp(self, image: Array, draws: Sequence[float]) -> tuple[Array, Matrix]:
        self.check_fit(image.shape[0], image.shape[1], "Resize it first.")
        bottom, right = image.shape[0] - self.height, image.shape[1] - self.width
        corners = (0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)
        crops, matrices = [], []
        for view, matrix in self.views(image):
            for top, left in corners:
                crops.append(self.cut(view, top, left)[0])
                matrices.append(np.subtract(matrix, [[0, 0, left], [0, 0, top]]))
        return np.stack(crops), np.stack(matrices)


class TenCrop(FiveCrop):
    """The crops of `five_crop`, then the same five of the mirrored image, as one array.

    It mirrors left to right, or top to bottom with `vertical_flip`.

    Args:
        size: [height, width], or one number.
        vertical_flip: Mirror top to bottom.
        field: The image.

    Example:
        - ten_crop: {size: 224}
    """

    crops = 10

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int],
        vertical_flip: bool = False,
        field: str = "image",
        **targets: Any,
    ) -> None:
        super().__init__(source, size, field, **targets)
        self.vertical_flip = vertical_flip

    def views(self, image: Array) -> list[tuple[Array, Matrix]]:
        return [(image, IDENTITY), mirrored(image, self.vertical_flip)]
