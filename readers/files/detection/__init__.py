"""Detection sets as labelling tools export them. Each class listed here gets a config name."""

from .voc import Voc
from .yolo import Yolo

__all__ = ["Voc", "Yolo"]
