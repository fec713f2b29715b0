"""Mixup and CutMix."""

import math

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, describe, roles_of
from ...errors import ConfigError, DataError, require, require_count
from ...host.opencv import cv2, load_opencv
from ...transform import Transform
from .layout import channels_first, is_fresh


class Mixup(Transform):
    """After `batch`: mixes each image with the one before it, and turns the labels into float32 shares of the classes.

    Args:
        num_classes: The number of classes.
        alpha: Each batch draws the share of an image's own pixels from Beta(`alpha`, `alpha`).
        cutmix_alpha: The same for CutMix. Half of the batches (all, if `alpha` is 0) then get a rectangle of the other
            image instead.
        label_smoothing: Spreads that much of each label evenly over the classes.
        prob: The probability that a batch is mixed at all.
        field: The images.
        label: The field of the class numbers.

    Example:
        - mixup: {num_classes: 1000, alpha: 0.2, cutmix_alpha: 1.0}
    """

    def __init__(
        self,
        source: ReaderBase,
        num_classes: int,
        alpha: float = 1.0,
        cutmix_alpha: float = 0.0,
        label_smoothing: float = 0.0,
        prob: float = 1.0,
        field: str = "image",
        label: str = "label",
    ) -> None:
        load_opencv()
        require(self.batched, "mixup mixes the samples of a batch. Put it after `batch`.")
        require_count("num_classes", num_classes)
        for name, value in (("alpha", alpha), ("cutmix_alpha", cutmix_alpha)):
            require(0 <= value < math.inf, f"{name} must be 0 or more, not {value}.")
        for name, value in (("label_smoothing", label_smoothing), ("prob", prob)):
            require(0 <= value <= 1, f"{name} must be from 0 to 1, not {value}.")
        moving = [
            name for name, role in roles_of(self).items() if role.moves and role.of == field and name in source.spec
        ]
        require(
            not moving,
            f"mixup is for classification, and {moving} would no longer fit the images. Drop them with select.",
        )
        self.field, self.label = field, label
        self.set_traits(needs=(field, label))
        self.num_classes, self.alpha, self.cutmix_alpha = num_classes, alpha, cutmix_alpha
        self.smoothing, self.prob, self.fresh = label_smoothing, prob, is_fresh(source, field)

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.label: Field(np.float32, (*spec[self.label].shape[:1], self.num_classes))}

    def apply(self, batch: Sample, rng: np.random.Generator) -> Sample:
        images = batch[self.field]
        if not isinstance(images, np.ndarray) or images.ndim < 3 or images.dtype.kind not in "uif":
            raise ConfigError(f"{self.step_name} needs images of one size in '{self.field}', not {describe(images)}.")
        shares = self._shares(batch[self.label], len(images))
        chance, kind, x, y = rng.random(4).tolist()
        if chance < self.prob and (self.alpha or self.cutmix_alpha) and len(images) > 1:
            batch[self.field] = images = images if self.fresh and images.flags.carray else images.copy()
            if self.cutmix_alpha and (kind < 0.5 or not self.alpha):
                own = self._paste(images, rng.beta(self.cutmix_alpha, self.cutmix_alpha), x, y)
            else:
                own = rng.beta(self.alpha, self.alpha)
                _blend(images, own)
            shares = own * shares + (1 - own) * np.roll(shares, 1, axis=0)
        batch[self.label] = np.asarray(shares * (1 - self.smoothing) + self.smoothing / self.num_classes, np.float32)
        return batch

    def _shares(self, value: object, count: int) -> Array:
        labels = np.asarray(value)
        if labels.shape == (count, self.num_classes) and labels.dtype.kind in "biuf" and self.num_classes > 1:
            return labels.astype(np.float32)
        if labels.shape not in ((count,), (count, 1)) or labels.dtype.kind not in "iu":
            raise ConfigError(
                f"{self.step_name} needs a class number, or {self.num_classes} shares, for each image in "
                f"'{self.label}', not {describe(value)}. Names become numbers with encode_class."
            )
        if (beyond := (labels < 0) | (labels >= self.num_classes)).any():
            raise DataError(
                f"a label is {labels[beyond][0]}, but num_classes is {self.num_classes}. Labels count from 0.",
                "id beyond the classes",
            )
        shares = np.zeros((count, self.num_classes), np.float32)
        shares[np.arange(count), labels.ravel()] = 1
        return shares

    def _paste(self, images: Array, own: float, x: float, y: float) -> float:
        """Returns the share that is left, which is larger if the rectangle reaches over an edge."""
        if images.ndim > 3 and not channels_first(self.source, self.field, images.shape):
            images = np.moveaxis(images, -1, -3)
        height, width = images.shape[-2:]
        rows, columns = (int(side * math.sqrt(1 - own) / 2) for side in (height, width))
        row, column = int(y * height), int(x * width)
        part = images[..., max(row - rows, 0) : row + rows, max(column - columns, 0) : column + columns]
        last = part[-1].copy()
        for at in range(len(part) - 1, -1, -1):
            part[at] = part[at - 1] if at else last
        return float(1 - part.shape[-2] * part.shape[-1] / (height * width))


def _blend(images: Array, own: float) -> None:
    """In place, and one image at a time, so that each is still in the CPU's cache when the next needs it."""
    rows = images.reshape(len(images), 1, -1)
    last = rows[-1].copy()
    for at in range(len(rows) - 1, -1, -1):
        other = rows[at - 1] if at else last
        if images.dtype in (np.uint8, np.float32):
            cv2.addWeighted(rows[at], own, other, 1 - own, 0, rows[at])
        else:
            mixed = own * rows[at].astype(np.float64) + (1 - own) * other
            rows[at] = mixed if images.dtype.kind == "f" else np.rint(mixed)
