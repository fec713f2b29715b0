"""Readers that make samples. Each reader class listed here gets a config name."""

from .generator import Generator
from .image_folder import ImageFolder
from .label_list import LabelList
from .memory import Memory

__all__ = ["Generator", "ImageFolder", "LabelList", "Memory"]
