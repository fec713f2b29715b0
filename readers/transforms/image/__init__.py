"""Steps on images. Each class listed here gets a config name."""

from .crop import CenterCrop, FiveCrop, RandomCrop, TenCrop
from .decode import DecodeImage
from .flip import RandomHorizontalFlip, RandomVerticalFlip
from .normalize import Normalize
from .resize import RandomResizedCrop, Resize
from .resize_pad import ResizePad
from .rotation import RandomRotation

__all__ = [
    "CenterCrop",
    "DecodeImage",
    "FiveCrop",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ResizePad",
    "TenCrop",
]
