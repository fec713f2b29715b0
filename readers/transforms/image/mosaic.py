"""Four images in one."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Sample, Spec
from ...errors import require
from .base import finite_numbers, height_and_width, interval
from .composing import Composing, fitted, joined
from .geometry import fill_pixel, size_of
from .targets import channels_last


class Mosaic(Composing):
    """Lays an image and three random others around a random point, with their boxes, labels, masks and points.

    Each is scaled to fit half of `size`, and what reaches over the edge is cut off. The others come from the steps
    before this one, so put it after `split` and `decode_image`. For YOLO's recipe, make it twice the model's size, and
    let `random_affine` cut that out.

    Args:
        size: That of the result: [height, width], or one number.
        center: [min, max] of the point's place, as shares of the size.
        prob: The share of samples that get partners. Each of the others lies alone in the middle, at the same scale.
        fill: For what no image covers: one value, or one for each channel.
        bypass: How many of the steps before this one the others leave out.
        field: The image.

    Example:
        - mosaic: {size: 1280}
        - random_affine: {size: 640, translate: 0.1, scale: 0.5, min_visibility: 0.1}
    """

    def __init__(
        self,
        source: ReaderBase,
        size: int | Sequence[int],
        center: Sequence[float] = (0.25, 0.75),
        prob: float = 1.0,
        fill: float | Sequence[float] = 114,
        bypass: int = 0,
        field: str = "image",
        **targets: Any,
    ) -> None:
        self.size, self.center = height_and_width(size), interval("center", center, 0, 1)
        require(min(self.size) > 1, "size must be 2 or more.")
        self.fill = finite_numbers("fill", fill)
        self.use_composing(field, 3, prob, bypass, targets)

    def output_spec(self, spec: Spec) -> Spec:
        return self.composed_spec(spec, self.size)

    def apply(self, sample: Sample, partners: Sequence[Sample], rng: np.random.Generator) -> Sample:
        image, (height, width) = self.image_of(sample), self.size
        y, x = (rng.uniform(*self.center, 2) * self.size).astype(int).tolist()
        tiles = []
        for corner, each in zip(rng.permutation(4).tolist(), (sample, *partners), strict=False):
            self.require_alike(sample, each)
            rows, columns = fitted(size_of(self.image_of(each)), height // 2, width // 2)
            top, left = y - rows * (corner < 2), x - columns * (corner % 2 == 0)
            if not partners:
                top, left = (height - rows) // 2, (width - columns) // 2
            tiles.append(self.tile(each, self.size, top, left, (rows, columns)))
        first = tiles[0].pixels
        canvas = np.empty((*first.shape[:-3], height, width, first.shape[-1]), first.dtype)
        line = np.tile(np.broadcast_to(fill_pixel(self, first, self.fill), first.shape[-1]), (width, 1))
        for top, bottom in itertools.pairwise(sorted({0, height, *(end for t in tiles for end in _ends(t.window[0]))})):
            # Within such a band, the tiles meet side by side.
            ends = [end for t in tiles if t.window[0].start <= top < t.window[0].stop for end in _ends(t.window[1])]
            left, right = min(ends, default=0), max(ends, default=0)
            canvas[..., top:bottom, :left, :], canvas[..., top:bottom, right:, :] = line[:left], line[right:]
        result = tiles[0].sample
        for tile in tiles:
            canvas[(..., *tile.window, slice(None))] = tile.pixels
            for name in self.id_masks(sample):
                last = channels_last(name, result[name].shape, self.targets[name], self.size)
                window = (..., *tile.window, *[slice(None)] * last)
                result[name][window] = tile.sample[name][window]
        result.update({name: joined([tile.sample[name] for tile in tiles]) for name in self.listed(sample)})
        return {**result, self.field: canvas[..., 0] if image.ndim == 2 else canvas}


def _ends(span: slice) -> tuple[int, int]:
    return span.start, span.stop
