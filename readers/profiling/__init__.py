"""Where a reader's time goes."""

from .profiler import Profiler

__all__ = ["Profiler"]
