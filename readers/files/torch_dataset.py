"""Samples from a PyTorch dataset."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..engine import Chunk, Job, OwnGlobals, Sample, Traits
from ..errors import require
from ..file_reader import FileReader
from ..host.imports import optional


class TorchDataset(FileReader):
    """A map-style PyTorch `Dataset`, or a class or function that makes one as `dataset(**options)`.

    Tensors and PIL images become NumPy arrays. `fields` names the values of samples that are tuples. `random`,
    `np.random` and torch's CPU generator are seeded for each sample, and with a constant while the dataset is made.
    """

    traits = Traits(users_code=True, chance="globals", paths=("options",))

    def __init__(
        self,
        # To a config, a Sequence is anything with a length; text falls through to Callable, which resolves names.
        dataset: Sequence[Any] | Callable[..., Any] | Any,
        options: Mapping[str, Any] | None = None,
        fields: Sequence[str] | None = None,
    ) -> None:
        torch = _torch()
        if isinstance(dataset, type) or (callable(dataset) and not hasattr(dataset, "__getitem__")):
            with OwnGlobals(0):  # So that all ranks agree on a random split.
                dataset = dataset(**(options or {}))
        else:
            require(not options, "options are for making a dataset, and this one is made. Pass its class instead.")
        streams = isinstance(dataset, (torch.utils.data.IterableDataset, str))
        require(
            hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not streams,
            f"dataset must be map-style, with __len__ and __getitem__, and {type(dataset).__name__} is not. "
            "Read an IterableDataset with `generator`.",
        )
        self.dataset: Any = dataset
        self.field_names = None if fields is None else tuple(fields)

    def __len__(self) -> int:
        return len(self.dataset)

    def origin(self, index: int) -> str:
        return f"{type(self.dataset).__name__}[{index}]"

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        _torch()  # Only once it is imported is its generator seeded.
        return super().load_rows(tickets, job)

    def read(self, index: int) -> Sample:
        return _as_numpy(self.dataset[index], _torch())  # type: ignore[no-any-return]


def _torch() -> Any:
    return optional("torch", "torch_dataset")


def _as_numpy(value: Any, torch: Any) -> Any:
    if isinstance(value, torch.Tensor):
        tensor = value.float() if value.dtype == torch.bfloat16 else value  # NumPy has no bfloat16.
        return tensor.numpy(force=True)[()]
    if isinstance(value, Mapping):
        return {name: _as_numpy(item, torch) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_numpy(item, torch) for item in value]
    if "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        return np.array(value)
    return value
