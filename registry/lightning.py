"""A config's three readers as a Lightning data module."""

import sys
from collections.abc import Mapping
from typing import Any

from ..readers.host.imports import optional
from ..readers.pytorch import TorchLoader
from ..readers.storage.locations import PathName
from .config.keys import SECTIONS
from .config.loading import as_config
from .main import reader_main

# The library has two names, and a Trainer takes only the data modules of its own.
_OLD_NAME = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
lightning = optional("pytorch_lightning" if _OLD_NAME else "lightning", "feedline.registry.lightning")

__all__ = ["DataModule"]


class DataModule(lightning.LightningDataModule):  # type: ignore[misc,name-defined]
    """TrainReader for `fit`, EvalReader for validation, and TestReader for `test` and `predict`.

    Each is built once the ranks are known, and closed when its stage ends. The options are `TorchLoader`'s.
    """

    def __init__(self, config: Mapping[str, Any] | PathName, pin_memory: bool = False, prefetch: int = 0) -> None:
        super().__init__()
        self.config, self._pin_memory, self._prefetch = config, pin_memory, prefetch
        self._loaders: dict[str, TorchLoader] = {}

    def _loader(self, mode: str) -> TorchLoader:
        if mode not in self._loaders:
            self._loaders[mode] = TorchLoader(reader_main(self.config, mode), None, self._pin_memory, self._prefetch)
        return self._loaders[mode]

    def train_dataloader(self) -> TorchLoader:
        return self._loader("train")

    def val_dataloader(self) -> TorchLoader | list[TorchLoader]:
        """`fit` goes without validation if the config has no section for it, in feedline's name or PaddleOCR's."""
        config = as_config(self.config)
        missing = config.get(SECTIONS["eval"]) is None and config.get("Eval") is None
        return [] if missing and self.trainer and self.trainer.state.fn == "fit" else self._loader("eval")

    def test_dataloader(self) -> TorchLoader:
        return self._loader("test")

    def predict_dataloader(self) -> TorchLoader:
        return self._loader("test")

    def teardown(self, stage: str) -> None:
        for loader in self._loaders.values():
            loader.close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("")
