"""PaddleOCR's codec, which its trainers also use to decode predictions."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...readers import TextCodec
from ...readers.engine import Array
from ...readers.errors import require, require_choice
from ...readers.transforms.text.codec import ALPHABETS, read_dictionary

CHARACTER_TYPES = ("en", "en_sensitive", "ch", "japan", "korean", "french", "german")
LOSS_TYPES = ("ctc", "attention", "srn")
_MARKS = ["sos", "eos"]


class CharacterOps:
    """Built from a config's `Global`: `character_type`, `loss_type`, `character_dict_path` and `use_space_char`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.character_type, self.loss_type = config.get("character_type"), config.get("loss_type")
        require_choice("character_type", self.character_type, CHARACTER_TYPES)
        require_choice("loss_type", self.loss_type, LOSS_TYPES)
        if self.character_type in ALPHABETS:
            self.character_str = ALPHABETS[self.character_type]
        else:
            path = config.get("character_dict_path") or ""
            require(path, f"character_type {self.character_type} needs character_dict_path. Add it.")
            self.character_str = read_dictionary(path) + (" " if config.get("use_space_char") else "")
        attention = self.loss_type == "attention"
        self._ids = TextCodec(self.character_str, "attention" if attention else "ctc").ids
        #: What each id stands for.
        self.character = [*_MARKS * attention, *self.character_str, *_MARKS * (self.loss_type == "srn")]

    def encode(self, text: str) -> Array:
        """The ids of the known characters, without marks."""
        text = text.lower() if self.character_type == "en" else text
        return np.array([self._ids[character] for character in text if character in self._ids], np.int64)

    def decode(self, text_index: Iterable[Any], is_remove_duplicate: bool = False) -> str:
        omitted = (0, 1) if self.loss_type == "attention" else (len(self.character),)
        ids = np.ravel(list(text_index)).astype(int).tolist()
        return "".join(
            self.character[number]
            for before, number in zip([None, *ids], ids, strict=False)
            if number not in omitted and not (is_remove_duplicate and number == before)
        )

    def get_char_num(self) -> int:
        return len(self.character)

    def get_beg_end_flag_idx(self, beg_or_end: str) -> Array:
        require(self.loss_type == "attention", f"Only attention has start and end marks here, not {self.loss_type}.")
        require_choice("beg_or_end", beg_or_end, ("beg", "end"))
        return np.array(int(beg_or_end == "end"), np.int64)
