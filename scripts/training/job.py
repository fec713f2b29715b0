"""This process among the ranks: its device, its loaders and what it prints."""

import gc
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import accelerate
import torch.distributed.nn  # Imported after the group is made, it could make the exit abort.
from tqdm import tqdm

from ...readers.decorators.collate import batch_length
from ...readers.engine import shares_of, walk
from ...readers.engine.randomness import derive
from ...readers.errors import printable
from ...readers.pytorch import TorchLoader
from ...readers.pytorch.in_step import from_all_ranks
from ...registry import reader_main
from ...registry.config.keys import SECTIONS
from .fields import Batch, rows_of
from .sections import Sections

T = TypeVar("T")


class Taken(NamedTuple):
    batch: Batch
    origins: Callable[[], list[str]]
    size: int

    def rows(self, rows: list[int]) -> "Taken":
        origins: Callable[[], list[str]] = partial(list, rows_of(self.origins(), rows, self.size))
        return Taken(rows_of(self.batch, rows, self.size), origins, len(rows))


class Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # Its thread would be running when the workers are forked.


class Job(ExitStack):
    def __init__(self, sections: Sections, loggers: Iterable[str] = ()) -> None:
        super().__init__()
        self.sections, self.config, self.output = sections, sections.config, Path(sections.trainer.output).expanduser()
        settings = sections.trainer
        ranks = accelerate.DistributedDataParallelKwargs(find_unused_parameters=settings.find_unused_parameters)
        try:
            self.accelerator = accelerate.Accelerator(
                cpu=settings.device == "cpu" or not torch.accelerator.is_available(),  # Or CPU ranks would stay apart.
                mixed_precision=settings.precision.replace("fp32", "no"),
                log_with=list(loggers) or None,
                project_dir=self.output,
                kwargs_handlers=[ranks],
            )
        except ValueError as error:
            raise self.config.error(("Trainer",), str(error)) from None
        for name in set(loggers) - {"all", *map(str, self.accelerator.log_with)}:
            raise self.config.error(("Trainer", "loggers"), f"{name} is not installed. Run: pip install {name}")
        if self.accelerator.distributed_type.value in ("DEEPSPEED", "FSDP", "MEGATRON_LM"):
            raise self.config.error(
                ("Trainer",), "the launch keeps a whole model on each rank. Start it with torchrun."
            )
        self.rank, self.ranks = self.accelerator.process_index, self.accelerator.num_processes

    def has(self, mode: str) -> bool:
        return self.config.get(SECTIONS[mode]) is not None or self.config.get(mode.title()) is not None

    def open(self, mode: str) -> TorchLoader:
        reader, key = self.enter_context(reader_main(self.config, mode)), (SECTIONS[mode],)
        if not reader.reader.batched:
            raise self.config.error(key, "the launch needs batches. Add a `batch` step.")
        if mode != "train" and reader.reader.endless:
            raise self.config.error(key, "it never ends. Remove `repeat`, or add `take`.")
        for step in (step for step in walk(reader.reader) if step.traits.share):
            if step.traits.share[1] > self.ranks:  # As under srun, which sets no WORLD_SIZE.
                raise self.config.error(
                    key,
                    f"it makes {step.traits.share[1]} shards, but this training has {self.ranks} rank(s). "
                    "Start it with torchrun, or set RANK=0 and WORLD_SIZE=1 to train alone.",
                )
            evened = getattr(step, "remainder", "keep") != "keep" and not step.mask
            if mode != "train" and evened and step.traits.share[1] > 1:
                raise self.config.error(key, "`shard` would repeat or drop samples. Remove its `remainder`.")
        reader.may_look = False
        on_gpu = self.accelerator.device.type == "cuda"
        return TorchLoader(reader, self.accelerator.device, pin_memory=on_gpu, prefetch=int(on_gpu and mode == "train"))

    def taken(self, loader: TorchLoader) -> Iterator[Taken]:
        for batch in loader:
            yield Taken(batch, loader.name_samples, batch_length(dict(batch)))

    def each_once(self, loader: TorchLoader) -> Iterator[Taken]:
        """This rank's part of epoch 0, without padding. If the reader has no `shard`, the ranks take turns."""
        loader.reader.epoch = 0
        shards = [step for step in walk(loader.reader.reader) if step.traits.share]
        batches = self.taken(loader)
        if not is_sharded(loader):
            batches = itertools.islice(batches, self.rank, None, self.ranks)
        masks = [step.mask for step in shards if getattr(step, "mask", None)]
        for taken in batches:
            real = [row for row in range(taken.size) if all(taken.batch[mask][row] for mask in masks)]
            taken = taken._replace(origins=partial(list, taken.origins()))  # So that it can go to another rank.
            if real:
                yield taken if len(real) == taken.size else taken.rows(real)

    def in_step(self, items: Iterator[T]) -> Iterator[tuple[T, bool]]:
        """Each item, and whether it counts. A rank that runs out repeats one, since a model may wait for all ranks."""
        latest, send = None, accelerate.utils.send_to_device
        while any(busy := from_all_ranks((item := next(items, None)) is not None)):
            if latest is None and not all(busy):  # In the first round: a rank that has nothing borrows an item.
                latest = send(from_all_ranks(send(item, "cpu"))[busy.index(True)], self.accelerator.device)
            latest = latest if item is None else item
            yield latest, item is not None  # type: ignore[misc]

    def seed(self, *place: Any) -> None:
        """Random draws follow from the place in the run, so there is no generator to save."""
        accelerate.utils.set_seed(derive(*place) % (1 << 32))

    def say(self, text: str) -> None:
        if self.rank == 0:
            Bar.write(printable(text), sys.stdout)
            sys.stdout.flush()

    def bar(self, name: str, total: int | None, done: int = 0) -> Bar:
        hidden = None if self.rank == 0 else True
        return Bar(desc=name, total=total, initial=done, unit="step", leave=False, disable=hidden)

    def finish(self) -> None:
        self.accelerator.free_memory()
        gc.collect()  # What still holds the process group would keep its threads until the exit, which they may abort.
        self.accelerator.end_training()


def is_sharded(loader: TorchLoader) -> bool:
    return any(count > 1 for _, count in shares_of(loader.reader.reader))
