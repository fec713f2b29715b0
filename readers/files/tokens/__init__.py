"""Files of token ids. Each class listed here gets a config name."""

from .reader import TokenFile

__all__ = ["TokenFile"]
