"""Steps on images. Each class listed here gets a config name."""

from .albumentations import Albumentations
from .color_jitter import ColorJitter
from .crop import CenterCrop, FiveCrop, RandomCrop, TenCrop
from .decode import DecodeImage
from .erasing import RandomErasing
from .flip import RandomHorizontalFlip, RandomVerticalFlip
from .letterbox import Letterbox
from .mask import DecodeMask
from .mixup import Mixup
from .normalize import Normalize, ToTensor
from .resize import RandomResizedCrop, Resize
from .resize_pad import ResizePad
from .rotation import RandomRotation
from .to_pil import ToPil
from .trivial_augment import TrivialAugment

__all__ = [
    "Albumentations",
    "CenterCrop",
    "ColorJitter",
    "DecodeImage",
    "DecodeMask",
    "FiveCrop",
    "Letterbox",
    "Mixup",
    "Normalize",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
    "ResizePad",
    "TenCrop",
    "ToPil",
    "ToTensor",
    "TrivialAugment",
]
