"""Readers that make samples, and writers. Each reader class listed here gets a config name."""

from .cifar import Cifar10, Cifar100
from .generator import Generator
from .image_folder import ImageFolder
from .label_list import LabelList
from .lmdb import LMDB
from .memory import Memory
from .tfrecord import TFRecord, TFRecordWriter
from .torch_dataset import TorchDataset
from .webdataset import WebDataset

__all__ = [
    "LMDB",
    "Cifar10",
    "Cifar100",
    "Generator",
    "ImageFolder",
    "LabelList",
    "Memory",
    "TFRecord",
    "TFRecordWriter",
    "TorchDataset",
    "WebDataset",
]
