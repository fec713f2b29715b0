"""Undoes what a chain did to its samples, as far as a person needs to make sense of them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ....readers import (
    DataError,
    DecodeImage,
    EncodeClass,
    EncodeText,
    Normalize,
    ReaderBase,
    ToTensor,
)
from ....readers.engine.chunk import Array, Sample
from ....readers.engine.spec import describe
from ....readers.host.opencv import cv2
from ....readers.transforms.image.tracing import marks_of

StepT = TypeVar("StepT", DecodeImage, EncodeClass, EncodeText, Normalize)

_CHANNEL_COUNTS = (1, 3, 4)
#: An array that no step is known to treat as an image needs sides this long to be shown as one.
_SMALLEST_GUESS = 8
_LONGEST_TEXT, _MOST_NUMBERS = 300, 16


class Readable:
    """Turns the fields of a reader's samples into pixels or text."""

    def __init__(self, reader: ReaderBase) -> None:
        steps = list(reader.walk())
        self._decoders, self._normalizers = _by_field(steps, DecodeImage), _by_field(steps, Normalize)
        self._encoders = _by_field(steps, EncodeText)
        self.marks = marks_of(reader)
        #: For each field of class numbers, their names.
        self.classes = _class_names(steps)
        self.classes.update((name, mark.names) for name, mark in self.marks.items() if mark.names)

    def pixels(self, sample: Sample, name: str) -> tuple[Array, str] | None:
        """A field as height x width x RGB, with a remark if that is a guess. None: it is no image."""
        value, normalizer = sample[name], self._normalizers.get(name)
        known = name == "image" or name in self._decoders or normalizer is not None
        if known and isinstance(value, bytes):
            decoded = cv2.imdecode(np.frombuffer(value, np.uint8), cv2.IMREAD_COLOR) if value else None
            return None if decoded is None else (decoded[..., ::-1], "still encoded")
        image = _numbers(value)
        if not image.size or image.ndim not in ((2, 3, 4) if known else (3,)):
            return None
        if image.ndim == 2:
            image = image[..., None]
        elif _channels_first(image, normalizer):
            image = np.moveaxis(image, -3, -1)
        if image.ndim == 4:  # Several crops.
            image = np.concatenate(list(image), axis=1)
        if image.shape[2] not in _CHANNEL_COUNTS or (not known and min(image.shape[:2]) < _SMALLEST_GUESS):
            return None
        image, remark = _as_bytes(image, normalizer)
        image = image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
        return image[..., ::-1] if name in self._decoders and self._decoders[name].color == "bgr" else image, remark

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
        if len(classes) and name not in self.marks and describe(value).numeric and len(describe(value).shape) == 1:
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


def _by_field(steps: list[ReaderBase], kind: type[StepT]) -> dict[str, StepT]:
    """The last step of a kind that worked on each field, by the name that the field has in the end."""
    found: dict[str, StepT] = {}
    for step in steps:
        if isinstance(step, kind):
            found[step.field] = step
        found = _renamed(found, step)
    return found


def _renamed(fields: dict[str, Any], step: ReaderBase) -> dict[str, Any]:
    return {getattr(step, "_step_renames", {}).get(name, name): value for name, value in fields.items()}


def _class_names(steps: list[ReaderBase]) -> dict[str, Sequence[str]]:
    """A file reader may have `classes` for its labels, or `class_names` by field. Several must agree."""
    stated = []
    for source in (step for step in steps if not step.upstream):
        names, classes = getattr(source, "class_names", None), getattr(source, "classes", None)
        usual = dict.fromkeys(("label", "labels"), classes) if isinstance(classes, (list, tuple)) else {}
        stated.append({**usual, **(names if isinstance(names, dict) else {})})
    found = {name: names for name, names in stated[0].items() if all(other.get(name) == names for other in stated)}
    for step in steps:
        if isinstance(step, EncodeClass):
            found[step.field] = list(step.numbers)
        found = _renamed(found, step)
    return found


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


def _channels_first(image: Array, normalizer: Normalize | None) -> bool:
    first, last = image.shape[-3] in _CHANNEL_COUNTS, image.shape[-1] in _CHANNEL_COUNTS
    return first and (not last or (normalizer is not None and normalizer.channels_first))


def _as_bytes(image: Array, normalizer: Normalize | None) -> tuple[Array, str]:
    if image.dtype == np.uint8:
        return image, ""
    finite = np.isfinite(image)
    remarks = [] if finite.all() else ["has values that are not finite"]
    image = np.where(finite, image, 0).astype(np.float64)
    low, high = image.min(), image.max()
    # to_tensor scales only some dtypes, and a later step may have normalised what it made.
    if normalizer is not None and not isinstance(normalizer, ToTensor) and len(normalizer.mean) in (1, image.shape[2]):
        image = (image * normalizer.std + normalizer.mean) / normalizer.scale
        image *= 255 if normalizer.scale == 1 and image.max() < 1.001 else 1  # It was given values from 0 to 1.
    elif low >= 0 and high <= 1:
        image *= 255
    elif low < 0 or high > 255:
        image = (image - low) * (255 / (high - low or 1))
        remarks.append("stretched to its range: no normalize step says how to undo it")
    return np.rint(image).clip(0, 255).astype(np.uint8), "; ".join(remarks)
