"""Text to ids and back."""

import os
import string
from collections.abc import Iterable
from typing import Literal

from ...errors import DataError, log, require, require_choice
from ...files.locations import PathName, expand, read_bytes
from ...textfile import as_utf8

ALPHABETS = {
    "digits": string.digits,
    "en": string.digits + string.ascii_lowercase,
    "en_cased": string.digits + string.ascii_letters,
    "en_sensitive": string.digits + string.ascii_letters + string.punctuation,
}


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
                "alphabet lacks. Add it, or set encode_text's unknown: drop (or lowercase: true, or use_space: true).",
                "unknown character",
            ) from None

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


def read_dictionary(path: PathName, encoding: str = "utf-8") -> str:
    """The characters of a file with one on each line. Only line ends are removed: a line may hold a space."""
    name = expand(os.fspath(path))[0]
    lines = as_utf8(read_bytes(name), name, encoding).decode().split("\n")
    seen: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if len(line) > 1:
            log.warning("%s:%d: %r is %d characters, and each gets an id.", name, number, line[:20], len(line))
        for character in line:
            if character in seen:
                log.warning(
                    "%s:%d: %r repeats line %d; the later id is used.", name, number, character, seen[character]
                )
            seen[character] = number
    return "".join(lines)
