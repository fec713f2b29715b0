"""Batches as PyTorch tensors. This package imports torch, so only the adapters import it."""

from .loader import TorchLoader

__all__ = ["TorchLoader"]
