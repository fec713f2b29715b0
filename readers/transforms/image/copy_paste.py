"""Objects from another image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Sample, Spec
from ...engine.roles import first_boxes
from ...errors import require
from ...host.opencv import cv2
from .composing import Composing, fitted, joined
from .geometry import size_of
from .targets import areas, channels_last, keep_objects

#: OpenCV draws with this many bits for a fraction of a pixel.
_FRACTION_BITS = 4


class CopyPaste(Composing):
    """Pastes objects of a random other image onto this one, with their boxes, labels, masks and points.

    An object is cut along its mask, or else its polygon, or else its box. The other image comes from the steps before
    this one, and is scaled to fit. Masks lose what gets covered, their boxes shrink to match, and an object that is
    wholly covered goes. Crowds are not pasted.

    Args:
        share: The probability of each of the other image's objects.
        max_overlap: An object is left out if its box would cover more than this share of one that is there.
        prob: The share of samples that get a partner.
        bypass: How many of the steps before this one the other image leaves out.
        field: The image.

    Example:
        - copy_paste: {share: 0.5, prob: 0.3}
    """

    def __init__(
        self,
        source: ReaderBase,
        share: float = 0.5,
        max_overlap: float = 0.3,
        prob: float = 1.0,
        bypass: int = 0,
        field: str = "image",
        **targets: Any,
    ) -> None:
        require(0 <= share <= 1 and 0 <= max_overlap <= 1, "share and max_overlap must be from 0 to 1.")
        self.share, self.max_overlap = share, max_overlap
        self.use_composing(field, 1, prob, bypass, targets)
        self.boxes = first_boxes(self.targets) or ""
        require(self.boxes, "copy_paste needs the objects' boxes. Name their field in `boxes`.")
        self.set_traits(needs=(*self.traits.needs, self.boxes))
        self.masks = [name for name, role in self.targets.items() if role.kind == "mask" and role.per_object]

    def output_spec(self, spec: Spec) -> Spec:
        return self.composed_spec(spec, self.image_field(spec).shape[-3:][:2])

    def apply(self, sample: Sample, partners: Sequence[Sample], rng: np.random.Generator) -> Sample:
        image = self.image_of(sample)
        size = size_of(image)
        result = {**self.tile(sample, size, 0, 0, size).sample, self.field: image}
        for partner in partners:
            self.require_alike(sample, partner)
            scaled = fitted(size_of(self.image_of(partner)), *size)
            top, left = rng.integers(np.subtract(size, scaled) + 1).tolist()
            other, window, pixels = self.tile(partner, size, top, left, scaled)
            chosen = self._chosen(result[self.boxes], other, rng)
            if not len(chosen):
                continue
            keep_objects(other, self.targets, len(other[self.boxes]), chosen)
            other[self.boxes] = other[self.boxes][chosen]
            covered = self._covered(other, size)
            result[self.field] = pasted = image.copy()
            np.copyto(np.atleast_3d(pasted)[(..., *window, slice(None))], pixels, where=covered[window][..., None])
            for name in self.id_masks(sample):
                last = channels_last(name, result[name].shape, self.targets[name], size)
                np.copyto(result[name], other[name], where=covered[..., None] if last else covered)
            self._hide(result, covered)
            for name in self.listed(sample):
                if name == self.boxes or (name in self.targets and self.targets[name].per_object):
                    result[name] = joined([result[name], other[name]])
        return result

    def _chosen(self, present: Array, other: Sample, rng: np.random.Generator) -> Array:
        boxes, chosen = other[self.boxes], []
        wanted = (rng.random(len(boxes)) < self.share) & ~np.asarray(other.get("crowd", False), bool)
        for row in np.flatnonzero(wanted).tolist():
            sides = np.minimum(present[:, 2:], boxes[row, 2:]) - np.maximum(present[:, :2], boxes[row, :2])
            if (sides.clip(0).prod(axis=1) <= self.max_overlap * areas(present)).all():
                chosen.append(row)
        return np.array(chosen, np.intp)

    def _covered(self, other: Sample, size: tuple[int, int]) -> Array:
        if masks := [name for name in self.masks if name in other]:
            return np.asarray(other[masks[0]].any(axis=0))
        covered = np.zeros(size, np.uint8)
        if "polygons" in other and "polygons" in self.targets:
            for points in other["polygons"]:  # OpenCV counts from the middle of the first pixel.
                places = np.rint((points - 0.5) * (1 << _FRACTION_BITS)).astype(np.int32)
                cv2.fillPoly(covered, [places], 1, shift=_FRACTION_BITS)
        else:
            for left, top, right, bottom in np.rint(other[self.boxes]).astype(int).tolist():
                covered[top:bottom, left:right] = 1
        return covered.view(bool)

    def _hide(self, sample: Sample, covered: Array) -> None:
        masks = [name for name in self.masks if name in sample]
        if not masks:
            return
        boxes, shapes = sample[self.boxes], sample[masks[0]]
        touched = np.flatnonzero(shapes[:, covered].any(axis=1)).tolist()
        for name in masks:
            sample[name][:, covered] = 0
        stays = np.ones(len(boxes), bool)
        for row in touched:
            left, top, width, height = cv2.boundingRect((shapes[row] != 0).view(np.uint8))
            boxes[row], stays[row] = (left, top, left + width, top + height), width > 0
        keep_objects(sample, self.targets, len(boxes), np.flatnonzero(stays))
        sample[self.boxes] = boxes[stays]
