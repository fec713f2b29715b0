"""More text on a page, cut from another."""

import math
from collections.abc import Sequence

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Sample, Spec
from ...errors import require
from ...host.opencv import cv2
from ..image.base import ImageTransform
from ..partners import PartnerTransform
from .outline import stacked, touching
from .polygons import polygons_of

_MOST_PASTED, _TRIES = 30, 50


class PasteText(PartnerTransform, ImageTransform):
    """Cuts polygons of text from a random other page, and pastes them at random places and angles.

    Their `polygons`, `texts` and `ignore` flags are appended, and all polygons are then clipped to the page. The other
    page has only quadrilaterals.

    Args:
        share: The share of the other page's polygons to take: at least 1, and at most 30.
        avoid_text: Leave out a patch that finds no place clear of all polygons.
        prob: The probability that a page gets any.
        bypass: The other page comes from the steps before this one, less this many.

    Example:
        - paste_text: {share: 0.2}
    """

    def __init__(
        self, source: ReaderBase, share: float = 0.2, avoid_text: bool = True, prob: float = 1.0, bypass: int = 0
    ) -> None:
        self.use_field("image")
        self.set_traits(needs=("image", "polygons", "texts", "ignore"))
        self.use_partners(1, prob, bypass)
        require(share >= 0, f"The share of polygons to paste cannot be {share}.")
        self.share, self.avoid_text = share, avoid_text

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, "image": self.image_field(spec)}

    def suits(self, partner: Sample) -> bool:
        require(
            "polygons" in partner,
            f"{self.step_name} gets pages without polygons to cut from. Lower bypass, or raise ext_op_transform_idx.",
        )
        return bool(stacked(partner["polygons"]).shape[1] == 4)

    def apply(self, sample: Sample, partners: Sequence[Sample], rng: np.random.Generator) -> Sample:
        page = self.image_of(sample).copy()
        (polygons, ignore), texts = polygons_of(sample), list(sample["texts"])
        for partner in partners:
            quads, unwanted = polygons_of(partner)
            count = max(1, min(int(self.share * len(quads)), _MOST_PASTED))
            other, taken, quads = self.image_of(partner), stacked(polygons), list(stacked(quads))
            for at in rng.permutation(np.flatnonzero(~unwanted))[:count].tolist():
                corners = self._paste(page, taken, other, quads[at], rng)
                if corners is not None:
                    polygons.append(corners)
                    taken = stacked(polygons)
                    texts.append(partner["texts"][at])
        limits = np.array(page.shape[1::-1], np.float32)
        as_array = isinstance(sample["polygons"], np.ndarray)
        return {
            **sample,
            "image": page,
            "polygons": stacked(polygons).clip(0, limits) if as_array else [p.clip(0, limits) for p in polygons],
            "texts": texts,
            "ignore": np.append(ignore, np.zeros(len(polygons) - len(ignore), bool)),
        }

    def _paste(self, page: Array, taken: Array, other: Array, quad: Array, rng: np.random.Generator) -> Array | None:
        """Paste one patch if there is room, and return its corners."""
        sides = np.hypot(*(quad - quad[[1, 2, 3, 0]]).T)
        width, height = int(sides[0::2].max()), int(sides[1::2].max())
        if not width or not height:
            return None
        if height >= 1.5 * width:  # Upright text is laid down.
            quad, width, height = quad[[1, 2, 3, 0]], height, width
        upright = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
        angle = math.radians(rng.integers(360))
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]).round(12)
        corners = (upright - upright[2] / 2) @ turn.T
        size = np.ceil(2 * corners.max(axis=0)).astype(int)
        room = page.shape[1::-1] - size
        if room.min() < 0:
            return None
        corners += size / 2
        places = rng.integers(room + 1, size=(_TRIES, 2))
        if self.avoid_text:
            places = places[~touching(taken, places + corners.min(axis=0), places + corners.max(axis=0)).any(axis=1)]
        if not len(places):
            return None
        matrix = cv2.getPerspectiveTransform(quad, upright)
        patch = cv2.warpPerspective(other, matrix, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
        (left, top), (across, down) = places[0].tolist(), size.tolist()
        # OpenCV counts from the pixels' centres.
        move = np.column_stack([turn, (size - 1) / 2 - turn @ ((upright[2] - 1) / 2)])
        region = page[top : top + down, left : left + across]
        pasted = cv2.warpAffine(patch, move, (across, down), region.copy(), cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)
        region[...] = pasted.reshape(region.shape)
        return np.asarray(corners + places[0], np.float32)
