"""The texts of a config that PaddleOCR evaluates as Python. They are checked before any `ppocr` sees them."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from ....readers import ConfigError
from ....readers.errors import require

_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"


def parsed_scale(scale: float | str) -> float:
    if not isinstance(scale, str):
        return scale
    found = re.fullmatch(f"{_NUMBER}(?:/{_NUMBER})?", scale)
    if not found or not float(found[2] or 1):
        raise ConfigError(f"scale must be a number, or a fraction such as 1./255., not {scale!r:.60}.")
    return float(found[1]) / float(found[2] or 1)


def require_class_name(name: object, what: str) -> None:
    """Evaluating such a name only looks it up, and finds nothing of Python's own, such as `open`."""
    word = unicodedata.normalize("NFKC", name) if isinstance(name, str) else ""  # As Python reads it.
    plain = word.isidentifier() and not keyword.iskeyword(word) and not hasattr(builtins, word)
    require(plain, f"{name!r:.60} is no name of {what}.")


def require_plain_operator(name: str, arguments: Mapping[str, Any]) -> None:
    require_class_name(name, "an operator")
    if arguments.get("gtc_encode") is not None:
        require_class_name(arguments["gtc_encode"], "an encoder, as gtc_encode must be")
    if name == "NormalizeImage":
        parsed_scale(arguments.get("scale", 1))
