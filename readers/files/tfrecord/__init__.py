"""TFRecord files of Example or SequenceExample messages."""

from .reader import TFRecord
from .writer import TFRecordWriter

__all__ = ["TFRecord", "TFRecordWriter"]
