"""Which of a CSV file's first rows is its header, and what its columns are called."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import DataError

_NUMBER = re.compile(r"[+-]?[\d.,]*\d")


class HeadRow(NamedTuple):
    line: int
    #: As Latin-1.
    text: str
    #: Decoded, and without spaces around them.
    cells: list[str]


def header_number(name: str, head: list[HeadRow]) -> int:
    """Titles come before it: rows with one cell filled or with far fewer than the table has, and group names."""
    table = [row.cells for row in head]
    if is_one_column(head):
        return 0
    widths = Counter(len(cells) for cells in table[1:] + table[-1:] if len(cells) > 1) or {len(table[0]): 1}
    width = max(widths, key=lambda size: (widths[size], size))
    used = max(_reach(cells) for cells in table if len(cells) == width)
    # Doubled line ends put an empty line after every row, which sets none of them apart.
    steps = [below.line - row.line for row, below in itertools.pairwise(head)]
    for at, cells in enumerate(table):
        reach, gap = _reach(cells), at < len(steps) and steps[at] > min(*steps, 2)
        if reach == 1 < used or (reach < used and (gap or at)) or 2 * reach < used > len(cells):
            continue
        if (gap or not all(cells[1:used])) and names_numbers(table[at + 1 :]) and all(table[at + 1][:used]):
            continue
        if reach < used > len(cells) or (at and _NUMBER.fullmatch(cells[0])):
            break
        return at
    raise DataError(
        f"{name}:{head[0].line}: this line has {_reach(table[0])} cells, but the rows below have {used}. If it is a "
        "title, set skip_lines to the number of lines above the header. If it is the header, set skip_lines: 0, "
        "or `delimiter`."
    )


def is_one_column(head: list[HeadRow]) -> bool:
    """Whether the first row has one cell, and what follows it is no table under a title."""
    rest = [len(row.cells) > 1 for row in itertools.dropwhile(lambda row: len(row.cells) == 1, head)]
    return len(head[0].cells) == 1 and (sum(rest) < 2 or sum(rest) < 0.75 * len(rest))


def names_numbers(table: list[list[str]]) -> bool:
    """Whether the first row holds no number, although one column has numbers in all of the others."""
    if len(table) < 3 or any(map(_NUMBER.fullmatch, table[0])):
        return False
    columns = zip(table[0], *(cells for cells in table[1:] if len(cells) == len(table[0])), strict=True)
    return any(
        top.lower() not in ("", "na", "n/a", "nan", "null", "none", "?") and rest and all(map(_NUMBER.fullmatch, rest))
        for top, *rest in columns
    )


def _reach(cells: Sequence[str]) -> int:
    """How many cells there are up to the last filled one."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def is_spaced(header: str, delimiter: str) -> bool:
    """Whether it was typed as `a, b, c`."""
    names = header.rstrip("\r\n" + delimiter).split(delimiter)
    return len(names) > 1 and all(name.startswith(" ") for name in names[1:])


def column_names(cells: list[str], below: list[HeadRow]) -> tuple[list[str], int]:
    """A name for each column, and how many empty cells may end a row because delimiters trail."""
    rows = [row.cells for row in below]
    width = max([_reach(cells), *(_reach(row) for row in rows if len(row) == len(cells))])
    longest = max(len(cells), min(map(len, rows), default=0))
    names: list[str] = []
    for number, cell in enumerate(cells[:width], 1):
        base = cell or f"column_{number}"
        options = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        names.append(next(name for name in options if name not in names and (name == cell or name not in cells)))
    return names, longest - width
