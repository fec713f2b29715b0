"""Text files with a line for each image: its path, a tab, and its label."""

import bisect
import contextlib
import csv
import errno
import itertools
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ..engine import Chunk, Column, Field, Indices, Job, Sample, Spec, Traits, note, stands_in_for
from ..engine.origins import origin_codes
from ..errors import DataError, require, require_choice, require_count
from ..file_reader import FileReader
from ..storage.concurrency import together
from ..storage.lines import Lines
from ..storage.locations import (
    PathName,
    Paths,
    WorkingFolder,
    expand,
    fetched_ahead,
    is_url,
    read_bytes,
    read_many,
    shown,
)
from .image_folder import IMAGE_SUFFIXES

_CLASS_NUMBER = re.compile(r"\s*[+-]?\d{1,18}\s*")
_NO_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_OTHER_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
#: How far into a file a bad line is suspected of being a title or a header.
_HEADER_LINES = 3


class LabelList(FileReader):
    """Lines of `path<TAB>label` in one file or several. Yields `image`, the file's bytes, and `label`.

    Image paths start at `root`, by default the working directory. `label_type: int` reads class numbers.
    `with_path` adds the field `path`. Blank lines, the first `skip_lines` of each file and columns after a second
    tab are passed over. Labels are taken as written, unless `strip` removes the spaces around them, or `quoted`
    reads the lines as a spreadsheet saves them. A line of more than `max_line_bytes` is an error.
    """

    traits = Traits(unsaved=("path", "root", "encoding", "max_line_bytes"))

    def __init__(
        self,
        path: Paths,
        root: PathName = "",
        delimiter: str = "\t",
        encoding: str = "utf-8",
        label_type: Literal["str", "int"] = "str",
        with_path: bool = False,
        skip_lines: int = 0,
        strip: bool = False,
        quoted: bool = False,
        max_line_bytes: int = 16 << 20,
    ) -> None:
        require(delimiter, "delimiter cannot be empty.")
        require(
            not quoted or len(delimiter) == 1 or delimiter == r"\t",
            "With quoted: true, delimiter must be one character.",
        )
        require_choice("label_type", label_type, ("str", "int"))
        require_count("skip_lines", skip_lines, 0)
        require_count("max_line_bytes", max_line_bytes)
        self.start, self.root = WorkingFolder(), os.path.expanduser(root)
        self.delimiter = "\t" if delimiter == r"\t" else delimiter  # YAML reads escapes in double quotes only.
        self.label_type, self.with_path, self.strip, self.quoted = label_type, with_path, strip, quoted
        names = expand(path)
        self.lists = together(lambda name: Lines(name, encoding, skip_lines, max_line_bytes), names, names)
        self._has_urls = is_url(self.root) or any(b"://" in lines for lines in self.lists)
        self.ends = list(itertools.accumulate(map(len, self.lists)))
        if not len(self):
            raise DataError(f"{self.lists[0].name}: the label list has no lines. Add some: path, tab, label.")

    def __len__(self) -> int:
        return self.ends[-1]

    def natural_spec(self) -> Spec:
        spec = {"image": Field(bytes), "label": Field(np.int64 if self.label_type == "int" else str)}
        return {**spec, "path": Field(str)} if self.with_path else spec

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(repr([lines.checksum() for lines in self.lists]).encode()):08x}"

    def _locate(self, index: int) -> tuple[Lines, int]:
        which = bisect.bisect_right(self.ends, index)
        return self.lists[which], index - (self.ends[which - 1] if which else 0)

    def _line(self, index: int) -> str:
        lines, row = self._locate(index)
        return lines[row]

    def origin(self, index: int) -> str:
        lines, row = self._locate(index)
        return f"{lines.name}:{lines.line_number(row)}"

    def _image_file_of(self, index: int) -> str:
        """For messages about the image; see `name_image_file`."""
        return shown(self._joined(self._split(self._line(index))[0]))

    def read(self, index: int) -> Sample:
        lines, row = self._locate(index)
        try:
            entry, text, remark = self._split(lines[row])
            label = self._converted(text)
            path, image = self._image(entry)
        except DataError as error:
            first, _, rest = lines[row].lower().partition(self.delimiter)
            if any(suffix in first for suffix in IMAGE_SUFFIXES):
                raise
            if rest.rstrip().rstrip('"').endswith(IMAGE_SUFFIXES):
                error.args = (f"{error} The path must come first, and then the label.",)
            elif row < _HEADER_LINES:
                error.args = (f"{error} If it is a title or header, set skip_lines: {lines.line_number(row)}.",)
            raise
        if remark:
            note(remark)
        return {"image": image, "label": label, "path": path} if self.with_path else {"image": image, "label": label}

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        """Remote images are fetched together, and then each row is read as ever, with its own remarks and errors."""
        paths = []
        if self._has_urls and not job.task.row_by_row and stands_in_for(self, "read_columns", "read"):
            for index in tickets.indices.tolist():
                with contextlib.suppress(DataError):
                    paths.append(self._joined(self._split(self._line(index))[0]))
        if any(map(is_url, paths)):
            job.waits_for_network()
        with fetched_ahead(paths):
            return super().load_rows(tickets, job)

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        """For lines that need no mending and no remark, with images on a local disk."""
        if is_url(self.root):
            return None
        line_at = self.lists[0].__getitem__ if len(self.lists) == 1 else self._line
        entries, labels, remarks = zip(*map(self._split, map(line_at, indices.tolist())), strict=True)
        if any(remarks) or re.search(r"^[/\\]|:", "\n".join(entries), re.MULTILINE):
            return None
        folder, origins = self.start.locate(os.path.join(self.root, "")), origin_codes(self.facts.uid, indices).tolist()
        reach = job.runner.progress.reach  # So that a stalled read is named.
        images = read_many([folder + entry for entry in entries], lambda number: reach(origins[number]))
        columns: dict[str, Column] = {"image": images, "label": list(map(self._converted, labels))}
        return {**columns, "path": list(map(self._joined, entries))} if self.with_path else columns

    def read_field(self, name: str) -> list[Any] | None:
        """Every sample's `label`, without opening an image. A line that cannot be parsed gives None."""
        return list(map(self._label_or_none, range(len(self)))) if name == "label" else None

    def _label_or_none(self, index: int) -> str | int | None:
        try:
            return self._converted(self._split(self._line(index))[1])
        except DataError:
            return None

    def _converted(self, text: str) -> str | int:
        if self.label_type == "str":
            return text
        if not _CLASS_NUMBER.fullmatch(text):
            raise DataError(f"the label {text[:200]!r} is no whole number, as label_type: int expects.", "bad label")
        return int(text)

    def _split(self, line: str) -> tuple[str, str, str]:
        """A line's entry and label, and a remark if they may not be what its writer meant."""
        delimiter, remark = self.delimiter, ""
        if delimiter == " ":
            # Paths and labels may hold spaces, so a tab is the surer sign. A run of spaces counts as one.
            delimiter, line = ("\t", line) if "\t" in line.strip() else (" ", re.sub(" +", " ", line.lstrip(), count=1))
        columns = _unquoted(line, delimiter) if self.quoted else line.split(delimiter, -1 if delimiter == "\t" else 1)
        if len(columns) < 2:
            raise _no_delimiter(line, delimiter)
        label = columns[1]
        if len(columns) > 2 and "".join(columns[2:]).strip():
            if not label.strip():
                raise DataError(f"the label's column is empty in {line[:200]!r}. Use one delimiter.", "empty column")
            remark = "columns after the label ignored"
        if label != label.strip():
            if self.strip or self.label_type == "int":
                label = label.strip()
            else:
                remark = "spaces around a label kept (strip: true removes them)"
        if not self.quoted and label[:1] == '"' == label[-1]:
            remark = "quotes around a label kept (quoted: true removes them)"
        return columns[0], label, remark

    def _image(self, entry: str) -> tuple[str, bytes]:
        for spelling in spellings(entry):
            path = self._joined(spelling)
            try:
                return path, read_bytes(self.start.locate(path))
            except (*_NO_FILE, UnicodeEncodeError):
                continue
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
        raise DataError(
            f"no image file at {shown(self._joined(entry))[:500]!r} (root {shown(self.root)!r}, "
            f"entry {shown(entry)[:200]!r}). {self._advice(entry)}",
            "missing file",
        )

    def _advice(self, entry: str) -> str:
        if re.match(r"""\s*"?\[\s*["']""", entry):
            return "The entry is a list of several images, and label_list reads one path. Give each its own line."
        if not entry.strip():
            return "The path is empty. Correct the line, or remove it."
        path, *rest = re.split(r"([\t;,|])", entry, maxsplit=1)
        if rest and path.lower().endswith(IMAGE_SUFFIXES):  # The line was split inside its label.
            return _delimiter_advice(rest[0])
        stem, suffix = os.path.splitext(entry)
        for other in (entry.lower(), stem + suffix.lower(), stem + suffix.upper()):  # Windows ignores the case.
            if os.path.isfile(self.start.locate(self._joined(other))):
                return f"There is {other!r}: correct the case."
        return "Set quoted: true." if entry.startswith('"') else "Correct the line or `root`."

    def _joined(self, entry: str) -> str:
        return entry if is_url(entry) else os.path.join(self.root, entry)


