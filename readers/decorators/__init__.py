"""Steps that order, group and choose samples. Each class listed here gets a config name."""

from .batch import Batch
from .map import Map
from .on_error import OnError
from .shard import Shard
from .shuffle import Shuffle

__all__ = ["Batch", "Map", "OnError", "Shard", "Shuffle"]
