"""The parser of TFRecord records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import kernels

#: By `Kind` in src/records.h. The third kind is bytes.
_DTYPES = {2: np.float32, 3: np.int64}


def parse_records(records: Sequence[bytes]) -> dict[str, tuple[Any, Any]] | None:
    """Each feature's values end to end, and how many each record has. None unless they are all sound and alike."""
    features = {}
    for name, kind, values, counts in kernels.native.parse_records(tuple(records)):
        if values is None:
            return None
        try:
            key = name.decode()
        except UnicodeDecodeError:
            return None
        column = np.frombuffer(values, _DTYPES[kind]) if kind in _DTYPES else values
        features[key] = column, np.frombuffer(counts, np.int64)
    return features or None
