"""How a label list was saved: its delimiter, its quotes, the lines above its samples, and its number of columns."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..errors import DataError
from ..storage.lines import Lines
from .image_folder import IMAGE_SUFFIXES

DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
#: How far into a file a line may be a title or a header.
HEADER_LINES = 5
_SAMPLED_LINES = 32
_ENDING = re.compile(r"\.[A-Za-z]\w{1,4}(\?.*)?$")
_IMAGE_THEN_SPACE = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})) +(.*)", re.IGNORECASE)
_LABEL_NAME = re.compile(r"label|class|categor|text|word|transcri|caption|target|^gt$", re.IGNORECASE)


def sampled(lines: Lines) -> list[str]:
    """Lines from all over a list, without those that may be titles if it has others."""
    first = HEADER_LINES if len(lines) > 2 * HEADER_LINES else 0
    return [lines[row] for row in range(first, len(lines), 1 + len(lines) // _SAMPLED_LINES)]


def found_delimiter(sample: Sequence[str], names_file: Callable[[str], bool]) -> str:
    """Tabs, unless the lines lack them and another mark follows their files' names."""
    if 2 * sum("\t" in line.strip() for line in sample) >= len(sample):
        return "\t"
    scores = {
        mark: sum(len(cells := columns(line, mark, False, True)) > 1 and names_file(_bare(cells[0])) for line in sample)
        for mark in DELIMITERS
    }
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] else "\t"


def has_quoted_paths(sample: Sequence[str], delimiter: str) -> bool:
    quoted = re.compile(rf'\s*"[^"]+" *{re.escape(delimiter)}')
    return len(delimiter) == 1 and 2 * sum(bool(quoted.match(line)) for line in sample) > len(sample)


def title_lines(lines: Lines, delimiter: str, names_file: Callable[[str], bool]) -> int:
    """How many lines name no file, at the top of a list whose next entry has a file's ending."""
    for row in range(min(len(lines), HEADER_LINES + 1)):
        entry = _bare(columns(lines[row], delimiter, False, True)[0])
        if _ENDING.search(entry):
            return row
        if any(suffix in lines[row].lower() for suffix in IMAGE_SUFFIXES) or names_file(entry):
            break
    return 0


def usual_width(sample: Sequence[str], delimiter: str, quoted: bool) -> int:
    """How many columns most lines fill."""
    widths = Counter[int]()
    for line in sample:
        with suppress(DataError):
            widths[max(2, width(columns(line, delimiter, quoted)))] += 1
    return min(widths, key=lambda count: (-widths[count], count), default=2)


def width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def has_label_second(header: str, delimiter: str) -> bool:
    return bool(_LABEL_NAME.search("".join(header.split(delimiter)[1:2]).strip(' "')))


def columns(line: str, delimiter: str, quoted: bool, spaced_paths: bool = False) -> list[str]:
    """Only tabs and a spreadsheet's delimiters end a label."""
    if delimiter == " ":
        if "\t" in line.strip():  # Paths and labels may hold spaces, so a tab is the surer sign.
            return columns(line, "\t", quoted)
        if spaced_paths and not quoted and (match := _IMAGE_THEN_SPACE.fullmatch(line.lstrip())):
            return list(match.groups())
        line = re.sub(" +", " ", line.lstrip(), count=1)
    return _unquoted(line, delimiter) if quoted else line.split(delimiter, -1 if delimiter == "\t" else 1)


def _bare(entry: str) -> str:
    return entry.strip('\ufeff "')


def _unquoted(line: str, delimiter: str) -> list[str]:
    # A quote after spaces opens a field, as in ICDAR's `a.png, "3,50"`. The spaces before other fields stay.
    gap = "" if delimiter == " " else " *"
    between = re.escape(delimiter)
    field = rf'{gap}("[^"]*(?:""[^"]*)*"){gap}(?={between}|$)|[^{between}]+'
    tidy = re.sub(field, lambda match: match[1] or match[0], line) if ' "' in line or '" ' in line else line
    if '"' not in tidy:
        return tidy.split(delimiter)
    try:
        return next(csv.reader([tidy], delimiter=delimiter, strict=True))
    except csv.Error as error:
        raise DataError(
            f"cannot undo the quotes in {line[:200]!r} ({error}). Correct the line, or set quoted: false.", "bad quotes"
        ) from None
