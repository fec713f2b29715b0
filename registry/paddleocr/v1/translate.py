"""Tells PaddleOCR's sections from native ones, and holds the readers that are built from them."""

import inspect
from collections.abc import Mapping
from typing import Any, Literal

from ....readers import ConfigError, ReaderBase, ReaderHolder
from ....readers.engine import Epoch, walk
from ....readers.errors import log, require_count
from ....readers.host.cores import fair_share_of_cores
from ....readers.host.ranks import rank_and_world_size
from ....readers.host.system import CAN_FORK
from ...config.keys import Config
from ...names import is_reader_class, resolve
from . import layouts, stock
from .lanes import Lanes, RoundRobin
from .section import Section, Translation

_STOCK = {
    "ppocr.data.rec.dataset_traversal,SimpleReader": stock.recognition_from_list,
    "ppocr.data.rec.dataset_traversal,LMDBReader": stock.recognition_from_lmdb,
    "ppocr.data.cls.dataset_traversal,SimpleReader": stock.direction,
    "ppocr.data.det.dataset_traversal,TrainReader": stock.detection_train,
    "ppocr.data.det.dataset_traversal,EvalTestReader": stock.detection_test,
}


class Translated(Config):
    """A config in which one of PaddleOCR's sections has been replaced with a native one."""

    def __init__(self, section: Section, translation: Translation) -> None:
        # The rest of Global has been read already, and none of it is meant for the native file reader.
        settings = {name: section.settings.get(name) for name in ("seed", "plugins")}
        native = {**translation.native, "seed": section.own.get("seed")}
        super().__init__({**section.config, "Global": settings, section.name: native}, section.config.places)
        self.present, self.char_ops = translation.present, section.char_ops


def translated(config: Config, name: str, mode: str) -> Config:
    """The config with a native section in place of the named one, if that is PaddleOCR's."""
    if isinstance(config, Translated) or not isinstance(config[name], Mapping):
        return config
    section = Section(config, name, mode)
    function = section.values.get("reader_function")
    if translate := _STOCK.get(function.replace(" ", "") if isinstance(function, str) else ""):
        return Translated(section, translate(section))
    if function is not None:
        with config.at(section.key("reader_function")):
            target = _resolved(function)
        if _follows_protocol(target, section):
            return Translated(section, _custom(section, target))
    return config


def _resolved(function: Any) -> Any:
    try:
        return resolve(function, "reader")
    except ConfigError as error:
        if str(function).startswith("ppocr."):
            raise ConfigError(f"{error} The stock readers, which need no ppocr, are: {'; '.join(_STOCK)}.") from None
        raise


def _follows_protocol(target: Any, section: Section) -> bool:
    if isinstance(target, type):
        return not is_reader_class(target) and any("__call__" in vars(base) for base in target.__mro__)
    plain = inspect.isfunction(target) and not inspect.isgeneratorfunction(target)
    return plain and list(inspect.signature(target).parameters) == ["params"] and "params" not in section.own


def _workers(section: Section, num_workers: int | Literal["auto"] = 1, seed: int = 0) -> int:
    count = fair_share_of_cores() if num_workers == "auto" else num_workers
    for name, value in (("num_workers", count), ("seed", seed)):
        with section.config.at(section.key(name)):
            require_count(name, value, 0)
    return count if section.mode == "train" else 0


def _custom(section: Section, target: Any) -> Translation:
    workers, params = section.read(_workers), section.params()
    if workers and not CAN_FORK:
        log.warning(
            "%s runs in this process: a custom reader's workers need fork, which Windows lacks.", target.__name__
        )
        workers = 0
    # Lanes that shared a process would share their instance, and shuffle each other's list.
    lanes = workers or 1
    if section.mode == "train":
        params["num_workers"] = lanes
        if (ranks := rank_and_world_size()[1]) > 1:
            log.warning(
                "Unless %s picks its rank's share itself, all %d ranks read the same samples.", target.__name__, ranks
            )
    steps = [{"multiprocess": {"num_workers": workers}}, RoundRobin]
    native = {"reader_function": Lanes, "make": target, "params": params, "lanes": lanes, "decorators": steps}
    return Translation(native, layouts.items)


class PaddleOCRHolder(ReaderHolder):
    """Yields what PaddleOCR's reader would. `char_ops` is the codec of a recognition config."""

    def __init__(self, config: Translated, reader: ReaderBase, seed: int = 0) -> None:
        super().__init__(reader, seed)
        self.char_ops, self._present, self._translated = config.char_ops, config.present, reader

    def read_next(self) -> Any:
        batch = super().read_next()
        return batch if batch is None or self.reader is not self._translated else self._present(batch)

    def __len__(self) -> int:
        """The number of batches in an epoch without bad samples. Only reading tells how many are dropped."""
        steps = list(walk(self.reader))
        indexed = [step for step in steps if step.indexed]
        if not indexed or self.reader is not self._translated:
            return super().__len__()
        samples = indexed[-1].ticket_count(Epoch(self.seed))
        batch = next((step for step in steps if step.traits.rows == "batches" and step.upstream), None)
        return int(samples if batch is None else batch._count(samples))
