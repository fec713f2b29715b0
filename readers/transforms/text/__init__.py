"""Steps for text recognition. Each step class listed here gets a config name."""

from .codec import TextCodec
from .encode import EncodeText

__all__ = ["EncodeText", "TextCodec"]
