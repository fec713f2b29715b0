"""A training reader under Hugging Face Accelerate."""

from collections.abc import Mapping
from typing import Any

from ..base import ReaderBase
from ..holder import ReaderHolder
from ..pytorch import TorchLoader
from ..pytorch.in_step import with_all_ranks
from ..pytorch.loops import TrainingLoop

__all__ = ["prepare"]


def prepare(
    accelerator: Any, reader: ReaderHolder | ReaderBase | TorchLoader, pin_memory: bool = False, prefetch: int = 0
) -> TorchLoader:
    """A loader on the accelerator's device, whose place on every rank `save_state` saves and `load_state` restores.

    Call it on every rank, in place of `accelerator.prepare(DataLoader(...))`. A TorchLoader keeps its own options.
    """
    loader = (
        reader if isinstance(reader, TorchLoader) else TorchLoader(reader, accelerator.device, pin_memory, prefetch)
    )
    loader._usual_loop = TrainingLoop(replicas(accelerator))
    accelerator.register_for_checkpointing(_ReaderState(loader))
    return loader


def replicas(accelerator: Any) -> int:
    """The number of copies of the model. Under tensor or context parallelism, several ranks make one."""
    parallelism = getattr(accelerator, "parallelism_config", None)
    return int(accelerator.num_processes // getattr(parallelism, "non_data_parallel_size", 1))


class _ReaderState:
    """Accelerate asks every rank for its state, and stores only rank 0's answer."""

    def __init__(self, loader: TorchLoader) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, Any]:
        return with_all_ranks(self._loader.state_dict())

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(saved)
