"""Steps on images. Each class listed here gets a config name."""

from .color_jitter import ColorJitter
from .crop import CenterCrop, FiveCrop, RandomCrop, TenCrop
from .decode import DecodeImage
from .flip import RandomHorizontalFlip, RandomVerticalFlip
from .letterbox import Letterbox
from .mask import DecodeMask
from .normalize import Normalize, ToTensor
from .resize import RandomResizedCrop, Resize
from .resize_pad import ResizePad
from .rotation import RandomRotation
from .to_pil import ToPil

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "DecodeImage",
    "DecodeMask",
    "FiveCrop",
    "Letterbox",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ResizePad",
    "TenCrop",
    "ToPil",
    "ToTensor",
]
