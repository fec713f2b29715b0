"""Many small reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import kernels


def slices(file: Any, starts: NDArray[Any], lengths: NDArray[Any]) -> list[bytes]:
    """Ranges that lie within a mapped file, on either path."""
    if kernels.enabled:
        return kernels.native.slices(file, np.array([starts, lengths], np.int64).T.tobytes())
    return [file[a:b] for a, b in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)]
