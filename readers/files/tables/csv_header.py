"""Which of a CSV file's first rows is its header, and what its columns are called."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import DataError

_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_YEAR, _ENDING = re.compile(r"(19|20)\d\d"), re.compile(r"\.[A-Za-z]\w{1,3}$")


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
        if cells[0].startswith("#") and _is_comment(head[at:]):
            continue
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


def _is_comment(head: list[HeadRow]) -> bool:
    """NumPy begins a header with `#` too, but then no other header follows, and it is spaced as the rows are."""
    prose = len(head) > 2 and ", " in head[0].text and not any(", " in row.text for row in head[1:])
    return names_numbers([row.cells for row in head[1:]]) or (prose and not any(map(_NUMBER.fullmatch, head[1].cells)))


def is_like_the_rows(table: list[list[str]]) -> bool:
    """Whether the first row is a sample: one of its cells is like those below, and none names a column of numbers."""
    top, rows = table[0], [cells for cells in table[1:] if len(cells) == len(table[0])]
    if not rows or (len(top) > 1 and [c for c in top if c] == list(map(str, range(sum(map(bool, top)))))):
        return False  # pandas numbers columns that have no names.
    alike = False
    for first, *rest in zip(top, *rows, strict=True):
        if first and all(map(_NUMBER.fullmatch, rest)):
            if not _NUMBER.fullmatch(first):
                return False
            alike |= not _YEAR.fullmatch(first) or all(map(_YEAR.fullmatch, rest))
        elif ending := _ENDING.search(first):
            alike |= all(cell.lower().endswith(ending[0].lower()) for cell in rest)
        elif first and not _NUMBER.fullmatch(first):
            alike |= rest.count(first) >= max(2, len(rest) // 10) and top not in rows
    return alike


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
    names, given, repeats = dict[str, None](), set(cells), Counter[str]()
    for number, cell in enumerate(cells[:width], 1):
        name = base = cell or f"column_{number}"
        while name in names or (name != cell and name in given):
            repeats[base] += 1
            name = f"{base}_{repeats[base] + 1}"
        names[name] = None
    return list(names), longest - width
