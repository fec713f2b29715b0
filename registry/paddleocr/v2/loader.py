"""`build_dataloader`, and the object that PaddleOCR's trainers expect of it."""

import os
from collections import UserList
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ....readers import ConfigError, DataError, ReaderBase, ReaderHolder
from ....readers.engine import Array, Epoch, walk
from ....readers.errors import log, require, require_choice, require_count
from ....readers.host.imports import optional
from ...build import build
from ...config.keys import Config
from .foreign import import_ppocr
from .literals import require_class_name
from .transforms import mapping_at
from .translate import DATA_SETS, SECTIONS, Translation, translate

#: Where `feedline paddleocr` keeps PaddleOCR's own function, in `ppocr.data`.
STOCK_NAME = "stock_build_dataloader"
#: What older trainers pass as `seed` at the first build, unless Global has one.
_DEFAULT_SEED = 1024


def build_dataloader(config: Mapping[str, Any], mode: str, device: Any, logger: Any, seed: int | None = None) -> Any:
    """In place of `ppocr.data.build_dataloader`. `mode` is Train, Eval or Test, and `config` is left unchanged.

    `seed` is the epoch to begin with, unless it is `Global.seed`, which some trainers pass at first.
    """
    require_choice("mode", mode, SECTIONS.values())
    loaded = config if isinstance(config, Config) else Config(config)
    section = mapping_at(loaded, (mode,), loaded.get(mode))
    name = mapping_at(loaded, (mode, "dataset"), section.get("dataset")).get("name")
    if name not in DATA_SETS:
        with loaded.at((mode, "dataset", "name")):
            require_class_name(name, "a data set")
        return _stock_builder(name, logger or log)(config, mode, device, logger, seed)
    paddle = optional("paddle", "build_dataloader", "paddlepaddle")
    settings = mapping_at(loaded, ("Global",), loaded.get("Global") or {})
    epoch = 0 if seed is None or seed == settings.get("seed", _DEFAULT_SEED) else seed
    require_count("seed", epoch, 0)
    translation = translate(loaded, mode, _rank(), epoch)
    reader = build(loaded, translation.plan)
    with loaded.at(("Global", "seed")):
        holder = ReaderHolder(reader, settings.get("seed") or 0)
    holder.epoch = epoch
    (logger or log).info("feedline reads %s: %s", mode, " > ".join(step.step_name for step in walk(reader)))
    # A reset tells the epoch, which a resumed run needs. But the trainers that pass a seed would build a new loader.
    need_reset = translation.redraws or (mode == "Train" and seed is None)
    return DataLoader(holder, translation, need_reset, partial(_tensor, paddle, device))


def _tensor(paddle: Any, device: Any, array: Array) -> Any:
    """On the CPU, images and maps are not copied. The tensor keeps its array, and so the memory, for itself."""
    if str(device) == "Place(cpu)" and array.dtype == np.float32 and array.flags.carray:
        return paddle.utils.dlpack.from_dlpack(array)
    return paddle.to_tensor(array, place=device)


def _rank() -> tuple[int, int]:
    """By Paddle's variables alone: a cluster may set RANK for each machine, and Paddle starts one process per card."""
    values = os.environ.get("PADDLE_TRAINER_ID", "0"), os.environ.get("PADDLE_TRAINERS_NUM", "1")
    require(all(map(str.isdecimal, values)), f"PADDLE_TRAINER_ID and PADDLE_TRAINERS_NUM must be numbers: {values}.")
    return int(values[0]), int(values[1])


def _stock_builder(name: object, logger: Any) -> Any:
    data = import_ppocr("ppocr.data", f"feedline has no data set {name!r}. So")
    stock = getattr(data, STOCK_NAME, data.build_dataloader)
    if stock is build_dataloader:
        raise ConfigError(
            f"feedline has no data set {name!r}, and PaddleOCR's own build_dataloader has been replaced. Keep it as "
            f"ppocr.data.{STOCK_NAME}, or start the script with `feedline paddleocr`."
        )
    logger.warning("feedline has no data set %r, so PaddleOCR's own loader reads it.", name)
    return stock


class DataSet:
    """What trainers read and call as `loader.dataset`."""

    def __init__(self, holder: ReaderHolder, need_reset: bool) -> None:
        self._holder, self.need_reset = holder, need_reset
        #: Whether a state was loaded, whose place the trainer's reset must not undo.
        self.restored = False

    def __len__(self) -> int:
        keep = next(step for step in walk(self._holder.reader) if step.step_name == "KeepKeys")
        return int(keep.ticket_count(Epoch()))

    def reset_data_lines(self, seed: int | None = None, epoch: int | None = None) -> None:
        number = seed if epoch is None else epoch
        if number is not None and not (self.restored and number == self._holder.epoch):
            self._holder.epoch = number
        self.restored = False


class DataLoader:
    """Each pass is an epoch of lists of tensors. `reader` is the holder, with `bad_samples` and `notes`."""

    #: Trainers call its `set_epoch(0)` if it has one, and that 0 is not the epoch.
    batch_sampler = None

    def __init__(
        self, holder: ReaderHolder, translation: Translation, need_reset: bool, to_tensor: Callable[[Any], Any]
    ) -> None:
        self.reader, self.dataset = holder, DataSet(holder, need_reset)
        self._keys, self._to_tensor = translation.keys, to_tensor

    def __len__(self) -> int:
        """Where bad samples are dropped, the batches of an epoch without any."""
        batches: Any = next(step for step in walk(self.reader.reader) if step.batched)
        samples: ReaderBase = batches.source
        return int(batches._count(samples.ticket_count(Epoch())))

    def __iter__(self) -> Iterator[list[Any]]:
        self.dataset.restored = False
        return map(self._entries, self.reader)

    __call__ = __iter__

    def state_dict(self) -> dict[str, Any]:
        return self.reader.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.reader.load_state_dict(saved)
        self.dataset.restored = True

    def close(self) -> None:
        self.reader.close()

    def _entries(self, batch: dict[str, Any]) -> list[Any]:
        if self._keys is None:
            return [self._tensors(entry) for entry in batch.values()]
        return [self._tensors(_collated(batch[key], key)) for key in self._keys]

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._tensors(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(self._tensors, value))
        return self._to_tensor(value) if isinstance(value, np.ndarray) else value


def _collated(column: Any, key: str) -> Any:
    """Finish what `batch` left as a list, by Paddle's rules: a list or a dict is collated entry by entry."""
    if isinstance(column, np.ndarray):
        return column
    first = column[0]
    if isinstance(first, Mapping):
        return {name: _collated([value[name] for value in column], key) for name in first}
    try:
        if isinstance(first, (list, tuple, UserList)):
            return [_collated(list(values), key) for values in zip(*column, strict=True)]
        return np.stack(column) if isinstance(first, (np.ndarray, np.generic, int, float)) else column
    except ValueError:
        raise DataError(
            f"Cannot batch '{key}': its length or shape differs between samples. Set batch_size_per_card to 1.",
            "unequal samples",
        ) from None
