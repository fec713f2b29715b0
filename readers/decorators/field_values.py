"""One field's value in every sample, for the steps that choose samples by it."""

import datetime
import math
import uuid
from numbers import Number
from typing import Any

import numpy as np

from ..base import ReaderBase
from ..engine import Absent, Epoch, Indices, Run, look, missing_field, stands_in_for, walk
from ..engine.run import in_this_process
from ..errors import ConfigError, DataError, log

_ROWS_AT_ONCE = 256


def field_values(reader: ReaderBase, field: str, step: str) -> list[Any]:
    """One value for each index, and None where there is none to be had. `step` is who asks, for messages."""
    known = _at_hand(reader, field)
    if known is not None:
        return known.tolist() if isinstance(known, np.ndarray) else list(known)
    if heavy := next((earlier for earlier in walk(reader) if earlier.traits.only_needs), None):
        log.warning("%s reads every sample through %s, to learn '%s'. Put it earlier.", step, heavy.step_name, field)
    return look(reader, lambda own: _read_through(own, field, step))


def _read_through(reader: ReaderBase, field: str, step: str) -> list[Any]:
    values: list[Any] = [None] * reader.ticket_count(Epoch())
    for chunk, failure, *_ in in_this_process(Run(Epoch()), reader, 0, _ROWS_AT_ONCE):
        if failure is not None and not failure.skippable:
            raise failure.exception()
        if len(chunk) and field not in chunk.columns:
            raise missing_field(field, chunk.columns, step)
        for index, value in zip(chunk.positions.tolist(), chunk.columns.get(field, ()), strict=True):
            if value is Absent.FIELD:
                raise missing_field(field, [name for name in chunk.columns if name != field], step)
            values[index] = _hashable(value, step)
    return values


def _at_hand(reader: Any, field: str) -> Any:
    while reader.traits.only_needs and not reader.traits.users_code and field not in reader.traits.needs:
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
