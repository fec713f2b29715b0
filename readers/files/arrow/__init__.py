"""Parquet and Arrow files, through pyarrow."""

from .ipc import Arrow
from .parquet import Parquet
from .writer import ParquetWriter

__all__ = ["Arrow", "Parquet", "ParquetWriter"]
