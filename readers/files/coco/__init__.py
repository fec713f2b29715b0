"""COCO's annotation files."""

from .reader import Coco

__all__ = ["Coco"]
