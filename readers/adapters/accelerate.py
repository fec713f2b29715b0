"""A training reader under Hugging Face Accelerate."""

from collections.abc import Mapping
from typing import Any

from ..base import ReaderBase
from ..holder import ReaderHolder
from ..pytorch import TorchLoader
from ..pytorch.in_step import Copies, with_all_ranks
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
    loader._usual_loop = TrainingLoop(copies_of(accelerator))
    accelerator.register_for_checkpointing(_ReaderState(loader))
    return loader


def copies_of(accelerator: Any, tensor_parallel: int = 1) -> Copies:
    """Under tensor or context parallelism, several neighbouring ranks make one copy of the model."""
    parallelism = getattr(accelerator, "parallelism_config", None)
    deepspeed = getattr(getattr(accelerator, "deepspeed_plugin", None), "deepspeed_config", {})
    ranks = max(
        tensor_parallel,
        getattr(parallelism, "non_data_parallel_size", 1),
        deepspeed.get("tensor_parallel", {}).get("autotp_size", 1),
    )
    return Copies(accelerator.num_processes // ranks, accelerator.process_index // ranks)


class _ReaderState:
    """Accelerate asks every rank for its state, and stores only rank 0's answer."""

    def __init__(self, loader: TorchLoader) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, Any]:
        return with_all_ranks(self._loader.state_dict())

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(saved)
