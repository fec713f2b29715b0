"""MindSpore's MindRecord files."""

from .reader import MindRecord
from .writer import MindRecordWriter

__all__ = ["MindRecord", "MindRecordWriter"]
