"""Rows from several decoded blocks, as columns."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ...engine import Array, Column, Indices
from .decoded import Block, Layout, Part

#: Gives memory for a column: (its number, shape, dtype).
Allocate = Callable[[int, tuple[int, ...], Any], Array]


def runs(numbers: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Each of the rising numbers, with its rows."""
    cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
    return ((numbers.item(start), rows[start:end]) for start, end in pairwise(cuts))


def gather(
    wanted: Sequence[tuple[Block, Indices]], targets: Indices, width: int, allocate: Allocate, release: bool
) -> list[Column]:
    """`width` columns, in which the n-th of all the wanted rows has the place `targets[n]`.

    With `release`, the pages of large blocks are given back part by part: one row can map megabytes.
    """
    pieces: list[tuple[Part, Indices]] = []
    for block, rows in wanted:
        if block.starts is None:
            pieces.append((block.parts[0], rows))
        else:
            which = np.searchsorted(block.starts, rows, "right") - 1
            pieces.extend((block.parts[number], own) for number, own in runs(which, rows - block.starts[which]))
    back = np.argsort(targets)
    records = _records(_visited(pieces, release), targets, back)
    columns: list[Column] = []
    for at in range(width):
        forms = {layout.columns.get(at) for layout, _, _ in records}
        if len(forms) == 1 and (form := forms.pop()) is not None:
            column = allocate(at, (len(targets), *form[0]), form[1])
            for _, places, found in records:
                column[places] = found[str(at)]
            columns.append(column)
        else:
            values = [
                value for part, rows in _visited(pieces, release) for value in map(part.getters[at], rows.tolist())
            ]
            columns.append([values[row] for row in back.tolist()])
    return columns


def _visited(pieces: list[tuple[Part, Indices]], release: bool) -> Iterator[tuple[Part, Indices]]:
    for part, rows in pieces:
        yield part, rows
        if release:
            part.release_pages()


def _records(
    pieces: Iterator[tuple[Part, Indices]], targets: Indices, back: Indices
) -> list[tuple[Layout, Any, Array]]:
    """For each layout: the places of its rows, and their records."""
    taken, spans, start = defaultdict(list), defaultdict(list), 0
    for part, rows in pieces:
        taken[part.layout].append(part.records.take(rows, 0))
        spans[part.layout].append(slice(start, start := start + len(rows)))
    found = []
    for layout, parts in taken.items():
        joined, places = np.concatenate(parts), slice(None)
        if len(taken) == 1:  # Putting the narrow records in order costs less than doing so for each column.
            joined = joined.take(back, 0)
        else:
            places = np.concatenate([targets[span] for span in spans[layout]])  # type: ignore[assignment]
        found.append((layout, places, joined.view(layout.record)[:, 0] if layout.columns else joined))
    return found
