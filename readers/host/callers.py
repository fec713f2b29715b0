"""Which trainer, if any, is starting a pass.

Trainers tell a loader little or nothing of their epoch, of what they read ahead, and of sharding it again. So the call
stack is asked, once per pass. No trainer is imported here.
"""

from collections.abc import Iterator
from types import FrameType
from typing import Any

_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")
_SAMPLERS = ("torch.utils.data.sampler", "torch.utils.data.distributed")


def frames_from(frame: FrameType | None) -> Iterator[tuple[str, FrameType]]:
    """Each frame outwards, with its module's name."""
    while frame is not None:
        yield str(frame.f_globals.get("__name__")), frame
        frame = frame.f_back


def is_sampling_indices(caller: FrameType) -> bool:
    """Whether one of PyTorch's samplers asks for its data set's length. A BatchSampler only groups what it iterates."""
    return caller.f_globals.get("__name__") in _SAMPLERS and not hasattr(caller.f_locals.get("self"), "sampler")


def lightning_fit_loop(caller: FrameType) -> Any:
    """The loop of Lightning's `fit`, if this is its training data, bare or in a DataLoader. A hook's pass is not."""
    for module, frame in frames_from(caller):
        if module.startswith("torch.utils.data."):
            continue
        name = module.rpartition(".")[2]
        if module.startswith(_LIGHTNING) and name == "fit_loop":
            loop = frame.f_locals.get("self")
            return loop if hasattr(loop, "_combined_loader") else None  # Lightning 1 has other loops.
        if not module.startswith(_LIGHTNING) or name not in ("combined_loader", "fetchers", "training_epoch_loop"):
            break
    return None
