"""Tables in text files, and what all tables share."""

from .csv import CSV
from .jsonl import JSONL

__all__ = ["CSV", "JSONL"]
