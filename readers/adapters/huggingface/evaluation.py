"""Evaluation batches for a loop that gathers results from all ranks after each step, and so needs equal steps."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...engine import walk
from ...host.imports import optional
from ...pytorch import TorchLoader
from ...pytorch.in_step import from_all_ranks, world_size

accelerate = optional("accelerate", "feedline.readers.adapters.huggingface")

#: For each rank, which rows of its batch count. A rank that has run out has none.
Counted = list[list[bool]]


class EvalBatches(accelerate.data_loader.DataLoaderStateMixin):  # type: ignore[misc,name-defined]
    """A rank that runs out repeats a batch, and `gather` leaves that and all padding out: each sample counts once."""

    def __init__(self, loader: TorchLoader, model_inputs: Callable[[Any], Any], accelerator: Any) -> None:
        self.loader, self._model_inputs, self._accelerator = loader, model_inputs, accelerator
        self.gradient_state = accelerator.gradient_state
        #: How many samples all ranks have had.
        self.samples = 0
        #: The Trainer gathers a batch's loss first, repeated for the batch size in its own arguments.
        self.loss_comes_next = False
        self._counted: Counted = []

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        self.begin()  # `batch_eval_metrics` asks Accelerate whether a batch is the last.
        try:
            steps = self._steps()
            following = next(steps, None)
            while following is not None:
                (batch, self._counted), following = following, next(steps, None)
                self.end_of_dataloader = following is None
                self.samples += sum(map(sum, self._counted))
                yield batch
        finally:
            self.end()

    def _steps(self) -> Iterator[tuple[Any, Counted]]:
        batches, latest = iter(self.loader), None
        shards = [step for step in walk(self.loader.reader.reader) if step.traits.share]
        masks = [step.mask for step in shards if getattr(step, "mask", None)]
        # Without `shard`, every rank evaluates everything, and there is nothing to gather.
        self._sharded = world_size() > 1 and any(step.num_shards > 1 for step in shards)
        self._dealt_in_turn = not any(step.batched or not step.upstream for step in shards)
        while True:
            batch, own = next(batches, None), []
            if batch is not None:
                latest = self._model_inputs(batch)
                real = np.ones(accelerate.utils.find_batch_size(_tensors(latest)), bool)
                for mask in masks:
                    real &= np.asarray(batch[mask].tolist(), bool)
                own = real.tolist()
            counted = from_all_ranks(own) if self._sharded else [own]
            if not any(counted):
                return
            if not self.samples and not all(counted):  # A rank that has no batch at all borrows one.
                lent = from_all_ranks(accelerate.utils.send_to_device(latest, "cpu"))
                latest = latest or next(filter(None, lent))
            yield latest, counted

    def gather(self, values: Any) -> Any:
        """All ranks' results for the step, in the order of the unsharded samples."""
        if self.loss_comes_next:
            self.loss_comes_next, values = False, values[:1].repeat(max(map(len, self._counted)))
        return accelerate.utils.recursively_apply(self._gather_rows, values)

    def _gather_rows(self, tensor: Any) -> Any:
        rows = max(map(len, self._counted))
        if self._sharded and tensor.ndim:
            tensor = tensor if self._counted[self._accelerator.process_index] else tensor[:rows]
            tensor = self._accelerator.gather(self._accelerator.pad_across_processes(tensor, dim=0))
        if not tensor.ndim or len(tensor) != rows * len(self._counted):  # It does not hold one value per sample.
            return tensor
        wanted = [rank * rows + row for rank, own in enumerate(self._counted) for row in np.flatnonzero(own).tolist()]
        return tensor[sorted(wanted, key=lambda index: index % rows) if self._dealt_in_turn else wanted]


def _tensors(batch: dict[str, Any]) -> list[Any]:
    return [value for value in batch.values() if getattr(value, "ndim", 0)]
