"""EastRandomCropData, which cuts between text, and RandomCrop, which may cut through it."""

from collections.abc import Sequence

import numpy as np

from ....readers import Field, ReaderBase
from ....readers.engine import Array, Sample, Spec
from ....readers.errors import require, require_count
from ....readers.host.opencv import cv2
from ....readers.transforms.detection.outline import Outline, stacked, touching
from ....readers.transforms.detection.polygons import clipper
from ....readers.transforms.image.base import height_and_width
from .moves import Move, MovedPage, moved
from .page_augment import PageStep

#: Clipper works on integers, so polygons are cut on a grid this much finer than the pixels.
_SUBPIXELS = 1024
_LEAST_AREA, _LEAST_SIDE = 80, 0.35


class _Crop(PageStep):
    """Makes the `moves` of an IaaAugment right before it too, to spare most of their work. Sizes are x, y."""

    def __init__(
        self,
        source: ReaderBase,
        size: Sequence[int],
        max_tries: int,
        min_crop_side_ratio: float,
        keep_ratio: bool,
        moves: Sequence[Move] = (),
    ) -> None:
        super().__init__(source)
        require_count("max_tries", max_tries, 0)
        require(0 <= min_crop_side_ratio <= 1, f"min_crop_side_ratio must be from 0 to 1, not {min_crop_side_ratio}.")
        self.size, self.moves = np.array(height_and_width(size)), moves
        self.tries, self.least, self.keep_ratio = max_tries, min_crop_side_ratio, keep_ratio

    def output_spec(self, spec: Spec) -> Spec:
        return {**super().output_spec(spec), "image": Field(np.uint8, (*self.size[::-1].tolist(), 3))}

    def _page(self, sample: Sample, rng: np.random.Generator) -> tuple[MovedPage, Array]:
        image = MovedPage(self.image_of(sample), self.moves, rng)
        return image, moved(stacked(sample["polygons"]), image.matrix)

    def _scaling(self, extent: Array, most: float) -> tuple[Array, Array]:
        """The factors for a crop's points, and its new size."""
        if not self.keep_ratio:
            return self.size / extent, self.size
        scale = min(most, *(self.size / extent))
        return np.full(2, scale), np.maximum(1, (extent * scale).astype(int))

    def _placed(self, image: MovedPage, low: Array, high: Array, size: Array, offset: Sequence[int]) -> Array:
        (left, top), (width, height) = offset, size.tolist()
        canvas = np.zeros((self.size[1], self.size[0], 3), np.uint8)
        cv2.resize(image.part(low, high), (width, height), dst=canvas[top : top + height, left : left + width])
        return canvas


