"""Evaluation batches for a loop that gathers results from all ranks after each step, and so needs equal steps."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...engine import walk
from ...host.imports import optional
from ...pytorch import TorchLoader
from ...pytorch.in_step import Copies, from_all_ranks, world_size

accelerate = optional("accelerate", "feedline.readers.adapters.huggingface")

#: For each rank, which rows of its batch count. A rank that has run out has none.
Counted = list[list[bool]]


class EvalBatches(accelerate.data_loader.DataLoaderStateMixin):  # type: ignore[misc,name-defined]
    """A rank that runs out repeats a batch, and `gather` leaves that and all padding out: each sample counts once."""

    def __init__(
        self, loader: TorchLoader, model_inputs: Callable[[Any], Any], accelerator: Any, copies: Copies
    ) -> None:
        self.loader, self._model_inputs, self._accelerator = loader, model_inputs, accelerator
        self.gradient_state = accelerator.gradient_state
        #: How many samples all ranks have had.
        self.samples = 0
        #: The Trainer gathers a batch's loss first, repeated for the batch size in its own arguments.
        self.loss_comes_next = False
        self._counted: Counted = []
        #: The size of this rank's batch, also if it does not count.
        self._rows = 0
        #: The ranks of one copy of the model have the same results, and the first one's count.
        self._is_first_of_copy = accelerator.process_index % (accelerator.num_processes // copies.number) == 0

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
                self._rows = _size(batch)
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
                real = np.ones(_size(latest), bool)
                for mask in masks:
                    real &= np.asarray(batch[mask].tolist(), bool)
                own = real.tolist() if self._is_first_of_copy or not self._sharded else []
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
        return self._each(values, self._gather_rows, self._gather_samples)

    def pad(self, usual: Callable[..., Any], values: Any, *args: Any, **kwargs: Any) -> Any:
        """Accelerate would pad a sample's boxes to another rank's, and hang if the batches differ in size."""
        return self._each(values, lambda tensor: usual(tensor, *args, **kwargs), list)

    def _each(self, values: Any, on_tensor: Callable[[Any], Any], on_samples: Callable[[Any], Any]) -> Any:
        inner = partial(self._each, on_tensor=on_tensor, on_samples=on_samples)
        if isinstance(values, list) and self._sharded and self._has_one_for_each_sample(values):
            return on_samples(values)
        if isinstance(values, (list, tuple)):
            return accelerate.utils.honor_type(values, map(inner, values))
        if isinstance(values, Mapping):
            return type(values)({name: inner(value) for name, value in values.items()})  # type: ignore[call-arg]
        return on_tensor(values) if accelerate.utils.is_torch_tensor(values) else values

    def _has_one_for_each_sample(self, values: list[Any]) -> bool:
        """Such as a detector's labels, and unlike a list of outputs that each have a row for each sample."""
        batched = all(getattr(value, "shape", ())[:1] == (self._rows,) for value in values)
        answers = from_all_ranks((len(values) == self._rows, batched))
        return all(fits for fits, _ in answers) and not all(batched for _, batched in answers)

    def _gather_samples(self, samples: list[Any]) -> list[Any]:
        rows, parts = max(map(len, self._counted)), from_all_ranks(accelerate.utils.send_to_device(samples, "cpu"))
        gathered = [parts[index // rows][index % rows] for index in self._wanted(rows)]
        return accelerate.utils.send_to_device(gathered, self._accelerator.device)  # type: ignore[no-any-return]

    def _gather_rows(self, tensor: Any) -> Any:
        rows = max(map(len, self._counted))
        if self._sharded and tensor.ndim:
            tensor = tensor if self._counted[self._accelerator.process_index] else tensor[:rows]
            tensor = self._accelerator.gather(accelerate.utils.pad_across_processes(tensor, dim=0))
        if not tensor.ndim or len(tensor) != rows * len(self._counted):  # It does not hold one value per sample.
            return tensor
        return tensor[self._wanted(rows)]

    def _wanted(self, rows: int) -> list[int]:
        wanted = [rank * rows + row for rank, own in enumerate(self._counted) for row in np.flatnonzero(own).tolist()]
        return sorted(wanted, key=lambda index: index % rows) if self._dealt_in_turn else wanted


def _size(batch: dict[str, Any]) -> int:
    tensors = [value for value in batch.values() if getattr(value, "ndim", 0)]
    return len((tensors or [value for value in batch.values() if isinstance(value, list)])[0])
