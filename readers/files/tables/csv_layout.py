"""Where a CSV file's rows are: its delimiter, its header, and the line on which each row starts.

Lines come as Latin-1, as `TextFile.lines` gives them. Python's csv module does all of the parsing.
"""

import codecs
import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from ...errors import DataError, log
from ...storage.textfile import as_utf8, utf8_blocks
from .csv_header import HeadRow, column_names, header_number, is_like_the_rows, is_one_column, is_spaced
from .text_file import MARK, TextFile

DELIMITERS = ",;\t|"
_HEAD_ROWS, _HEAD_BYTES, _SNIFFED_BYTES = 200, 1 << 20, 1 << 14
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t| ]*[\r\n]*', re.IGNORECASE)


class Settings(NamedTuple):
    """The user's options. None: find out."""

    delimiter: str | None
    skip_lines: int | None
    names: list[str] | None
    strip: bool | None
    quoted: bool


class Row(NamedTuple):
    offset: int
    line: int
    text: str
    #: None: a line without quotes, which is split only when it is read, or one whose quotes are wrong.
    cells: list[str] | None


def dialect(delimiter: str, strip: bool, quoted: bool) -> dict[str, Any]:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return {"delimiter": delimiter, "skipinitialspace": strip, "quoting": quoting, "strict": True}


def allow_cells_of(size: int) -> None:
    """The module has one limit for the whole process, of 128 KiB at first."""
    if csv.field_size_limit() < size:
        csv.field_size_limit(min(size, (1 << 31) - 1))


def scan(text: TextFile, settings: Settings, facts: dict[str, Any]) -> Iterator[tuple[int, int]]:
    """Each row's offset and line. `facts` gets the dialect, the names, and what was passed over."""
    allow_cells_of(text.max_line_bytes)
    _require_utf8(text)
    delimiter = settings.delimiter or _delimiter(text, settings.skip_lines or 0)
    first = _head(text, dialect(delimiter, True, settings.quoted), settings.skip_lines or 0)
    if not first:
        facts.update(names=[], delimiter=delimiter, strip=False, spare=0, titles=0, empty=0, repeats=0, joined=0)
        return
    if not settings.delimiter and (other := _overlooked(first, delimiter)):
        delimiter, first = other, _head(text, dialect(other, True, settings.quoted), settings.skip_lines or 0)
    at = 0 if settings.names or settings.skip_lines is not None else header_number(text.name, first)
    header = first[at]
    headed = not settings.names or list(map(str.casefold, header.cells)) == [str(n).casefold() for n in settings.names]
    below = first[at + headed :]
    strip = is_spaced(header.text, delimiter) if settings.strip is None else settings.strip
    names, spare = (settings.names, 0) if settings.names else column_names(header.cells, below)
    if (
        len(names) == 1
        and not settings.delimiter
        and (sign := re.fullmatch(r'[^"]+([;\t|])[^"]+', header.text.strip()))
    ):
        raise DataError(f"{text.name}:{header.line}: is {sign[1]!r} the delimiter? Set `delimiter`.")
    facts.update(names=names, delimiter=delimiter, strip=strip, spare=spare, titles=at and header.line - 1)
    if not settings.names and settings.skip_lines is None and is_like_the_rows([row.cells for row in first[at:]]):
        facts["sample_as_header"] = header.line
    blank, empty, repeats = f"{delimiter} \t\r\n\x1a", 0, 0
    again = (header.text.rstrip("\r\n"), MARK + header.text.rstrip("\r\n")) if headed else ()
    options, begin = dialect(delimiter, strip, settings.quoted), header.line - 1
    joined = 0
    for offset, line, row, cells in _rows(text, options, begin, len(names)):
        if not row.strip(blank) or (cells and len(names) > 1 and not any(cells)):
            empty += 1
        elif row.startswith(again) and row.rstrip("\r\n") in again and (len(names) > 1 or line == header.line):
            repeats += line != header.line
        else:
            if cells and not joined and _looks_like_rows(row, delimiter, len(names)):
                joined = line
            yield offset, line
    facts.update(empty=empty, repeats=repeats, joined=joined)


def _looks_like_rows(row: str, delimiter: str, width: int) -> bool:
    """Two stray quotes make one valid cell of all between them. A few lines of prose may have the commas by chance."""
    if width < 2 or row.count(delimiter) < (2 if delimiter == "\t" else 4) * (width - 1):
        return False
    return all(line.count(delimiter) == width - 1 for line in re.findall(r"[^\r\n]+", row))


def _require_utf8(text: TextFile) -> None:
    """A NUL in the first line is a sign of UTF-16. Later ones are padding, and stay."""
    with text.open() as file:
        as_utf8(file.readline(_SNIFFED_BYTES).decode(errors="ignore").encode(), text.name)
    with text.open() as file:
        padded: Any = SimpleNamespace(read=lambda size: file.read(size).replace(b"\0", b" "))
        deque(utf8_blocks(padded, text.name), 0)


