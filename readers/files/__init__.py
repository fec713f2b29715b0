"""Readers that make samples. Each reader class listed here gets a config name."""

from .cifar import Cifar10, Cifar100
from .generator import Generator
from .image_folder import ImageFolder
from .label_list import LabelList
from .lmdb import LMDB
from .memory import Memory

__all__ = ["LMDB", "Cifar10", "Cifar100", "Generator", "ImageFolder", "LabelList", "Memory"]
