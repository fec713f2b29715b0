"""Utterances with their transcripts, in the layout of LibriSpeech."""

import os
import re
import zlib
from typing import Any

import numpy as np

from ...engine import Array, Field, Sample, Spec
from ...errors import DataError, require
from ...storage.locations import PathName, entries, expand, is_folder, read_small
from ...storage.textfile import as_utf8
from .folders import AudioFolder

_SUBSET = re.compile(r"(train|dev|test)-(clean|other)(-\d+)?")


class Librispeech(AudioFolder):
    """The utterances of a LibriSpeech tree. Yields `audio`, the file's bytes, `text`, `speaker` and `path`.

    Each folder of sounds has a `*.trans.txt`, whose lines are a file's name without its ending, and the transcript.
    A sound without a line is a bad sample, and a line without a sound is refused.

    Args:
        path: The folder of one subset, or of several for the same split.
        lowercase: Gives the transcripts in small letters. LibriSpeech writes capitals, and most tokenizers do not.

    Example:
        reader_function: librispeech
        path: LibriSpeech/train-clean-100
    """

    def __init__(self, path: PathName, lowercase: bool = False) -> None:
        super().__init__(path, labels=False)
        sounds = [os.path.splitext(self.origin(index))[0] for index in range(len(self))]
        folders = sorted({os.path.dirname(sound) for sound in sounds})
        parts = {part for folder in folders for part in os.path.relpath(folder or ".", self.root or ".").split(os.sep)}
        splits = sorted({found[1] for part in parts if (found := _SUBSET.fullmatch(part))})
        require(len(splits) < 2, f"{path} holds the splits {', '.join(splits)}. Name the folder of one subset.")
        require(len(set(sounds)) == len(sounds), f"{path} has some utterances in two formats. Keep one of each.")
        lines = {name: text for folder in folders for name, text in _transcripts(folder).items()}
        require(lines, f"{path} has no *.trans.txt beside its sounds. For class folders, use audio_folder.")
        lost = sorted(lines.keys() - set(sounds)) if is_folder(expand(path)[0]) else []
        require(not lost, f"{len(lost)} transcripts have no sound, such as {''.join(lost[:1])}. Unpack the data again.")
        texts = [lines.get(sound, "") for sound in sounds]
        encoded = [(text.lower() if lowercase else text).encode() for text in texts]
        self.texts = np.frombuffer(b"".join(encoded), np.uint8)
        self.text_bounds = np.cumsum([0, *map(len, encoded)])

    def natural_spec(self) -> Spec:
        return {**super().natural_spec(), "text": Field(str), "speaker": Field(str)}

    def fingerprint(self) -> Any:
        return f"{super().fingerprint()}{zlib.crc32(self.texts.data):08x}"

    def _text(self, index: int) -> str:
        return self.texts[self.text_bounds[index] : self.text_bounds[index + 1]].tobytes().decode()

    def _speaker(self, index: int) -> str:
        return os.path.basename(self.origin(index)).partition("-")[0]

    def read(self, index: int) -> Sample:
        if not (text := self._text(index)):
            raise DataError("no *.trans.txt in its folder has a transcript for it. Add one.", "no transcript")
        return {**super().read(index), "text": text, "speaker": self._speaker(index)}

    def read_field(self, name: str) -> Array | list[str] | None:
        own = {"text": self._text, "speaker": self._speaker}.get(name)
        return list(map(own, range(len(self)))) if own else super().read_field(name)


def _transcripts(folder: str) -> dict[str, str]:
    """By each sound's path without its ending."""
    found: dict[str, str] = {}
    for name, _ in entries(folder or os.curdir):
        if name.endswith(".trans.txt") and not name.startswith("."):
            path = os.path.join(folder, name)
            text = as_utf8(read_small(path, "a list of transcripts"), path, advice="Remove them,").decode()
            for number, line in enumerate(re.split("\r\n?|\n", text), 1):
                if words := line.split(None, 1):
                    sound, said = os.path.join(folder, words[0]), "".join(words[1:]).strip()
                    require(found.setdefault(sound, said) == said, f"{path}:{number}: {words[0]} has two transcripts.")
    return found