def report(text: TextFile, facts: dict[str, Any], asked: set[str], doubts_quotes: bool) -> None:
    """Refuses what may lose rows. `asked` has the names that the options use, which vouch for a header."""
    if (line := facts.get("sample_as_header")) and asked.isdisjoint(map(str.casefold, facts["names"])):
        raise DataError(
            f"{text.name}:{line}: this line looks like the rows below it, and not like a header: {facts['names'][:5]}. "
            f"If the file has no header, set `names`. If this is one, set skip_lines: {line - 1}."
            + (" If the header is a line above, set `delimiter` and `skip_lines`." if facts["titles"] else "")
        )
    if facts["joined"] and doubts_quotes:
        raise DataError(
            f"{text.name}:{facts['joined']}: quotes join lines that each look like a row. If quotes are plain text "
            "in this file, set quoted: false. If those lines are one cell, set quoted: true."
        )
    passed = {
        "lines above the header (set skip_lines if that is wrong)": facts["titles"],
        "empty rows": facts["empty"],
        "repeats of the header": facts["repeats"],
    }
    if any(passed.values()):
        log.warning("%s: passed over %s.", text.name, ", ".join(f"{n} {what}" for what, n in passed.items() if n))


def _rows(text: TextFile, options: dict[str, Any], skip: int, width: int | None) -> Iterator[Row]:
    """A row spans several lines only if its quotes close and it has `width` cells, so a stray quote costs one line."""
    lines, again, pulled = text.lines(), deque[str](), list[str]()
    offset = sum(map(len, itertools.islice(lines, skip)))

    def continued() -> Iterator[str]:
        size = closed = 0
        yield pulled[0]
        while size <= text.max_line_bytes and (line := again.popleft() if again else next(lines, "")):
            pulled.append(line)
            size += len(line)
            closed += '"' in line.replace('""', "")  # Such a line ends a cell.
            if closed > (width or _HEAD_ROWS) + 1:
                return
            yield line

    number = skip + 1
    while line := again.popleft() if again else next(lines, ""):
        if number == 1 and line.startswith(MARK):
            offset, line = len(MARK), line[len(MARK) :]
        cells, count = None, 1
        if '"' in line:
            pulled[:] = [line]
            try:
                cells = parsed(continued(), options)
            except csv.Error:
                cells = None
            if cells is not None and (len(pulled) == 1 or width is None or _has_width(cells, width)):
                line, count = "".join(pulled), len(pulled)
            else:
                cells = None
                again.extendleft(reversed(pulled[1:]))
        yield Row(offset, number, line, cells)
        offset, number = offset + len(line), number + count


def parsed(lines: Iterator[str], options: dict[str, Any]) -> list[str]:
    return next(csv.reader(lines, **options), [])


def _has_width(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(cells[width:])


def _delimiter(text: TextFile, skip: int) -> str:
    sample = ""
    for line in itertools.islice(text.lines(), skip, skip + _HEAD_ROWS):
        if not sample and (declared := _DECLARATION.fullmatch(line.removeprefix(MARK))):
            return declared[1]
        if line.strip():
            sample += line.removeprefix(MARK)[:_SNIFFED_BYTES].rstrip("\r\n") + "\n"
        if len(sample) > _SNIFFED_BYTES and sample.count("\n") > 3:
            break
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if present in ([], [","]):
        return ","
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    # Only spreadsheets' quoting is on offer: left to itself, the library also tries apostrophes and escapes.
    candidates = [SimpleDialect(delimiter, '"', "") for delimiter in dict.fromkeys([",", *present])]
    sample = codecs.decode(sample.encode("latin-1"), errors="ignore").replace("\0", " ")
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, candidates)
    best, second = sorted(candidates, key=lambda candidate: -scores[candidate].P)[:2]
    if scores[best].P == scores[second].P:
        named = "\t" if ".tsv" in text.name.lower() else None
        if named in (best.delimiter, second.delimiter):
            return "\t"
        raise DataError(
            f"{text.name}: both {best.delimiter!r} and {second.delimiter!r} could separate the cells. Set `delimiter`."
        )
    return str(best.delimiter)


def _overlooked(head: list[HeadRow], delimiter: str) -> str | None:
    """Decimal commas can outnumber the delimiters, but they leave the header in one piece."""
    for other in DELIMITERS[1:].replace(delimiter, ""):
        having = [row for row in head if other in row.text]
        if len(having) <= max(1, 0.8 * len(head) - 2) or len(having[0].cells) > 1 or '"' in having[0].text:
            continue
        if having[0].text.count(other) == having[1].text.count(other):
            return other
    return "," if delimiter != "," and is_one_column(head) else None


def _head(text: TextFile, options: dict[str, Any], skip: int) -> list[HeadRow]:
    """The first rows that hold anything, with their cells."""
    head: list[HeadRow] = []
    for row in _rows(text, options, skip, None):
        cells = row.cells or parsed(iter([row.text]), {**options, "strict": False})
        declaration = not head and _DECLARATION.fullmatch(row.text)
        if any(map(str.strip, cells)) and not declaration:
            head.append(HeadRow(row.line, row.text, [cell.encode("latin-1").decode().strip() for cell in cells]))
        if len(head) == _HEAD_ROWS or (len(head) > 8 and row.offset > _HEAD_BYTES):
            break
    return head
