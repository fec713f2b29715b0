"""Text to ids and back."""

import os
import string
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal

from ...errors import ConfigError, DataError, log, require, require_choice
from ...storage.locations import PathName, expand, read_small, shown
from ...storage.textfile import as_utf8

ALPHABETS = {
    "digits": string.digits,
    "en": string.digits + string.ascii_lowercase,
    "en_cased": string.digits + string.ascii_letters,
    "en_sensitive": string.digits + string.ascii_letters + string.punctuation,
}
UNICODE_FORMS: tuple[Literal["NFC", "NFD", "NFKC"], ...] = ("NFC", "NFD", "NFKC")
_MOST_WARNINGS = 10
#: Chinese and Japanese text has it, so their dictionaries do.
_IDEOGRAPHIC_SPACE = "\u3000"


class TextCodec:
    """Numbers N characters. For `ctc` they are 0 to N-1 and the blank is N. For `attention` the start mark is 0,
    the end mark is 1 and the characters follow. A repeated character keeps both places, and encodes to the later.
    """

    def __init__(self, characters: str, loss: Literal["ctc", "attention"] = "ctc") -> None:
        require(characters, "The alphabet is empty.")
        require_choice("loss", loss, ("ctc", "attention"))
        self.characters, self.loss = characters, loss
        self._first = 2 if loss == "attention" else 0
        self.ids = {character: number for number, character in enumerate(characters, self._first)}
        self.blank = len(characters) if loss == "ctc" else None
        self.start = 0 if loss == "attention" else None
        self.end = 1 if loss == "attention" else None
        #: The size of a model's output layer.
        self.num_classes = len(characters) + (2 if loss == "attention" else 1)

    def encode(self, text: str) -> list[int]:
        """The ids of the characters, without marks."""
        try:
            return [self.ids[character] for character in text]
        except KeyError as error:
            raise DataError(
                f"the label {text!r} has the character {error.args[0]!r} (U+{ord(error.args[0]):04X}), which the "
                f"alphabet lacks. {self._advice(text, error.args[0])}",
                "unknown character",
            ) from None

    def _advice(self, text: str, character: str) -> str:
        if character == " ":
            return "Set encode_text's use_space: true" + (
                ", or the reader's strip: true." if text != text.strip() else "."
            )
        if character.lower() in self.ids:
            return "Add it, or set encode_text's lowercase: true."
        for form in UNICODE_FORMS:
            if self.ids.keys() >= set(unicodedata.normalize(form, text)):
                return f"The alphabet has it in another Unicode form: set encode_text's unicode_form: {form}."
        return "Add it, or set encode_text's unknown: drop."

    def decode(self, ids: Iterable[int], merge_repeats: bool = False) -> str:
        """The text of a label, up to its end mark. For the frames of a CTC model's output, set `merge_repeats`."""
        characters, previous = [], None
        for number in map(int, ids):
            if number == self.end:
                break
            if number not in (self.blank, self.start) and not (merge_repeats and number == previous):
                if not 0 <= number - self._first < len(self.characters):
                    raise DataError(f"The id {number} is outside the alphabet's {self.num_classes} classes.")
                characters.append(self.characters[number - self._first])
            previous = number
        return "".join(characters)


def read_dictionary(path: PathName, encoding: str = "utf-8", split_lines: bool = True) -> str:
    """The characters of a file with one on each line. Only line ends are removed: a line may hold a space."""
    found, *others = expand(os.fspath(path))
    name = shown(found)
    require(not others, f"{shown(path)} matches several files, and a dictionary is one.")
    try:
        data = read_small(found, "a dictionary")
    except (IsADirectoryError, PermissionError) as error:
        raise ConfigError(f"{name}: cannot read the dictionary ({error.strerror}).") from None
    lines = as_utf8(data, name, encoding).decode().rstrip("\n").split("\n")
    require(any(lines), f"{name}: the dictionary is empty. Put one character on each line.")
    for number, line in enumerate(() if split_lines else lines, 1):
        require(
            len(line) < 2,
            f"{name}:{number}: {line[:20]!r} is {len(line)} characters, which would shift all later ids. Put one on "
            "each line. For a model that was trained with an id for each of them, set long_lines: split.",
        )
    oddities = list(_oddities(lines))
    for number, oddity in oddities[:_MOST_WARNINGS]:
        log.warning("%s:%d: %s.", name, number, oddity)
    if len(oddities) > _MOST_WARNINGS:
        log.warning("%s: %d more oddities follow.", name, len(oddities) - _MOST_WARNINGS)
    return "".join(lines)


def _is_invisible(character: str) -> bool:
    return character.isspace() or unicodedata.category(character) in ("Cc", "Cf") or character == "\ufffd"


def _oddities(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Nothing is mended, because a trained model depends on the ids."""
    seen: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if not line:
            yield number, "the line is empty and gets no id; if it held a space, an editor may have removed that"
        elif len(line) > 1:
            codes = " ".join(f"U+{ord(character):04X}" for character in line[:4]) + " ..." * (len(line) > 4)
            yield number, f"{line[:20]!r} is {len(line)} characters ({codes}), and each gets an id"
        elif line in seen:
            yield number, f"{line!r} repeats line {seen[line]}; the later id is used"
        elif _is_invisible(line) and line != _IDEOGRAPHIC_SPACE:
            yield number, f"the line holds only {line!r} (U+{ord(line):04X}), which gets an id like any character"
        seen.update(dict.fromkeys(line, number))
