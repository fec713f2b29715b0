"""Steps for text detection. Each class listed here gets a config name."""

from .crop import RandomTextCrop
from .db import DBTargets
from .labels import DecodePolygons
from .paste import PasteText
from .resize import RandomScale, ResizeForDetection

__all__ = ["DBTargets", "DecodePolygons", "PasteText", "RandomScale", "RandomTextCrop", "ResizeForDetection"]
