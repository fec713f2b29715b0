"""The multiprocess decorator and its machinery."""

from .multiprocess import Multiprocess

__all__ = ["Multiprocess"]
