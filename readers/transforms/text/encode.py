"""Labels into ids."""

import unicodedata
import zlib
from typing import Any, Literal

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Field, Job, Sample, Spec, Traits, note
from ...errors import ConfigError, DataError, log, require, require_choice, require_count
from ...storage.locations import PathName
from ...transform import Transform
from .codec import ALPHABETS, UNICODE_FORMS, TextCodec, read_dictionary


class EncodeText(Transform):
    """Replaces a text label with int64 ids, padded to one length, and adds `label_length`, its number of characters.

    Args:
        alphabet: A built-in set of characters. `en`, the default, is 0-9 and a-z.
        dictionary: Or a file with one character on each line.
        characters: Or a string of them.
        use_space: Appends a space to them.
        loss: For `attention` the ids lie between a start and an end mark.
        max_length: A label with more characters is a bad sample.
        unknown: A label with other characters is a bad sample, unless `drop` removes and counts them.
        lowercase: Makes labels lower case first.
        pad_value: The padding. By default the blank or the end mark.
        encoding: That of the dictionary.
        field: The field that holds the text.
        unicode_form: Normalises labels first. NFC joins letters to their accents.
        long_lines: `split` gives an id to each character of a dictionary's longer line, as PaddleOCR 1 does.

    Example:
        - encode_text: {dictionary: keys.txt, max_length: 25}
    """

    traits = Traits(unsaved=("dictionary", "encoding", "long_lines"))
    #: What the user's config calls `max_length`.
    _limit_name = "max_length"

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
        unicode_form: Literal["NFC", "NFD", "NFKC"] | None = None,
        long_lines: Literal["error", "split"] = "error",
    ) -> None:
        given = [option for option in (alphabet, dictionary, characters) if option is not None]
        require(len(given) <= 1, "Give only one of alphabet, dictionary and characters.")
        require_choice("alphabet", alphabet or "en", ALPHABETS)
        require_choice("unknown", unknown, ("error", "drop"))
        require_choice("unicode_form", unicode_form or "NFC", UNICODE_FORMS)
        require_count("max_length", max_length)
        require_choice("long_lines", long_lines, ("error", "split"))
        if dictionary is not None:
            characters = read_dictionary(dictionary, encoding, long_lines == "split")
        elif characters is None:
            characters = ALPHABETS[alphabet or "en"]
        if use_space and " " in characters:
            log.warning("The alphabet has a space already, and use_space adds another; the later id is used.")
        self.codec = TextCodec(characters + " " * use_space, loss)
        self.max_length, self.unknown, self.lowercase = max_length, unknown, lowercase
        self.unicode_form = unicode_form
        self.field = field
        self.set_traits(needs=(field,))
        #: Each code point's id, or -1.
        self._ids = np.full(ord(max(self.codec.characters)) + 1, -1, np.int32)
        self._ids[list(map(ord, self.codec.ids))] = list(self.codec.ids.values())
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
                f"the label has {len(ids)} characters, and {self._limit_name} is {self.max_length}. Raise it.",
                "label too long",
            )
        return self._marks[0] + ids + self._marks[1] + [self.pad_value] * (self.max_length - len(ids))

    def text_of(self, label: Any) -> str:
        """A label as it is looked up in the alphabet."""
        if not isinstance(label, str):
            label = self._decoded(label)
        if self.unicode_form:
            label = unicodedata.normalize(self.unicode_form, label)
        return label.lower() if self.lowercase else label  # type: ignore[no-any-return]

    def _decoded(self, label: Any) -> str:
        if not isinstance(label, bytes) and (getattr(label, "dtype", None) != np.uint8 or label.ndim != 1):
            require(not self.batched, f"{self.step_name} works on single samples. Put it before `batch`.")
            raise ConfigError(f"{self.step_name} needs text in '{self.field}', not {type(label).__name__}.")
        try:
            return bytes(label).decode()
        except UnicodeDecodeError:
            raise DataError(
                f"the label {bytes(label)[:200]!r} is not UTF-8. Decode it in a `map` step first.", "wrong encoding"
            ) from None

    def apply(self, sample: Sample) -> Sample:
        text = self.text_of(sample[self.field])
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
        texts = list(map(self.text_of, chunk.columns[self.field]))
        lengths = list(map(len, texts))
        codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
        if max(lengths) > self.max_length or codes.max(initial=0) >= len(self._ids):
            return None
        found = self._ids[codes]
        if found.min(initial=0) < 0:
            return None
        first, ends = len(self._marks[0]), np.array(lengths)
        ids = np.full((len(texts), self.width), self.pad_value, np.int64)
        ids[:, first : first + self.max_length][np.arange(self.max_length) < ends[:, None]] = found
        if first:
            ids[:, 0], ids[np.arange(len(texts)), ends + 1] = self._marks[0][0], self._marks[1][0]
        return chunk.updated({self.field: ids, f"{self.field}_length": lengths})
