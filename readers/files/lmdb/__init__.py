"""LMDB databases."""

from .reader import LMDB, LMDBWriter

__all__ = ["LMDB", "LMDBWriter"]
