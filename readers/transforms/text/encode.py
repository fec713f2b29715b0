"""Labels into ids."""

import zlib
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...chunk import Array, Chunk, Sample
from ...errors import ConfigError, DataError, require, require_choice, require_count
from ...files.locations import PathName
from ...job import Job, note
from ...spec import Field, Spec
from ...transform import Transform
from .codec import ALPHABETS, TextCodec, read_dictionary


class EncodeText(Transform):
    """Replaces a text label with int64 ids, padded to one length, and adds `label_length`, its number of characters.

    The characters come from one of `alphabet` (built in; `en` is 0-9 and a-z), `dictionary` (a file with one per
    line) or `characters` (a string); `use_space` appends a space. A label with other characters is a bad sample,
    unless `unknown` is `drop`, which removes and counts them. So is one of more than `max_length` characters.
    For `attention` the ids lie between a start and an end mark. Padding is the blank or the end mark, or `pad_value`.
    """

    random = False
    neutral_options = ("dictionary", "encoding")

    def __init__(
        self,
        source: ReaderBase,
        alphabet: Literal["digits", "en", "en_cased", "en_sensitive"] | None = None,
        dictionary: PathName | None = None,
        characters: str | None = None,
        use_space: bool = False,
        loss: Literal["ctc", "attention"] = "ctc",
        max_length: int = 25,
        unknown: Literal["error", "drop"] = "error",
        lowercase: bool = False,
        pad_value: int | None = None,
        encoding: str = "utf-8",
        field: str = "label",
    ) -> None:
        given = [option for option in (alphabet, dictionary, characters) if option is not None]
        require(len(given) <= 1, "Give only one of alphabet, dictionary and characters.")
        require_choice("alphabet", alphabet or "en", ALPHABETS)
        require_choice("unknown", unknown, ("error", "drop"))
        require_count("max_length", max_length)
        if characters is None:
            characters = ALPHABETS[alphabet or "en"] if dictionary is None else read_dictionary(dictionary, encoding)
        self.codec = TextCodec(characters + " " * use_space, loss)
        self.max_length, self.unknown, self.lowercase = max_length, unknown, lowercase
        self.field, self.needs = field, (field,)
        self._marks = ([0], [1]) if loss == "attention" else ([], [])
        self.width = max_length + 2 * (loss == "attention")
        self.pad_value = (self.codec.end or len(self.codec.characters)) if pad_value is None else pad_value

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(self.codec.characters.encode()):08x}"

    def output_spec(self, spec: Spec) -> Spec:
        return {**spec, self.field: Field(np.int64, [self.width]), f"{self.field}_length": Field(np.int64)}

    def decode(self, ids: Array, length: int | None = None) -> str:
        """The text of one encoded label. `length` is needed only if `pad_value` is also a character's id."""
        return self.codec.decode(ids if length is None else ids[: length + len(self._marks[0])])

    def _padded(self, ids: list[int]) -> list[int]:
        if len(ids) > self.max_length:
            raise DataError(
                f"the label has {len(ids)} characters, and max_length is {self.max_length}. Raise it.", "label too long"
            )
        return self._marks[0] + ids + self._marks[1] + [self.pad_value] * (self.max_length - len(ids))

    def _text(self, label: Any) -> str:
        if isinstance(label, bytes):
            label = label.decode()
        if not isinstance(label, str):
            raise ConfigError(f"{self.step_name} needs text in '{self.field}', not {type(label).__name__}.")
        return label.lower() if self.lowercase else label

    def apply(self, sample: Sample) -> Sample:
        text = self._text(sample[self.field])
        if self.unknown == "drop":
            for character in text:
                if character not in self.codec.ids:
                    note(f"unknown character {character!r} dropped")
            known = "".join(character for character in text if character in self.codec.ids)
            if text and not known:
                raise DataError(f"no character of the label {text!r} is in the alphabet.", "no known character")
            text = known
        sample[self.field] = np.array(self._padded(self.codec.encode(text)), np.int64)
        sample[f"{self.field}_length"] = len(text)
        return sample

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        encoded = [self.codec.encode(self._text(label)) for label in chunk.columns[self.field]]
        ids = np.array([self._padded(label) for label in encoded], np.int64)
        return chunk.updated({self.field: ids, f"{self.field}_length": [len(label) for label in encoded]})
