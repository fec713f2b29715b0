"""What rows of several documents tell a model about their borders."""

import numpy as np

from ...engine import Array, Indices
from ...engine.roles import IGNORED


def segment_fields(starts: Indices, padding: Array | None, shape: tuple[int, int]) -> dict[str, Array]:
    """`position_ids` and `segment_ids` of rows that are laid end to end.

    `starts` are the rising places at which a row, a document or padding begins, and `padding` tells the last kind.
    """
    rows, length = shape
    sizes = np.diff(starts, append=rows * length)
    numbers = np.arange(1, len(starts) + 1) - np.searchsorted(starts, starts - starts % length)
    positions = np.arange(rows * length)
    positions -= np.repeat(starts, sizes)
    if padding is not None and padding.any():
        numbers[padding] = 0
        positions[np.repeat(padding, sizes)] = 0
    return {"position_ids": positions.reshape(shape), "segment_ids": np.repeat(numbers, sizes).reshape(shape)}


def next_token_labels(targets: Array, position_ids: Array) -> Array:
    """Nothing comes before a segment's first token, so it is not learned, and neither is padding."""
    return np.where(position_ids > 0, targets, IGNORED)
