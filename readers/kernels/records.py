"""The parser of TFRecord records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import kernels

#: By `Kind` in src/records.h. The third kind is bytes.
_DTYPES = {2: np.float32, 3: np.int64}


def parse_records(
    records: Sequence[bytes], room: Callable[[int, int], Any] | None = None
) -> dict[str, tuple[Any, Any]] | None:
    """Each feature's values end to end, and how many each record has. None unless they are all sound and alike.

    `room(feature's number, count)` gives an int32 array with a row for each record, for integers that suit it.
    """
    argument: Any = tuple(records) if room is None else (tuple(records), room)
    features = {}
    for name, kind, values, counts in kernels.native.parse_records(argument):
        if values is None:
            return None
        try:
            key = name.decode()
        except UnicodeDecodeError:
            return None
        column = np.frombuffer(values, _DTYPES[kind]) if isinstance(values, bytearray) else values
        features[key] = column, np.frombuffer(counts, np.int64)
    return features or None