def spellings(entry: str) -> Iterator[str]:
    """The entry as written, and then as other systems and editors would have meant it."""
    yield entry
    tidy = entry.lstrip("\ufeff").strip().replace("\\", "/")  # Joining files leaves their marks in the middle.
    names = [tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy), tidy.lstrip("/")]
    # The names on disk are UTF-8, even where the locale says otherwise.
    yield from (name for name in dict.fromkeys(names + [os.fsdecode(n.encode()) for n in names]) if name != entry)


def _unquoted(line: str, delimiter: str) -> list[str]:
    # A quote after spaces opens a field, as in ICDAR's `a.png, "3,50"`. The spaces before other fields stay.
    gap = "" if delimiter == " " else " *"
    between = re.escape(delimiter)
    field = rf'{gap}("[^"]*(?:""[^"]*)*"){gap}(?={between}|$)|[^{between}]+'
    tidy = re.sub(field, lambda match: match[1] or match[0], line) if ' "' in line or '" ' in line else line
    try:
        return next(csv.reader([tidy], delimiter=delimiter, strict=True))
    except csv.Error as error:
        raise DataError(
            f"cannot undo the quotes in {line[:200]!r} ({error}). Correct the line.", "bad quotes"
        ) from None


def _delimiter_advice(delimiter: str) -> str:
    written = r"\t" if delimiter == "\t" else delimiter
    return f'If {_OTHER_DELIMITERS[delimiter]} separate them, set delimiter: "{written}".'


def _no_delimiter(line: str, delimiter: str) -> DataError:
    other = next((found[0] for found in re.finditer(r"[\t;,| ]", line.strip()) if found[0] != delimiter), None)
    advice = _delimiter_advice(other) if other else "Correct the line, or set delimiter."
    name = "tab" if delimiter == "\t" else repr(delimiter)
    return DataError(f"no {name} between path and label in {line[:200]!r}. {advice}", "no delimiter")
