"""What programs written for PaddleOCR import."""

from .characters import CharacterOps
from .v2.loader import build_dataloader

__all__ = ["CharacterOps", "build_dataloader"]
