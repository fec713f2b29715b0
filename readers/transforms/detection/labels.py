"""JSON labels into polygons."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, note
from ...errors import ConfigError, DataError
from ...transform import Transform
from ..image.following import note_labels_on
from .polygons import clipper

_FORM = '[{"transcription": "text", "points": [[x, y], ...]}, ...]'
FARTHEST = 1e7
#: Flags by which other tools mark a polygon that is not to be trained on.
_OTHER_MARKS = ("ignore", "illegibility")
#: Clipper works on integers, so shapes are judged on a grid this much finer than the pixels.
_SUBPIXELS = 16


class DecodePolygons(Transform):
    """Replaces a JSON label `[{"transcription": text, "points": [[x, y], ...]}, ...]` with `polygons`, `texts` and
    `ignore`. `[]` is an image without text.

    Polygons keep all their points, except that a crossed quadrilateral is untwisted. `ignore` is true where the
    entry's `ignore` or `illegibility` is set, and (counted) where a polygon has no area or crosses itself.

    Args:
        ignore_texts: Texts that mark a polygon as ignored, also with spaces around them.
        field: The label.
        text_key: For labels that have another name for `transcription`.

    Example:
        - decode_polygons: {text_key: text}
    """

    def __init__(
        self,
        source: ReaderBase,
        ignore_texts: Sequence[str] = ("###", "*"),
        field: str = "label",
        text_key: str = "transcription",
    ) -> None:
        clipper()
        self.ignore_texts, self.field = frozenset(ignore_texts), field
        self.set_traits(needs=(field,))
        self.text_key = text_key
        note_labels_on(source, "image")

    def output_spec(self, spec: Spec) -> Spec:
        return {
            **{name: field for name, field in spec.items() if name != self.field},
            "polygons": Field(np.float32, (None, 2), lod_level=2),
            "texts": Field(str, lod_level=1),
            "ignore": Field(bool, lod_level=1),
        }

    def apply(self, sample: Sample) -> Sample:
        polygons, texts, ignore = [], [], []
        for number, entry in enumerate(self._entries(sample.pop(self.field)), 1):
            points, text = self._points(entry, number), self._text(entry, number)
            if not len(points):
                note("polygon without points dropped")
                continue
            marked = text in self.ignore_texts or text.strip() in self.ignore_texts or any(map(entry.get, _OTHER_MARKS))
            mended = None if marked else _simple(points)
            polygons.append(points if mended is None else mended)
            texts.append(text)
            ignore.append(mended is None)
        return {**sample, "polygons": polygons, "texts": texts, "ignore": np.array(ignore, bool)}

    def _entries(self, label: Any) -> list[Any]:
        if not isinstance(label, (str, bytes)):
            raise ConfigError(f"{self.step_name} needs JSON text in '{self.field}', not {type(label).__name__}.")
        try:
            entries = json.loads(label)
        except json.JSONDecodeError as error:
            raise _bad(
                f"the label is not valid JSON at its column {error.colno} ({error.msg}), "
                f"near {error.doc[max(0, error.pos - 20) : error.pos + 20]!r}"
            ) from None
        except (ValueError, RecursionError) as error:
            raise _bad(f"the label is not valid JSON ({error})") from None
        if not isinstance(entries, list):
            raise _bad(f"the label is no list: {entries!r:.60}")
        return entries

    def _points(self, entry: Any, number: int) -> Array:
        if not isinstance(entry, dict) or "points" not in entry:
            raise _bad(f"entry {number} of the label has no points: {entry!r:.60}")
        try:
            points = np.array(entry["points"], np.float64)
            if points.shape == (0,) or (points.ndim == 2 and points.shape[1] == 2 and self._plausible(points)):
                return points.astype(np.float32)
        except (TypeError, ValueError, OverflowError):
            pass
        raise _bad(f"the points of entry {number} are not pairs of pixel coordinates: {entry['points']!r:.60}")

    def _plausible(self, points: Array) -> bool:
        return bool(np.abs(points).max() < FARTHEST)

    def _text(self, entry: dict[str, Any], number: int) -> str:
        """Text is optional. But a polygon that was marked in another way must not be trained on unnoticed."""
        text = entry.get(self.text_key, "")
        if not isinstance(text, str):
            raise _bad(f"the {self.text_key} of entry {number} is no text: {text!r:.60}")
        if self.text_key not in entry:
            for key in (key for key, value in entry.items() if isinstance(value, str)):
                if entry[key] in self.ignore_texts:
                    raise DataError(
                        f"entry {number} of the label has no {self.text_key}, and its {key[:40]!r} is "
                        f"{entry[key]!r}. Rename that key, or set text_key to it.",
                        "bad polygon label",
                    )
                note(f"polygon without {self.text_key} (if {key[:40]!r} holds its text, set text_key)")
        return text


def _bad(problem: str) -> DataError:
    return DataError(f"{problem}. Write it as {_FORM}.", "bad polygon label")


def _simple(points: Array) -> Array | None:
    """The polygon as one outline that does not cross itself, or None."""
    parts = len(clipper().SimplifyPolygon((points * _SUBPIXELS).astype(np.int64).tolist()))
    if parts == 1:
        return points
    if parts and len(points) == 4:  # Corners that were listed row by row.
        note("crossed quadrilateral untwisted")
        x, y = (points - points.mean(axis=0)).T
        return points[np.argsort(np.arctan2(y, x))]
    note("polygon ignored: it crosses itself" if parts else "polygon ignored: it has no area")
    return None
