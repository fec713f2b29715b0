"""Undoes what a chain did to its samples, as far as a person needs to make sense of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....readers import DataError, EncodeText, ReaderBase
from ....readers.engine import Array, Sample, describe, roles_of, walk
from ....readers.engine.chain import carried
from ....readers.engine.roles import Pixels, pixels_of
from ....readers.host.opencv import cv2

_CHANNEL_COUNTS = (1, 3, 4)
#: An array that no step is known to treat as an image needs sides this long to be shown as one.
_SMALLEST_GUESS = 8
_LONGEST_TEXT, _MOST_NUMBERS = 300, 16


class Readable:
    """Turns the fields of a reader's samples into pixels or text."""

    def __init__(self, reader: ReaderBase) -> None:
        self.roles = roles_of(reader)
        self._encoders: dict[str, EncodeText] = {}
        for step in walk(reader):
            self._encoders = carried(step, self._encoders) | (
                {step.field: step} if isinstance(step, EncodeText) else {}
            )
        #: For each field of class numbers, their names.
        self.classes = {name: role.classes for name, role in self.roles.items() if role.classes}

    def pixels(self, sample: Sample, name: str) -> tuple[Array, str] | None:
        """A field as height x width x RGB, with a remark if that is a guess. None: it is no image."""
        value, made = sample[name], pixels_of(self.roles, name)
        known = name == "image" or (name in self.roles and self.roles[name].kind == "image")
        if known and isinstance(value, bytes):
            decoded = cv2.imdecode(np.frombuffer(value, np.uint8), cv2.IMREAD_COLOR) if value else None
            return None if decoded is None else (decoded[..., ::-1], "still encoded")
        image = _numbers(value)
        if not image.size or image.ndim not in ((2, 3, 4) if known else (3,)):
            return None
        if image.ndim == 2:
            image = image[..., None]
        elif _channels_first(image, made):
            image = np.moveaxis(image, -3, -1)
        if image.ndim == 4:  # Several crops.
            image = np.concatenate(list(image), axis=1)
        if image.shape[2] not in _CHANNEL_COUNTS or (not known and min(image.shape[:2]) < _SMALLEST_GUESS):
            return None
        image, remark = _as_bytes(image, made)
        image = image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
        return image[..., ::-1] if made.color == "bgr" else image, remark

    def follows_image(self, name: str) -> bool:
        return name in self.roles and self.roles[name].follows_image

    def label(self, sample: Sample, name: str) -> str | None:
        """A field as the words that it stands for, if it is a label."""
        value, classes = sample[name], self.classes.get(name, ())
        if name in self._encoders and (ids := _numbers(value)).ndim == 1:
            try:
                return self._encoders[name].decode(ids, sample.get(f"{self._encoders[name].field}_length"))
            except DataError:  # A later step changed the ids. They are shown as numbers.
                return None
        if isinstance(value, (int, np.integer)) and 0 <= value < len(classes):
            return f"{classes[int(value)]} ({value})"
        if (
            len(classes)
            and not self.follows_image(name)
            and describe(value).numeric
            and len(describe(value).shape) == 1
        ):
            numbers = np.asarray(value)
            return _several_classes(numbers[: sample.get(f"{name}_length")], classes)
        return value if name == "label" and isinstance(value, str) else None


def summary(value: object) -> str:
    """A short value in full, and a large one by its type, shape and range."""
    if isinstance(value, np.ndarray) and value.size > _MOST_NUMBERS:
        extent = f", {value.min():.4g} to {value.max():.4g}" if value.dtype.kind in "biuf" else ""
        return f"{value.dtype} {value.shape}{extent}"
    if isinstance(value, bytes) and len(value) > _LONGEST_TEXT // 4:
        return f"{len(value):,} bytes"
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        arrays = any(isinstance(item, np.ndarray) for item in value)
        text = f"list of {len(value)}" if arrays else f"[{', '.join(map(summary, value))}]"
    else:
        text = f"{value:.6g}" if isinstance(value, (float, np.floating)) else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _several_classes(numbers: Array, classes: Sequence[str]) -> str | None:
    """Class numbers, or a share for each class. The shares that smoothing gave to all are left out."""
    if numbers.dtype.kind == "f" and len(numbers) == len(classes):
        largest = [at for at in np.argsort(-numbers)[:3].tolist() if numbers[at] > numbers.min()]
        return " + ".join(f"{numbers[at]:.0%} {classes[at]}" for at in largest) or None
    if numbers.dtype.kind in "iu" and len(numbers) and 0 <= numbers.min() <= numbers.max() < len(classes):
        many_hot = len(numbers) == len(classes) > 2 and numbers.max() <= 1
        return ", ".join(str(classes[at]) for at in (np.flatnonzero(numbers) if many_hot else numbers).tolist())
    return None


def _numbers(value: Any) -> Array:
    """An array or a Pillow image as an array, and anything else as one that is neither image nor label."""
    array = np.asarray(value if hasattr(value, "__array_interface__") else None)
    return array if array.dtype.kind in "biuf" else np.empty(())


def _channels_first(image: Array, made: Pixels) -> bool:
    first, last = image.shape[-3] in _CHANNEL_COUNTS, image.shape[-1] in _CHANNEL_COUNTS
    return first and (not last or bool(made.channels_first))


def _as_bytes(image: Array, made: Pixels) -> tuple[Array, str]:
    if image.dtype == np.uint8:
        return image, ""
    finite = np.isfinite(image)
    remarks = [] if finite.all() else ["has values that are not finite"]
    image = np.where(finite, image, 0).astype(np.float64)
    low, high = image.min(), image.max()
    if made.levels and len(made.levels[0]) in (1, image.shape[2]):
        mean, std, scale = made.levels
        image = (image * std + mean) / scale
        image *= 255 if scale == 1 and image.max() < 1.001 else 1  # It was given values from 0 to 1.
    elif low >= 0 and high <= 1:
        image *= 255
    elif low < 0 or high > 255:
        image = (image - low) * (255 / (high - low or 1))
        remarks.append("stretched to its range: no normalize step says how to undo it")
    return np.rint(image).clip(0, 255).astype(np.uint8), "; ".join(remarks)
