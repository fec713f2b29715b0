"""What programs written for PaddleOCR import."""

from .characters import CharacterOps

__all__ = ["CharacterOps"]
