"""One field's value in every sample, for the steps that choose samples by it."""

import copy
import datetime
import math
import uuid
from numbers import Number
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine.chunk import Absent
from ..engine.overrides import stands_in_for
from ..engine.randomness import Epoch, Indices
from ..engine.run import Run, in_this_process
from ..engine.spec import missing_field
from ..errors import ConfigError, DataError, log
from ..transforms.image.decode import DecodeImage
from .combine import Concat
from .read_file import ReadFile

_ROWS_AT_ONCE = 256
#: Steps that change no field but those that they need.
_OF_ONE_FIELD = (DecodeImage, ReadFile)


def field_values(reader: ReaderBase, field: str, step: str) -> list[Any]:
    """One value for each index, and None where there is none to be had. `step` is who asks, for messages."""
    if isinstance(reader, Concat):
        return [value for part in reader.readers for value in field_values(part, field, step)]
    known = _at_hand(reader, field)
    if known is not None:
        return known.tolist() if isinstance(known, np.ndarray) else list(known)
    if heavy := next((s for s in reader.walk() if isinstance(s, _OF_ONE_FIELD)), None):
        log.warning("%s reads every sample through %s, to learn '%s'. Put it earlier.", step, heavy.step_name, field)
    values: list[Any] = [None] * reader.ticket_count(Epoch())
    # A file that the reader opens on first use stays with the copy. Forked workers would share its position.
    for chunk, failure, *_ in in_this_process(Run(Epoch()), copy.copy(reader), 0, _ROWS_AT_ONCE):
        if failure is not None and not failure.skippable:
            raise failure.exception()
        if len(chunk) and field not in chunk.columns:
            raise missing_field(field, chunk.columns, step)
        for index, value in zip(chunk.positions.tolist(), chunk.columns.get(field, ()), strict=True):
            if value is Absent.FIELD:
                raise missing_field(field, [name for name in chunk.columns if name != field], step)
            values[index] = _hashable(value, step)
    reader.close()
    return values


def _at_hand(reader: Any, field: str) -> Any:
    while type(reader) in _OF_ONE_FIELD and field not in reader.needs:  # A subclass might change any.
        reader = reader.source
    quick = hasattr(reader, "read_field") and stands_in_for(reader, "read_field", "read")
    return reader.read_field(field) if quick else None


def class_numbers(reader: ReaderBase, field: str, step: str) -> Indices:
    """Each sample's value as a number: 0 if it has none, and else from 1, in the order that values first appear."""
    numbers: dict[Any, int] = {None: 0}
    found = [numbers.setdefault(_hashable(value, step), len(numbers)) for value in field_values(reader, field, step)]
    if len(numbers) == 1:
        raise DataError(f"{step} found no sample with a value in the field '{field}'. Check the data.")
    return np.array(found, np.int64)


def _hashable(value: Any, step: str) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return tuple(_hashable(item, step) for item in value)
    if isinstance(value, float) and math.isnan(value):
        return math.nan  # One object, since no NaN equals another: each would be a class of its own.
    if value is None or isinstance(value, (str, bytes, Number, datetime.date, uuid.UUID)):
        return value
    raise ConfigError(f"{step} needs a field of numbers or text, not of {type(value).__name__}.")
