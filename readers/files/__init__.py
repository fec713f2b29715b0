"""Readers that make samples, and writers. Each reader class listed here gets a config name."""

from . import arrays, detection, media, tokens
from .arrays import *  # noqa: F403
from .arrow import Arrow, Parquet, ParquetWriter
from .cifar import Cifar10, Cifar10ToMR, Cifar100, Cifar100ToMR
from .coco import Coco
from .detection import *  # noqa: F403
from .generator import Generator
from .image_folder import ImageFolder
from .label_list import LabelList
from .lmdb import LMDB, LMDBWriter
from .media import *  # noqa: F403
from .memory import Memory
from .mindrecord import MindRecord, MindRecordWriter
from .tables import CSV, JSONL
from .tfrecord import TFRecord, TFRecordWriter
from .tokens import *  # noqa: F403
from .torch_dataset import TorchDataset
from .webdataset import WebDataset

__all__ = [
    "CSV",
    "JSONL",
    "LMDB",
    "Arrow",
    "Cifar10",
    "Cifar10ToMR",
    "Cifar100",
    "Cifar100ToMR",
    "Coco",
    "Generator",
    "ImageFolder",
    "LMDBWriter",
    "LabelList",
    "Memory",
    "MindRecord",
    "MindRecordWriter",
    "Parquet",
    "ParquetWriter",
    "TFRecord",
    "TFRecordWriter",
    "TorchDataset",
    "WebDataset",
]
__all__ += arrays.__all__ + detection.__all__ + media.__all__ + tokens.__all__