class CropBetweenText(_Crop):
    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image, polygons = self._page(sample, rng)
        low, high = self._window(polygons[~np.asarray(sample["ignore"], bool)], image.size, rng)
        scale, size = self._scaling(high - low, np.inf)
        polygons = (polygons - low) * scale
        canvas = self._placed(image, low, high, size, (0, 0))
        return self.changed(sample, canvas, polygons, touching(polygons, np.zeros(2), size))

    def _window(self, cared: Array, page: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        free = [_free(cared[..., axis], side) for axis, side in enumerate(page.tolist())]
        if all(map(len, free)):
            low, high = np.stack([_cuts(places, self.tries, rng) for places in free], axis=-1)
            good = (high - low >= np.maximum(1, self.least * page)).all(axis=1) & touching(cared, low, high).any(axis=1)
            if good.any():
                return low[good.argmax()], high[good.argmax()]
        return np.zeros(2, int), page


def _free(coordinates: Array, side: int) -> Array:
    free, ends = np.ones(side, bool), np.rint(coordinates).clip(0, side).astype(int)
    for first, end in zip(ends.min(axis=1).tolist(), ends.max(axis=1).tolist(), strict=True):
        free[first:end] = False
    return np.flatnonzero(free)


def _cuts(free: Array, tries: int, rng: np.random.Generator) -> Array:
    """Two sorted cuts for each try. Among three or more gaps, each is as likely as any other, however wide."""
    bounds = np.concatenate([[0], np.flatnonzero(np.diff(free) > 1) + 1, [len(free)]])
    bounds = bounds if len(bounds) > 3 else bounds[[0, -1]]
    gaps = rng.integers(len(bounds) - 1, size=(2, tries))
    return np.sort(free[rng.integers(bounds[gaps], bounds[gaps + 1])], axis=0)


class CropThroughText(_Crop):
    """A polygon of which too little is left is ignored, so that its remains are not learnt as background."""

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image, polygons = self._page(sample, rng)
        ignore, page = np.array(sample["ignore"], bool), image.size
        low, high, kept = np.zeros(2, int), page, np.ones(len(polygons), bool)
        shortest = np.minimum((self.least * page).astype(int), self.size).clip(1)
        for _ in range(0 if ignore.all() else self.tries):
            extent = np.minimum(page, rng.integers(shortest, 3 * self.size + 1))
            first = rng.integers(page - extent + 1)
            if survivors := _survivors(polygons, ~ignore, first, first + extent):
                low, high = first, first + extent
                kept = touching(polygons, low, high)
                ignore[[at for at in range(len(ignore)) if at not in survivors]] = True
                polygons = stacked([survivors.get(at, points) for at, points in enumerate(polygons)])
                break
        kept &= ~ignore | touching(polygons, low, high)
        scale, size = self._scaling(high - low, 1)
        offset = rng.integers(self.size - size + 1)
        polygons = (polygons - low) * scale + offset
        polygons[ignore] = polygons[ignore].clip(0, self.size)
        canvas = self._placed(image, low, high, size, offset.tolist())
        return self.changed({**sample, "ignore": ignore}, canvas, polygons, kept)


def _survivors(polygons: Array, cared: Array, low: Array, high: Array) -> dict[int, Array]:
    inside = np.asarray(((polygons >= low) & (polygons <= high)).all(axis=(1, 2)))
    near = np.flatnonzero(cared & touching(polygons, low, high)).tolist()
    left = {at: polygons[at] if inside[at] else _cut(polygons[at], low, high) for at in near}
    return {at: points for at, points in left.items() if points is not None}


def _cut(points: Array, low: Array, high: Array) -> Array | None:
    """A polygon's part within the window, with at most four corners, if enough of it is left."""
    library, path = clipper(), np.rint(points * _SUBPIXELS).astype(np.int64).tolist()
    if len(library.SimplifyPolygon(path)) != 1:
        return None
    cutter, (left, top), (right, bottom) = (
        library.Pyclipper(),
        (low * _SUBPIXELS).tolist(),
        (high * _SUBPIXELS).tolist(),
    )
    cutter.AddPath(path, library.PT_SUBJECT)
    cutter.AddPath([[left, top], [right, top], [right, bottom], [left, bottom]], library.PT_CLIP)
    pieces: list[list[list[int]]] = cutter.Execute(library.CT_INTERSECTION)
    largest = max(pieces, key=lambda piece: abs(library.Area(piece)), default=[])
    if len(largest) <= 3:
        return None
    part = _simplified((np.array(largest) / _SUBPIXELS).astype(np.float32))
    if len(part) < 3 or Outline(part).area < _LEAST_AREA:
        return None
    sides = [min(cv2.minAreaRect(part)[1]), *(np.hypot(*(part - np.roll(part, 1, 0)).T) if len(part) == 4 else ())]
    return part if min(sides) >= _LEAST_SIDE * min(cv2.minAreaRect(points.astype(np.float32))[1]) else None


def _simplified(points: Array) -> Array:
    """Douglas-Peucker, with the least tolerance that leaves at most four corners."""
    best, low, high = points, 0.0, float(cv2.arcLength(points, True))
    for _ in range(20 if len(points) > 4 else 0):
        middle = (low + high) / 2
        simpler = cv2.approxPolyDP(points, middle, True)[:, 0]
        best, low, high = (simpler, low, middle) if len(simpler) <= 4 else (best, middle, high)
    return best
