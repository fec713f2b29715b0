"""Text files with a line for each image: its path, a tab, and its label."""

import bisect
import contextlib
import itertools
import re
import zlib
from typing import Any, Literal

import numpy as np

from ..engine import Chunk, Column, Field, Indices, Job, Sample, Spec, Traits, note, stands_in_for
from ..engine.origins import origin_codes
from ..errors import DataError, require, require_choice, require_count
from ..file_reader import FileReader
from ..storage.concurrency import together
from ..storage.lines import Lines
from ..storage.locations import PathName, Paths, expand, fetched_ahead, is_url, read_many, shown
from ..storage.roots import Root
from ..storage.roots import spellings as spellings
from . import label_layout as layout
from .image_folder import IMAGE_SUFFIXES

_CLASS_NUMBER = re.compile(r"\s*[+-]?\d{1,18}\s*")
_EXTRA_COLUMNS = "columns after the label ignored"
#: If none of this many entries from all over a list is found, the list is not to blame, but `root`.
_FEWEST_TRIED = 8


class LabelList(FileReader):
    """Lines of `path<TAB>label` in one file or several. Yields `image`, the file's bytes, and `label`.

    Commas, semicolons, bars or spaces in place of the tabs are found, and so is a title or header. Blank lines are
    passed over. Labels are taken as written.

    Args:
        path: A file, a pattern, or a list of them.
        root: The folder, zip archive or URL at which the paths start. By default the working directory.
        delimiter: What separates path and label. Unless it is a tab or `quoted` is set, the label may hold it too.
        encoding: For a file that is not UTF-8 and has no mark.
        label_type: `int` reads class numbers.
        with_path: Adds the field `path`.
        skip_lines: The number of lines above the samples, in each file.
        strip: Removes the spaces around labels.
        quoted: Reads quotes as a spreadsheet writes them. By default where paths have them, or commas were found.
        max_line_bytes: A longer line is an error.
        extra_columns: `even` ignores columns after the label where most lines have them, and `ignore` everywhere.

    Example:
        reader_function: label_list
        path: train.txt
        root: images
    """

    traits = Traits(
        unsaved=("path", "root", "encoding", "max_line_bytes", "extra_columns"),
        former_defaults={"delimiter": "\t", "skip_lines": 0, "quoted": False},
    )

    def __init__(
        self,
        path: Paths,
        root: PathName = "",
        delimiter: str | None = None,
        encoding: str = "utf-8",
        label_type: Literal["str", "int"] = "str",
        with_path: bool = False,
        skip_lines: int | None = None,
        strip: bool = False,
        quoted: bool | None = None,
        max_line_bytes: int = 16 << 20,
        extra_columns: Literal["even", "ignore"] = "even",
    ) -> None:
        delimiter = "\t" if delimiter == r"\t" else delimiter  # YAML reads escapes in double quotes only.
        require(delimiter != "", "delimiter cannot be empty.")
        require(not quoted or len(delimiter or "\t") == 1, "With quoted: true, delimiter must be one character.")
        require_choice("label_type", label_type, ("str", "int"))
        require_choice("extra_columns", extra_columns, ("even", "ignore"))
        require_count("skip_lines", skip_lines or 0, 0)
        require_count("max_line_bytes", max_line_bytes)
        self._root = Root(root)
        self.root, self.extra_columns = self._root.path, extra_columns
        self.label_type, self.with_path, self.strip = label_type, with_path, strip
        names = expand(path)
        self.lists = together(lambda name: Lines(name, encoding, skip_lines or 0, max_line_bytes), names, names)
        if not any(self.lists):
            raise DataError(f"{self.lists[0].name}: the label list has no lines. Add some: path, tab, label.")
        self._has_urls = is_url(self.root) or any(b"://" in lines for lines in self.lists)
        self._find_layout(delimiter, quoted, skip_lines is None)
        self.ends = list(itertools.accumulate(map(len, self.lists)))
        #: The lists of which a file is known to exist.
        self._reached: set[int] = set()

    def _find_layout(self, delimiter: str | None, quoted: bool | None, find_titles: bool) -> None:
        sample = layout.sampled(max(self.lists, key=len))
        self.delimiter = delimiter or layout.found_delimiter(sample, self._names_file)
        self._found = delimiter is None and self.delimiter != "\t"
        spreadsheet = self._found and self.delimiter in ",;"
        self.quoted = spreadsheet or layout.has_quoted_paths(sample, self.delimiter) if quoted is None else quoted
        if stands_in_for(self, "read_columns", "read"):  # A subclass may not read the files.
            self._root.require_for(sample[-1].lstrip('\ufeff "'))
        labels = [line.partition(self.delimiter)[2] for line in sample if self.delimiter in line]
        if spreadsheet and all(label.startswith(" ") for label in labels):
            self.strip = True  # It was typed as `a.png, cat`.
        for lines in self.lists if find_titles else ():
            lines.drop_first(layout.title_lines(lines, self.delimiter, self._root.has))
        self._widths = [layout.usual_width(layout.sampled(own), self.delimiter, self.quoted) for own in self.lists]
        for lines, width in zip(self.lists, self._widths, strict=True):
            if lines and self.delimiter != " " and self.extra_columns == "even":
                self._require_clear_columns(lines, width)

    def _require_clear_columns(self, lines: Lines, width: int) -> None:
        header = lines.line_above()
        named = layout.width(header.split(self.delimiter))
        if named > 2 and all(line.count(self.delimiter) >= named - 1 for line in layout.sampled(lines)):
            if width == 2 and not self.quoted and self.delimiter != "\t":  # The header shows that labels end there.
                self._widths[self.lists.index(lines)], self.quoted = named, len(self.delimiter) == 1
            clear = layout.has_label_second(header, self.delimiter)
        else:
            clear = width == 2 or not self._found
        require(
            clear,
            f"{lines.name} has more than two columns, as in {(header or lines[0])[:100]!r}. If the second is the "
            "label, set extra_columns: ignore. If the label is all the rest, set `delimiter`. Else read it with `csv` "
            "and `read_file`.",
        )

    def _names_file(self, entry: str) -> bool:
        return entry.lower().endswith(IMAGE_SUFFIXES) or self._root.has(entry)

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
            entry, text, remark = self._columns_at(index)
            label = self._converted(text)
            path, image = self._image(entry)
        except DataError as error:
            if error.reason == "missing file":
                self._require_any_file(bisect.bisect_right(self.ends, index))
            first, _, rest = lines[row].lower().partition(self.delimiter)
            if any(suffix in first for suffix in IMAGE_SUFFIXES):
                raise
            if rest.rstrip().rstrip('"').endswith(IMAGE_SUFFIXES):
                error.args = (f"{error} The path must come first, and then the label.",)
            elif row < layout.HEADER_LINES:
                error.args = (f"{error} If it is a title or header, set skip_lines: {lines.line_number(row)}.",)
            raise
        self._reached.add(bisect.bisect_right(self.ends, index))
        if remark:
            note(remark)
        return {"image": image, "label": label, "path": path} if self.with_path else {"image": image, "label": label}

    def _columns_at(self, index: int) -> tuple[str, str, str]:
        line = self._line(index)
        entry, label, remark = self._split(line)
        if remark == _EXTRA_COLUMNS and self.extra_columns == "even":
            usual = self._widths[bisect.bisect_right(self.ends, index)]
            if (width := layout.width(layout.columns(line, self.delimiter, self.quoted))) > usual:
                raise DataError(
                    f"the line has {width} columns where others have {usual}, so its label would be cut: "
                    f"{line[:200]!r}. Correct the line, or set extra_columns: ignore.",
                    "too many columns",
                )
        return entry, label, remark

    def _require_any_file(self, which: int) -> None:
        if which in self._reached:
            return
        tried = set()
        for line in layout.sampled(self.lists[which]):
            with contextlib.suppress(DataError):
                tried.add(entry := self._split(line)[0])
                if entry.startswith("[") or self._root.read(entry):
                    tried.clear()
                    break
        require(
            len(tried) < _FEWEST_TRIED,
            f"none of {len(tried)} files from all over {self.lists[which].name} is there, such as "
            f"{shown(self._joined(min(tried, default='')))[:500]!r}. Correct `root`, or the list.",
        )
        self._reached.add(which)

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
        folder, origins = self._root.located(""), origin_codes(self.facts.uid, indices).tolist()
        reach = job.runner.progress.reach  # So that a stalled read is named.
        images = read_many([folder + entry for entry in entries], lambda number: reach(origins[number]))
        columns: dict[str, Column] = {"image": images, "label": list(map(self._converted, labels))}
        return {**columns, "path": list(map(self._joined, entries))} if self.with_path else columns

    def read_field(self, name: str) -> list[Any] | None:
        """Every sample's `label`, without opening an image. A line that cannot be parsed gives None."""
        return list(map(self._label_or_none, range(len(self)))) if name == "label" else None

    def _label_or_none(self, index: int) -> str | int | None:
        try:
            return self._converted(self._columns_at(index)[1])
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
        columns, remark = layout.columns(line, self.delimiter, self.quoted, self._found), ""
        if len(columns) < 2:
            raise _no_delimiter(line, self.delimiter)
        label = columns[1]
        if len(columns) > 2 and "".join(columns[2:]).strip():
            if not label.strip():
                raise DataError(f"the label's column is empty in {line[:200]!r}. Use one delimiter.", "empty column")
            remark = _EXTRA_COLUMNS
        if label != label.strip():
            if self.strip or self.label_type == "int":
                label = label.strip()
            else:
                remark = remark or "spaces around a label kept (strip: true removes them)"
        if not self.quoted and label[:1] == '"' == label[-1]:
            remark = remark or "quotes around a label kept (quoted: true removes them)"
        return columns[0], label, remark

    def _image(self, entry: str) -> tuple[str, bytes]:
        if found := self._root.read(entry):
            return found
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
        return "Set quoted: true." if entry.startswith('"') else "Correct the line or `root`."

    def _joined(self, entry: str) -> str:
        return self._root.joined(entry)


def _delimiter_advice(delimiter: str) -> str:
    written = r"\t" if delimiter == "\t" else delimiter
    return f'If {layout.DELIMITERS[delimiter]} separate them, set delimiter: "{written}".'


def _no_delimiter(line: str, delimiter: str) -> DataError:
    other = next((found[0] for found in re.finditer(r"[\t;,| ]", line.strip()) if found[0] != delimiter), None)
    advice = _delimiter_advice(other) if other else "Correct the line, or set delimiter."
    name = "tab" if delimiter == "\t" else repr(delimiter)
    return DataError(f"no {name} between path and label in {line[:200]!r}. {advice}", "no delimiter")
