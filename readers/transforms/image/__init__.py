"""Steps on images. Each class listed here gets a config name."""

from .affine import RandomAffine
from .albumentations import Albumentations
from .blur import GaussianBlur
from .box_format import BoxFormat
from .color_jitter import ColorJitter
from .copy_paste import CopyPaste
from .crop import CenterCrop, FiveCrop, RandomCrop, TenCrop
from .decode import DecodeImage
from .decode_boxes import DecodeBoxes
from .erasing import RandomErasing
from .flip import RandomHorizontalFlip, RandomVerticalFlip
from .grayscale import RandomGrayscale
from .letterbox import Letterbox
from .mask import DecodeMask
from .mixup import Mixup
from .mosaic import Mosaic
from .normalize import Normalize, ToTensor
from .resize import RandomResizedCrop, Resize
from .resize_pad import ResizePad
from .rotation import RandomRotation
from .solarize import RandomSolarize
from .to_pil import ToPil
from .trivial_augment import TrivialAugment
from .views import Views

__all__ = [
    "Albumentations",
    "BoxFormat",
    "CenterCrop",
    "ColorJitter",
    "CopyPaste",
    "DecodeBoxes",
    "DecodeImage",
    "DecodeMask",
    "FiveCrop",
    "GaussianBlur",
    "Letterbox",
    "Mixup",
    "Mosaic",
    "Normalize",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ResizePad",
    "TenCrop",
    "ToPil",
    "ToTensor",
    "TrivialAugment",
    "Views",
]
