"""The label encoders, for text and for polygons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....readers import ConfigError, DataError, DecodePolygons, EncodeText, Field, ReaderBase
from ....readers.engine import Array, Sample, Spec, note
from ....readers.errors import require
from ....readers.storage.locations import expand, read_bytes, shown
from ....readers.storage.textfile import as_utf8
from ....readers.transforms.detection.labels import FARTHEST
from ....readers.transforms.detection.outline import stacked, touching
from ....readers.transforms.text.codec import ALPHABETS

#: Stands for a dictionary's line that is not one character: it has an id, which no label can get.
_NO_CHARACTER = "\uffff"


class Scheme(NamedTuple):
    """How an encoder numbers characters and frames them."""

    first_id: int
    start: list[int]
    end: list[int]
    padding: int

    def framed(self, places: list[int], length: int) -> Array:
        ids = [*self.start, *(place + self.first_id for place in places), *self.end]
        return np.array(ids + [self.padding] * (length - len(ids)), np.int64)


def schemes(characters: int) -> dict[str, Scheme]:
    return {
        "CTCLabelEncode": Scheme(1, [], [], 0),
        "NRTRLabelEncode": Scheme(4, [2], [3], 0),
        "SARLabelEncode": Scheme(0, [characters + 1], [characters + 1], characters + 2),
        "AttnLabelEncode": Scheme(1, [0], [characters + 1], 0),
    }


def longest_label(encoders: Sequence[str], length: int) -> int:
    return length - max(len(schemes(0)[name].start + schemes(0)[name].end) for name in encoders)


def _alphabet(path: str) -> str:
    found = expand(path)[0]
    try:
        lines = as_utf8(read_bytes(found), shown(found), advice="Remove them,").decode().removesuffix("\n").split("\n")
    except (IsADirectoryError, PermissionError) as error:
        raise ConfigError(f"{shown(found)}: cannot read the dictionary ({error.strerror}).") from None
    require(any(len(line) == 1 for line in lines), f"{shown(found)}: put one character on each line of a dictionary.")
    return "".join(line if len(line) == 1 else _NO_CHARACTER for line in lines)


class EncodeLabels(EncodeText):
    """`encoders` maps each field to make, `label` first, to the encoder whose ids it gets."""

    def __init__(
        self,
        source: ReaderBase,
        encoders: dict[str, str],
        length: int,
        dictionary: str | None,
        use_space: bool,
        counts: bool,
    ) -> None:
        most = longest_label(list(encoders.values()), length)
        require(most > 0, f"max_text_length {length} leaves no room for a character. Raise it.")
        characters = ALPHABETS["en"] if dictionary is None else _alphabet(dictionary) + " " * use_space
        super().__init__(source, characters=characters, max_length=most, unknown="drop", lowercase=dictionary is None)
        self.codec.ids.pop(_NO_CHARACTER, None)
        self.schemes = {field: schemes(len(characters))[name] for field, name in encoders.items()}
        self.length, self.counted_ids = length, len(characters) + 1 if counts else 0

    def output_spec(self, spec: Spec) -> Spec:
        counts = {"label_ace": Field(np.int64, [self.counted_ids])} if self.counted_ids else {}
        labels = dict.fromkeys(self.schemes, Field(np.int64, [self.length]))
        return {**spec, **labels, "length": Field(np.int64), **counts}

    def decode(self, ids: Array, length: int | None = None) -> str:
        places, characters = (ids - self.schemes["label"].first_id).tolist(), self.codec.characters
        return "".join(characters[place] for place in places if 0 <= place < len(characters))

    def apply(self, sample: Sample) -> Sample:
        text, known = self.text_of(sample["label"]), self.codec.ids
        if not text:
            raise DataError("the label is empty.", "empty label")
        places = [known[character] for character in text if character in known]
        if not places:
            raise DataError(f"no character of the label {text[:200]!r} is in the dictionary.", "no known character")
        if len(text) > self.length or len(places) > self.max_length:
            raise DataError(
                f"the label has {len(text)} characters, and max_text_length {self.length} has room for "
                f"{self.max_length}. Raise it.",
                "label too long",
            )
        for character in text if len(places) < len(text) else ():
            if character not in known:
                note(f"unknown character {character!r} dropped")
        sample.update({field: scheme.framed(places, self.length) for field, scheme in self.schemes.items()})
        if self.counted_ids:
            sample["label_ace"] = np.bincount(sample["label"], minlength=self.counted_ids).astype(np.int64)
        sample["length"] = len(places)
        return sample


class DecodePageLabel(DecodePolygons):
    """Takes the polygons as they are written, in one array."""

    def output_spec(self, spec: Spec) -> Spec:
        polygons = {"polygons": Field(np.float32, (None, None, 2)), "ignore": Field(bool, [None])}
        return {**spec, "texts": Field(str, lod_level=1), **polygons}

    def _plausible(self, points: Array) -> bool:
        return not (np.abs(points) >= FARTHEST).any()

    def apply(self, sample: Sample) -> Sample:
        entries = enumerate(self._entries(sample["label"]), 1)
        given = [(self._points(entry, number), self._text(entry, number)) for number, entry in entries]
        found = [(points, text) for points, text in given if len(points)]
        if not found:
            raise DataError("the label has no polygon, and PaddleOCR takes no such page.", "no polygon")
        if len(found) < len(given):
            note("polygon without points dropped", len(given) - len(found))
        polygons, texts = stacked([points for points, _ in found]), [text for _, text in found]
        ignore = np.isnan(polygons).any(axis=(1, 2)) | np.array([text in self.ignore_texts for text in texts])
        if isinstance(image := sample.get("image"), np.ndarray) and image.shape[2:] == (3,):
            outside = ~ignore & ~touching(polygons, np.zeros(2), np.array(image.shape[1::-1]))
            if outside.any():
                note("polygon outside its image (labelled at another size, or turned by EXIF?)", int(outside.sum()))
        return {**sample, "polygons": polygons, "texts": texts, "ignore": ignore}
