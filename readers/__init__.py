"""The readers. Wrap them in Python, or let `feedline.registry` build them from a config."""

from . import decorators, files, workers
from .base import DecoratedReader, ReaderBase
from .decorators import *  # noqa: F403
from .decorators.pooled import PooledDecorator
from .decorators.stream import StreamDecorator
from .engine import Field, Traits
from .errors import ConfigError, DataError, ReaderError, StateError, WorkerError
from .file_reader import FileReader
from .files import *  # noqa: F403
from .holder import ReaderHolder
from .profiling import Profiler
from .transform import Transform
from .transforms import audio, detection, image, text, video
from .transforms.audio import *  # noqa: F403
from .transforms.detection import *  # noqa: F403
from .transforms.image import *  # noqa: F403
from .transforms.image.geometry import GeometricTransform
from .transforms.partners import PartnerTransform
from .transforms.text import *  # noqa: F403
from .transforms.video import *  # noqa: F403
from .workers import *  # noqa: F403

__all__ = [
    "ConfigError",
    "DataError",
    "DecoratedReader",
    "Field",
    "FileReader",
    "GeometricTransform",
    "PartnerTransform",
    "PooledDecorator",
    "Profiler",
    "ReaderBase",
    "ReaderError",
    "ReaderHolder",
    "StateError",
    "StreamDecorator",
    "Traits",
    "Transform",
    "WorkerError",
]
__all__ += files.__all__ + decorators.__all__ + image.__all__ + text.__all__ + detection.__all__ + workers.__all__
__all__ += audio.__all__ + video.__all__
