"""Steps on images. Each class listed here gets a config name."""

from .decode import DecodeImage
from .normalize import Normalize
from .resize_pad import ResizePad

__all__ = ["DecodeImage", "Normalize", "ResizePad"]
