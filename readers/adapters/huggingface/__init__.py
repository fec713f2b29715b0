"""The Hugging Face Trainer, for readers."""

from .trainer import Trainer

__all__ = ["Trainer"]
