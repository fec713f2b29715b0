"""`transformers.Trainer`, with a reader in place of its DataLoader."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...base import ReaderBase
from ...engine import walk
from ...errors import require
from ...holder import ReaderHolder
from ...host.imports import optional
from ...pytorch import TorchLoader
from ...pytorch.in_step import Copies
from ...pytorch.loops import TrainingLoop
from ..accelerate import copies_of
from ..state_files import StepSizes, read_state, write_state
from .evaluation import EvalBatches

transformers = optional("transformers", "feedline.readers.adapters.huggingface")


class _TrainBatches:
    def __init__(self, loader: TorchLoader, model_inputs: Callable[[Any], Any]) -> None:
        self.loader, self._model_inputs = loader, model_inputs

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.loader)
        self.loader.reader.may_look = False
        return map(self._model_inputs, batches)

    def __len__(self) -> int:
        return len(self.loader)


class Trainer(transformers.Trainer):  # type: ignore[misc,name-defined]
    """Takes a batched reader, or a TorchLoader of one, wherever `transformers.Trainer` takes a data set.

    The reader settles the order, the batch size and the ranks' shares. Each rank's place goes in the checkpoint.
    """

    _train_loader: TorchLoader | None = None
    #: The number of steps made, and the place then. A signal can have a checkpoint saved in the middle of a step.
    _before_step: tuple[int, dict[str, Any]] | None = None

    def _get_dataloader(self, dataset: Any, *args: Any, is_training: bool = False, **kwargs: Any) -> Any:
        if is_training:
            self._train_loader = self._before_step = None
        if not isinstance(dataset, (ReaderBase, ReaderHolder, TorchLoader)):
            return super()._get_dataloader(dataset, *args, is_training=is_training, **kwargs)
        loader = dataset if isinstance(dataset, TorchLoader) else TorchLoader(dataset)
        require(loader.reader.reader.batched, "This Trainer takes a reader's batches as they are. Add a `batch` step.")
        usual = self.data_collator is transformers.default_data_collator
        require(
            usual
            or type(self.data_collator) in (transformers.DataCollatorWithPadding, transformers.DefaultDataCollator),
            "A reader makes its batches itself, so the data_collator would not be applied. Remove it from the Trainer, "
            "and give it to the reader's `batch` step as `collate`.",
        )
        if not is_training:
            return EvalBatches(loader, self._model_inputs, self.accelerator, self._copies())
        require(
            hasattr(transformers.Trainer, "get_resumed_dataloader"),
            f"transformers {transformers.__version__} cannot resume a reader in mid-epoch. Upgrade to 5.27 or later, "
            "or train with `feedline train`.",
        )
        require(not self.args.auto_find_batch_size, "auto_find_batch_size cannot change a reader's batch size.")
        loader._usual_loop, self._train_loader = TrainingLoop(self._copies()), loader
        return _TrainBatches(loader, self._model_inputs)

    def _copies(self) -> Copies:
        return copies_of(self.accelerator, self.get_tp_size())

    def _model_inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        """What the Trainer's own collators do to the fields."""
        if self.args.remove_unused_columns:
            self._set_signature_columns_if_needed()
            batch = {name: value for name, value in batch.items() if name in self._signature_columns}
        renamed = set() if "labels" in batch else {"label", "label_ids"} - set(self.label_names)
        return {"labels" if name in renamed else name: value for name, value in batch.items()}

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, (_TrainBatches, EvalBatches)):
            return int(super().num_examples(dataloader))
        return len(dataloader) * self._batch_size(dataloader.loader) * self._copies().number

    def get_total_train_batch_size(self, args: Any) -> int:
        if self._train_loader is None:
            return int(super().get_total_train_batch_size(args))
        batches = args.gradient_accumulation_steps * self._copies().number
        return int(self._batch_size(self._train_loader) * batches)

    def _batch_size(self, loader: TorchLoader) -> int:
        """Only for the figures that the Trainer logs."""
        sizes = [size for step in walk(loader.reader.reader) if (size := getattr(step, "batch_size", None))]
        return int(sizes[-1] if sizes else self.args.per_device_train_batch_size)

    # Checkpoints

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        if self._train_loader is not None:
            self._before_step = self.state.global_step, self._train_loader.state_dict()
        return super().get_batch_samples(*args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._train_loader is not None:
            step, state = self._before_step or (None, {})
            if step != self.state.global_step:
                state = self._train_loader.state_dict()
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{self.state.global_step}")
            write_state(folder, self.args.process_index, self._step_sizes(), state)
        super()._save_checkpoint(model, trial)

    def _step_sizes(self) -> StepSizes:
        return StepSizes(self.args.world_size, self.args.gradient_accumulation_steps)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is None or self._train_loader is None:
            return
        if self.args.ignore_data_skip:
            self._train_loader.reader.epoch = math.ceil(self.state.epoch or 0)
        else:
            state = read_state(Path(checkpoint), self.args.process_index, self._step_sizes(), self._train_loader.reader)
            self._train_loader.load_state_dict(state)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _TrainBatches):  # It is at its place already.
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    # Evaluation

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, EvalBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        step = self.prediction_step  # A subclass's own, which may never call ours.

        def noting_the_loss(*args: Any, **kwargs: Any) -> Any:
            results = step(*args, **kwargs)
            dataloader.loss_comes_next = results[0] is not None
            return results

        pad = partial(dataloader.pad, self.accelerator.pad_across_processes)
        with (
            _set_for_now(self, prediction_step=noting_the_loss, gather_function=dataloader.gather),
            _set_for_now(self.accelerator, pad_across_processes=pad),
        ):
            return super().evaluation_loop(dataloader, *args, **kwargs)._replace(num_samples=dataloader.samples)


@contextmanager
def _set_for_now(owner: Any, **attributes: Any) -> Iterator[None]:
    before = {name: value for name, value in vars(owner).items() if name in attributes}
    vars(owner).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(owner)[name]
        vars(owner).update(before)
