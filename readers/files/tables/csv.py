"""Tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...engine import Field, Sample
from ...errors import DataError, require, require_choice, require_count
from ...storage.locations import Paths
from . import csv_layout
from .text_table import TextTable
from .values import chosen_columns, from_text, missing_value, parse_types, require_columns

_ONE_OR_A_THOUSAND = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]000\s*")


class _File(NamedTuple):
    dialect: dict[str, Any]
    #: Each column's place in a row.
    places: dict[str, int]
    spare: int


class CSV(TextTable):
    """The rows of a CSV file, or of a list, pattern or folder of them, with the header's names as fields.

    Cells are text as written, unless `types` maps their column to a dtype; such numbers may have another `decimal`
    mark and a `thousands` mark. Only the cells listed in `missing` (for all columns, or by column) are missing: NaN
    among floats and otherwise None, unless `fill` gives a value. The delimiter and the header are found, unless
    `delimiter` and `skip_lines` say where they are. `names` is for a file without a header. `strip` removes the
    spaces around cells, and `quoted: false` reads quotes as plain text.
    """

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
        quoted: bool = True,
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
        settings = csv_layout.Settings(delimiter, skip_lines, list(names) if names else None, strip, quoted)
        self._open(settings, list(map(str, spelt)))
        present, where = {name: None for file in self._files for name in file.places}, self.texts[0].name
        self._dtypes, fill = parse_types(types), fill or {}
        marks = missing if isinstance(missing, Mapping) else dict.fromkeys(present, missing)
        for option, named in (("types", self._dtypes), ("missing", marks), ("fill", fill)):
            require_columns(option, named, present, where)
        self._fields, self._missing = {}, {}
        for name in chosen_columns(columns, present, where):
            self._require_everywhere(name)
            field, cells = Field(self._dtypes.get(name, str)), marks.get(name, ())
            cells = [cells] if isinstance(cells, str) else cells
            require(all(isinstance(cell, str) for cell in cells), f"missing lists text. Put each in quotes: {cells}.")
            self._missing[name] = dict.fromkeys(cells or [""] * (name in fill), missing_value(name, field, fill))
            self._fields[name] = Field(object) if any(v is None for v in self._missing[name].values()) else field
        self._dtypes = {name: dtype for name, dtype in self._dtypes.items() if dtype.kind in "biuf"}

    def _open(self, settings: csv_layout.Settings, spelt: list[str]) -> None:
        """A name that an option or an earlier file has in `spelt` also finds a column in another letter case."""
        self._files = []
        for text in self.texts:
            if text.unpack:
                with text.damage_named(), text.open() as file:
                    text.hold(file.read())
            facts = text.index("csv1", settings, partial(csv_layout.scan, text, settings))
            csv_layout.report(text, facts)
            dialect = csv_layout.dialect(facts["delimiter"], facts["strip"], settings.quoted)
            names, folded = facts["names"], [name.casefold() for name in facts["names"]]
            for name in reversed(spelt):
                if name not in names and folded.count(name.casefold()) == 1:
                    names[folded.index(name.casefold())] = name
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
        for name in names or self._fields:
            cell = cells[file.places[name]]
            if cell in self._missing[name]:
                sample[name] = self._missing[name][cell]
            else:
                sample[name] = self._number(name, cell) if name in self._dtypes else cell
        return sample

    def _cells(self, file: _File, row: bytes) -> list[str]:
        text, width = row.decode(), len(file.places)
        csv_layout.allow_cells_of(self.max_line_bytes)
        try:
            cells = csv_layout.parsed(io.StringIO(text, newline=""), file.dialect)
        except csv.Error as error:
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
