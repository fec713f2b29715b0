"""The `cache` step: what it keeps (entry), where (store), and under which name on disk (identity, contents)."""

from .step import Cache

__all__ = ["Cache"]
