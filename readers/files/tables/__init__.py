"""Tables in text files, and what all tables share."""

from .jsonl import JSONL

__all__ = ["JSONL"]
