"""Text files with a line for each image: its path, a tab, and its label."""

import bisect
import itertools
import os
import zlib
from typing import Any, Literal

import numpy as np

from ..chunk import Sample
from ..errors import ConfigError, DataError, require, require_choice
from ..file_reader import FileReader
from ..spec import Field, Spec
from ..textfile import as_utf8
from .locations import PathName, Paths, expand, read_bytes

_SCAN_BYTES = 1 << 24


class LabelList(FileReader):
    """Lines of `path<TAB>label` in one file or several. Yields `image`, the file's bytes, and `label`.

    Image paths start at `root`, by default the working directory. `label_type: int` reads class numbers.
    `with_path` adds the field `path`. Blank lines are passed over, and columns after the second are ignored.
    """

    random = False
    neutral_options = ("path", "root", "encoding")

    def __init__(
        self,
        path: Paths,
        root: PathName = "",
        delimiter: str = "\t",
        encoding: str = "utf-8",
        label_type: Literal["str", "int"] = "str",
        with_path: bool = False,
    ) -> None:
        require(delimiter, "delimiter cannot be empty.")
        require_choice("label_type", label_type, ("str", "int"))
        self.root = os.path.expanduser(root)
        self.delimiter, self.label_type, self.with_path = delimiter, label_type, with_path
        self.lists = [_Lines(name, encoding) for name in expand(path)]
        self.ends = list(itertools.accumulate(map(len, self.lists)))
        if not len(self):
            raise DataError(f"{self.lists[0].name}: the label list has no lines. Add some: path, tab, label.")

    def __len__(self) -> int:
        return self.ends[-1]

    def natural_spec(self) -> Spec:
        spec = {"image": Field(bytes), "label": Field(np.int64 if self.label_type == "int" else str)}
        return {**spec, "path": Field(str)} if self.with_path else spec

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(repr([zlib.crc32(lines.text.data) for lines in self.lists]).encode()):08x}"

    def _locate(self, index: int) -> tuple["_Lines", int]:
        which = bisect.bisect_right(self.ends, index)
        return self.lists[which], index - (self.ends[which - 1] if which else 0)

    def origin(self, index: int) -> str:
        lines, row = self._locate(index)
        return f"{lines.name}:{lines.line_number(row)}"

    def read(self, index: int) -> Sample:
        lines, row = self._locate(index)
        line = lines[row]
        entry, found, label = line.partition(self.delimiter)
        if not found:
            name = "tab" if self.delimiter == "\t" else repr(self.delimiter)
            advice = (
                'If spaces separate them, set delimiter: " ".' if " " in line else "Correct the line, or set delimiter."
            )
            raise DataError(f"no {name} between path and label in {line[:200]!r}. {advice}", "no delimiter")
        if self.delimiter == "\t":
            label = label.partition("\t")[0]
        path = os.path.join(self.root, entry)
        try:
            image = read_bytes(path)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise DataError(
                f"no image file at {path!r} (root {self.root!r}, entry {entry!r}). Correct the line or `root`.",
                "missing file",
            ) from None
        sample: Sample = {"image": image, "label": _class_number(label) if self.label_type == "int" else label}
        if self.with_path:
            sample["path"] = path
        return sample


def _class_number(label: str) -> int:
    try:
        return int(label)
    except ValueError:
        raise DataError(f"the label {label!r} is no whole number, as label_type: int expects.", "bad label") from None


class _Lines:
    """A file's non-blank lines, packed into two arrays that workers share untouched."""

    def __init__(self, name: str, encoding: str) -> None:
        self.name = name
        try:
            data = as_utf8(read_bytes(name), name, encoding)
        except OSError as error:
            raise ConfigError(f"{name}: cannot read the label list ({error.strerror}).") from None
        self.text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
        self.line_ends = np.concatenate(
            [
                np.flatnonzero(self.text[at : at + _SCAN_BYTES] == 10) + at
                for at in range(0, len(self.text), _SCAN_BYTES)
            ]
        )
        starts = np.concatenate([[0], self.line_ends[:-1] + 1])
        keep = starts < self.line_ends
        for line in np.flatnonzero(keep & (self.text[starts] <= 32)).tolist():
            keep[line] = bool(data[starts[line] : self.line_ends[line]].strip())
        self.kept = None if keep.all() else np.flatnonzero(keep)

    def __len__(self) -> int:
        return len(self.line_ends if self.kept is None else self.kept)

    def line_number(self, row: int) -> int:
        return 1 + (row if self.kept is None else int(self.kept[row]))

    def __getitem__(self, row: int) -> str:
        line = self.line_number(row) - 1
        start = self.line_ends.item(line - 1) + 1 if line else 0
        return str(self.text.data[start : self.line_ends.item(line)], "utf-8")
