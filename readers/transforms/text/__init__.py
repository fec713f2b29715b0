"""Steps for text and for its recognition. Each step class listed here gets a config name."""

from .chat import Chat
from .classes import EncodeClass
from .codec import TextCodec
from .distort import DistortText
from .encode import EncodeText
from .join import JoinTextLines
from .rand_augment import RandAugment
from .srn import SRNInputs
from .tokenize import Tokenize

__all__ = [
    "Chat",
    "DistortText",
    "EncodeClass",
    "EncodeText",
    "JoinTextLines",
    "RandAugment",
    "SRNInputs",
    "TextCodec",
    "Tokenize",
]
