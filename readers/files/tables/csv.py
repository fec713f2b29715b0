"""Tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...engine import Column, Field, Sample, Traits
from ...errors import DataError, require, require_choice, require_count
from ...storage.locations import Paths
from . import csv_layout
from .text_table import TextTable
from .values import column_from_text, from_text, missing_value, parse_types, require_columns

_ONE_OR_A_THOUSAND = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]000\s*")


class _File(NamedTuple):
    dialect: dict[str, Any]
    #: Each column's place in a row.
    places: dict[str, int]
    spare: int


class CSV(TextTable):
    """The rows of a CSV file, or of a list, pattern or folder of them, with the header's names as fields.

    Cells are text as written, unless `types` says otherwise. The delimiter and the header are found.

    Args:
        path: A file, a pattern, a folder or a URL, or a list of them.
        columns: The columns to read. By default all.
        types: A dtype for each column of numbers or booleans.
        missing: The cells that are missing values, for all columns or by column: NaN among floats, and else None.
        fill: By column, the value for a missing one.
        delimiter: One character, where the file is ambiguous.
        decimal: The decimal mark of typed cells.
        thousands: The mark that groups their digits.
        encoding: For a file that is not UTF-8 and has no mark.
        skip_lines: The number of lines above the header.
        names: The columns of a file without a header.
        strip: Removes the spaces around cells. By default where the header was typed as `a, b, c`.
        quoted: False reads quotes as plain text. It must be given where quotes join lines that look like rows.
        max_line_bytes: A longer line is an error.

    Example:
        reader_function: csv
        path: train.csv
        types: {label: int64}
    """

    traits = Traits(former_defaults={"quoted": True})

    def __init__(
        self,
        path: Paths,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        missing: Sequence[str] | Mapping[str, Sequence[str]] = (),
        fill: Mapping[str, Any] | None = None,
        delimiter: str | None = None,
        decimal: str = ".",
        thousands: str | None = None,
        encoding: str = "utf-8",
        skip_lines: int | None = None,
        names: Sequence[str] | None = None,
        strip: bool | None = None,
        quoted: bool | None = None,
        max_line_bytes: int = 16 << 20,
    ) -> None:
        delimiter = "\t" if delimiter == r"\t" else delimiter  # YAML reads escapes in double quotes only.
        require(
            delimiter is None or (len(delimiter) == 1 and delimiter.isascii() and delimiter not in '"\r\n'),
            f"delimiter must be one ASCII character, not {delimiter!r}.",
        )
        require_choice("decimal", decimal, ".,")
        require(thousands is None or thousands not in ("", decimal), "thousands must differ from decimal.")
        require_count("skip_lines", skip_lines or 0, 0)
        require(names is None or 0 < len(names) == len(set(names)), "names must name each column once.")
        super().__init__(path, (".csv", ".tsv"), encoding, max_line_bytes)
        self.decimal, self.thousands, self.max_line_bytes = decimal, thousands, max_line_bytes
        spelt = [*(columns or ()), *(types or ()), *(fill or ()), *(missing if isinstance(missing, Mapping) else ())]
        settings = csv_layout.Settings(
            delimiter, skip_lines, list(names) if names else None, strip, quoted is not False
        )
        self._open(settings, list(map(str, spelt)), quoted is None)
        present, where = {name: None for file in self._files for name in file.places}, self.texts[0].name
        self._dtypes, fill = parse_types(types), fill or {}
        marks = missing if isinstance(missing, Mapping) else dict.fromkeys(present, missing)
        for option, named in (("types", self._dtypes), ("missing", marks), ("fill", fill)):
            require_columns(option, named, present, where)
        self._fields, self._missing = {}, {}
        for name in self._stored_columns(columns, present):
            self._require_everywhere(name)
            field, cells = Field(self._dtypes.get(name, str)), marks.get(name, ())
            cells = [cells] if isinstance(cells, str) else cells
            require(all(isinstance(cell, str) for cell in cells), f"missing lists text. Put each in quotes: {cells}.")
            self._missing[name] = dict.fromkeys(cells or [""] * (name in fill), missing_value(name, field, fill))
            self._fields[name] = Field(object) if any(v is None for v in self._missing[name].values()) else field
        self._dtypes = {name: dtype for name, dtype in self._dtypes.items() if dtype.kind in "biuf"}

    def _open(self, settings: csv_layout.Settings, spelt: list[str], doubts_quotes: bool) -> None:
        """A name that an option or an earlier file has in `spelt` also finds a column in another letter case."""
        self._files, asked = [], {name.casefold() for name in spelt}
        for text in self.texts:
            if text.unpack:
                with text.damage_named(), text.open() as file:
                    text.hold_blocks(iter(partial(file.read, 1 << 20), b""))
            facts = text.index("csv2", settings, partial(csv_layout.scan, text, settings))
            csv_layout.report(text, facts, asked, doubts_quotes)
            dialect = csv_layout.dialect(facts["delimiter"], facts["strip"], settings.quoted)
            names, folded = facts["names"], dict[str, int | None]()
            for at, name in enumerate(names):
                folded[name.casefold()] = None if name.casefold() in folded else at
            for name in reversed(spelt):
                if (only := folded.get(name.casefold())) is not None:
                    names[only] = name
            spelt = list(dict.fromkeys(spelt + names))
            self._files.append(_File(dialect, {name: at for at, name in enumerate(names)}, facts["spare"]))
        self._number_rows()

    def _require_everywhere(self, name: str) -> None:
        having = {
            name in file.places: text.name for text, file in zip(self.texts, self._files, strict=True) if len(text)
        }
        if False in having:
            other = f", which {having[True]} has" if True in having else ""
            raise DataError(f"{having[False]} has no column '{name}'{other}. Name the common ones in `columns`.")

    def _sample(self, which: int, row: bytes, names: Sequence[str] | None = None) -> Sample:
        file, sample = self._files[which], {}
        cells = self._cells(file, row)
        for name in self._fields if names is None else names:
            sample[name] = self._value(name, cells[file.places[name]])
        return sample

    def _value(self, name: str, cell: str) -> Any:
        if cell in self._missing[name]:
            return self._missing[name][cell]
        return self._number(name, cell) if name in self._dtypes else cell

    def _columns(self, which: int, rows: list[bytes], names: Sequence[str]) -> dict[str, Column] | None:
        file = self._files[which]
        csv_layout.allow_cells_of(self.max_line_bytes)
        try:
            table = list(csv.reader(map(bytes.decode, rows), **file.dialect))
        except csv.Error:
            return None
        # A quote that is not closed joins two rows, which shows in their number.
        if len(table) != len(rows) or set(map(len, table)) != {len(file.places)}:
            return None
        by_place = list(zip(*table, strict=True))
        return {name: self._column(name, by_place[file.places[name]], file) for name in names}

    def _column(self, name: str, cells: Sequence[str], file: _File) -> Column:
        if file.dialect["skipinitialspace"]:
            cells = [cell.strip(" ") for cell in cells]
        if not self._missing[name] or self._missing[name].keys().isdisjoint(cells):
            if name not in self._dtypes:
                return list(cells)
            plain = self.decimal == "." and not self.thousands
            if plain and (numbers := column_from_text(cells, self._dtypes[name])) is not None:
                return numbers  # type: ignore[no-any-return]
        return [self._value(name, cell) for cell in cells]

    def _cells(self, file: _File, row: bytes) -> list[str]:
        text, width = row.decode(), len(file.places)
        csv_layout.allow_cells_of(self.max_line_bytes)
        try:
            cells = csv_layout.parsed(io.StringIO(text, newline=""), file.dialect)
        except csv.Error as error:
            if '\\"' in text:
                raise DataError(
                    f"a quote is escaped by a backslash, where CSV doubles it: {text.strip()[:80]!r}. Write the file "
                    """again (in Spark, with escape='"'), or set quoted: false if no cell is quoted.""",
                    "bad quotes",
                ) from None
            raise DataError(
                f"a quote is not closed, or text follows it ({error}): {text.strip()[:80]!r}. Correct the row; if "
                "quotes are plain text in this file, set quoted: false.",
                "bad quotes",
            ) from None
        if file.dialect["skipinitialspace"]:
            cells = [cell.strip(" ") for cell in cells]
        if len(cells) != width and not (width < len(cells) <= width + file.spare and not any(cells[width:])):
            advice = "Put quotes around a cell that holds the delimiter." if len(cells) > width else "Correct the row."
            raise DataError(
                f"the row has {len(cells)} cells for {width} columns: {text.strip()[:80]!r}. {advice}",
                "too many cells" if len(cells) > width else "too few cells",
            )
        return cells

    def _number(self, name: str, cell: str) -> Any:
        text = cell
        if self.thousands and re.fullmatch(
            rf"\s*[+-]?[1-9]\d{{0,2}}({re.escape(self.thousands)}\d{{3}})+([{self.decimal}]\d*)?\s*", cell
        ):
            text = text.replace(self.thousands, "")
        elif not self.thousands and self._dtypes[name].kind in "iu" and _ONE_OR_A_THOUSAND.fullmatch(cell):
            raise DataError(
                f"the column '{name}' holds {cell!r}, in which the mark may group digits or begin a fraction. "
                "Set `thousands` to the mark that groups digits in this file.",
                "wrong type",
            )
        try:
            if self.decimal == ",":
                text = text.replace(".", "?").replace(",", ".")
            return from_text(text, self._dtypes[name])
        except ValueError:
            raise DataError(
                f"the column '{name}' holds {cell[:60]!r}, which is no {self._dtypes[name]}. {self._advice(cell)}",
                "wrong type",
            ) from None

    def _advice(self, cell: str) -> str:
        if not re.search(r"\d", cell):
            return f"If it stands for a missing value, set missing: [{cell[:20]!r}]."
        if re.search(r"\d[, '’\xa0\u202f]\d" if self.decimal == "." else r"\d[. '’\xa0\u202f]\d", cell):
            return 'If a comma is the decimal mark, set decimal: ","; if a mark groups digits, set `thousands`.'
        return "Correct the cell, or `types`."
