"""Undoes what a chain did to its samples, as far as a person needs to make sense of them."""

import numpy as np

from ..readers import DataError, DecodeImage, EncodeText, ImageFolder, Normalize, ReaderBase
from ..readers.chunk import Array, Sample
from ..readers.opencv import cv2

_CHANNEL_COUNTS = (1, 3, 4)
_LONGEST_TEXT, _MOST_NUMBERS = 300, 16


class Readable:
    """Turns the fields of a reader's samples into pixels or text."""

    def __init__(self, reader: ReaderBase) -> None:
        steps = list(reader.walk())
        self._normalizers = {step.field: step for step in steps if isinstance(step, Normalize)}
        self._encoders = {step.field: step for step in steps if isinstance(step, EncodeText)}
        self._colors = {step.field: step.color for step in steps if isinstance(step, DecodeImage)}
        self._classes = steps[0].classes if isinstance(steps[0], ImageFolder) else []

    def pixels(self, sample: Sample, name: str) -> tuple[Array, str] | None:
        """A field as height x width x RGB, with a remark if its colours are a guess. None: it is no image."""
        value, normalizer = sample[name], self._normalizers.get(name)
        if name != "image" and name not in self._colors and normalizer is None and np.ndim(_array(value)) != 3:
            return None
        if isinstance(value, bytes):
            decoded = cv2.imdecode(np.frombuffer(value, np.uint8), cv2.IMREAD_COLOR) if value else None
            return None if decoded is None else (decoded[..., ::-1], "still encoded")
        image = _array(value)
        if image is None or image.ndim not in (2, 3) or not image.size:
            return None
        if image.ndim == 2:
            image = image[..., None]
        elif _channels_first(image, normalizer):
            image = np.moveaxis(image, 0, -1)
        if image.shape[2] not in _CHANNEL_COUNTS:
            return None
        remark = ""
        if normalizer is not None and image.dtype.kind == "f" and len(normalizer.mean) in (1, image.shape[2]):
            image = (image * normalizer.std + normalizer.mean) / normalizer.scale
        if image.dtype != np.uint8:
            image, remark = _as_bytes(image, undone=normalizer is not None)
        image = image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
        return image[..., ::-1] if self._colors.get(name) == "bgr" else image, remark

    def label(self, sample: Sample, name: str) -> str | None:
        """A field as the words that it stands for, if it is a label."""
        value = sample[name]
        if name in self._encoders and np.ndim(_array(value)) == 1:
            try:
                return self._encoders[name].decode(value, sample.get(f"{name}_length"))
            except DataError:  # A later step changed the ids. They are shown as numbers.
                return None
        if name == "label" and isinstance(value, (int, np.integer)) and 0 <= value < len(self._classes):
            return f"{self._classes[value]} ({value})"
        return value if name == "label" and isinstance(value, str) else None


def summary(value: object) -> str:
    """A short value in full, and a large one by its type, shape and range."""
    if isinstance(value, np.ndarray) and value.size > _MOST_NUMBERS:
        extent = f", {value.min():.4g} to {value.max():.4g}" if value.dtype.kind in "biuf" else ""
        return f"{value.dtype} {value.shape}{extent}"
    if isinstance(value, bytes) and len(value) > _LONGEST_TEXT // 4:
        return f"{len(value):,} bytes"
    if isinstance(value, (list, tuple)):
        arrays = any(isinstance(item, np.ndarray) for item in value)
        text = f"{len(value)} arrays" if arrays else f"[{', '.join(map(summary, value))}]"
    else:
        text = np.array2string(value, precision=4, separator=", ") if isinstance(value, np.ndarray) else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _array(value: object) -> Array | None:
    return value if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" else None


def _channels_first(image: Array, normalizer: Normalize | None) -> bool:
    first, last = image.shape[0] in _CHANNEL_COUNTS, image.shape[2] in _CHANNEL_COUNTS
    return first and (not last or (normalizer is not None and normalizer.layout == "CHW"))


def _as_bytes(image: Array, undone: bool) -> tuple[Array, str]:
    finite = np.isfinite(image)
    remarks = [] if finite.all() else ["has values that are not finite"]
    image = np.where(finite, image, 0).astype(np.float64)
    low, high = image.min(), image.max()
    if not undone and low >= 0 and high <= 1:
        image *= 255
    elif not undone and (low < 0 or high > 255):
        image = (image - low) * (255 / (high - low or 1))
        remarks.append("stretched to its range: no normalize step says how to undo it")
    return np.rint(image).clip(0, 255).astype(np.uint8), "; ".join(remarks)
