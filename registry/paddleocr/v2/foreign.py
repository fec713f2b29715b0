"""Operators and collate classes from the user's own `ppocr`."""

import copy
import importlib
import os
import sys
import warnings
from collections import UserList
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ....readers import ConfigError, DataError, ReaderBase, Transform
from ....readers.engine import OwnGlobals, Sample, Traits, detached
from ....readers.errors import require, suggest
from ....readers.transforms.partners import PartnerTransform
from .fields import NATIVE_NAMES
from .literals import require_plain_operator

_KEYS = {field: key for key, field in NATIVE_NAMES.items()}


def import_ppocr(module: str, purpose: str) -> Any:
    if os.path.isdir("ppocr") and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # An installed command lacks it.
    try:
        with warnings.catch_warnings():  # Its import silences all warnings.
            return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} PaddleOCR's own code is needed, and {module} cannot be imported ({error}). Run from the root "
            "of your PaddleOCR checkout or put that on PYTHONPATH, and install its requirements."
        ) from None


class ForeignOperator(PartnerTransform):
    """Gets a dict of its own, with PaddleOCR's keys. `settings` is Global, most of which is the trainer's."""

    traits = Traits(users_code=True, chance="globals", unsaved=("settings", "known"))

    def __init__(
        self,
        source: ReaderBase,
        name: str,
        arguments: Mapping[str, Any] | None,
        settings: Mapping[str, Any],
        bypass: int,
        known: Sequence[str] = (),
    ) -> None:
        require_plain_operator(name, {**(arguments or {}), **settings})
        self.name, self.arguments, self.settings = name, arguments, dict(settings)
        nearest = suggest(name, known) if name not in known else ""
        self.advice = f" {nearest}" if nearest.startswith("Did") else ""
        count = getattr(self.operator, "ext_data_num", 0)
        self.use_partners(count, 1, bypass if count else 0)

    @cached_property
    def operator(self) -> Any:
        data = import_ppocr("ppocr.data", f"feedline has no such operator, or not in this form.{self.advice} So")
        entry, settings = copy.deepcopy(({self.name: self.arguments}, self.settings))
        try:
            with OwnGlobals(0):
                return data.create_operators([entry], settings)[0]
        except NameError as error:
            if error.name != self.name:
                raise
            raise ConfigError(f"neither feedline nor your ppocr has this operator.{self.advice}") from None

    def __getstate__(self) -> dict[str, Any]:
        """Some operators do not pickle, so a worker that is not forked builds its own."""
        return {name: value for name, value in vars(self).items() if name != "operator"}

    def suits(self, partner: Sample) -> bool:
        return "polygons" not in partner or np.shape(partner["polygons"])[1:2] == (4,)

    def apply(self, sample: Sample, partners: Sequence[Sample]) -> Sample:
        for part in getattr(self.operator, "__dict__", {}).values():
            if hasattr(part, "set_random_seed"):  # albumentations has generators of its own.
                part.set_random_seed(int(np.random.randint(1 << 31)))
        result = self.operator({**_as_data(sample), "ext_data": list(map(_as_data, partners))})
        if result is None:
            raise DataError(f"{self.name} rejected the sample.", f"rejected by {self.name}")
        require(isinstance(result, Mapping), f"{self.name} must return a dict, not {type(result).__name__}.")
        return {NATIVE_NAMES.get(key, key): value for key, value in result.items() if key != "ext_data"}


def _as_data(sample: Sample) -> Sample:
    return {_KEYS.get(field, field): detached(value) for field, value in sample.items()}


class ForeignCollate(Transform):
    """Gets a batch whose fields are lists. The entries of its result are numbered."""

    traits = Traits(users_code=True, chance="globals")

    def __init__(self, source: ReaderBase, name: str, keys: Sequence[str]) -> None:
        module = import_ppocr("ppocr.data.collate_fn", f"feedline has no collate class {name}. So")
        require(hasattr(module, name), f"ppocr.data.collate_fn has no class '{name}'.")
        self.collate, self.keys = getattr(module, name)(), keys

    def apply(self, batch: Sample) -> Sample:
        rows = zip(*(batch[key] for key in self.keys), strict=True)
        samples = [[detached(v.data if isinstance(v, UserList) else v) for v in row] for row in rows]
        return {str(number): entry for number, entry in enumerate(self.collate(samples))}
