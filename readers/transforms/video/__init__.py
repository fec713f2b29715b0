"""Steps on video. Each class listed here gets a config name."""

from .decode import DecodeVideo

__all__ = ["DecodeVideo"]
