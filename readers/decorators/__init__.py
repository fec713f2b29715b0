"""Steps that order, group and choose samples. Each class listed here gets a config name."""

from .balance import Balance
from .batch import Batch
from .bucket import Bucket
from .cache import Cache
from .columns import Cast, Rename, Select
from .combine import Concat, Zip
from .map import Filter, Map
from .mix import Mix
from .multi_scale import MultiScale, ResizeForBatch
from .on_error import OnError
from .pack import Pack
from .prefetch import Prefetch
from .read_file import ReadFile
from .repeat import Repeat
from .shard import Shard
from .shuffle import Shuffle
from .split import Split
from .take import Skip, Take

__all__ = [
    "Balance",
    "Batch",
    "Bucket",
    "Cache",
    "Cast",
    "Concat",
    "Filter",
    "Map",
    "Mix",
    "MultiScale",
    "OnError",
    "Pack",
    "Prefetch",
    "ReadFile",
    "Rename",
    "Repeat",
    "ResizeForBatch",
    "Select",
    "Shard",
    "Shuffle",
    "Skip",
    "Split",
    "Take",
    "Zip",
]
