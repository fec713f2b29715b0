"""What detection sets with a file of labels for each image share: their folders, parts and classes."""

import os
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...engine import Array, note
from ...errors import DataError, require, require_choice
from ...storage.locations import PathName, entries, expand, is_folder, is_url, read_bytes, read_small, shown
from ...storage.textfile import as_utf8
from ..coco.index import clipped
from ..image_folder import IMAGE_SUFFIXES

#: With those that cannot be decoded, so that they fail by name and do not vanish.
SUFFIXES = (*IMAGE_SUFFIXES, ".dng", ".heic", ".heif", ".jxl", ".mpo")
#: What each mode's part of a set may be called.
_PARTS = {"train": ("train", "training"), "eval": ("val", "valid", "validation"), "test": ("test", "testing")}
PART_NAMES = tuple(name for names in _PARTS.values() for name in names)


def local_path(path: PathName, reader: str) -> str:
    require(not is_url(path), f"{shown(path)}: {reader} reads local files. Download the set first.")
    first, *others = expand(path)
    require(not others, f"{shown(path)} matches several entries, and {reader} reads one. Join readers with `concat`.")
    return os.path.abspath(first)


def part_of(parts: Iterable[str], mode: str, subset: str | None, where: str) -> str:
    """The one of a set's parts that `subset` names, or else the mode."""
    by_name = {name.lower(): name for name in parts}
    if subset is None:
        require_choice("mode", mode, (*_PARTS, "infer"))
    wanted = subset.lower() if subset else mode.replace("infer", "test")
    names = [wanted, *next((names for key, names in _PARTS.items() if wanted in (key, *names)), ())]
    found = next((by_name[name] for name in names if name in by_name), None)
    require(
        found,
        f"{where} has no part called {wanted if subset else names[1]!r}, only {list(by_name.values())[:12]}. Name one "
        "in `subset`. To hold out some of the training images, also give both sections the same `split` step.",
    )
    return str(found)


def visible(folder: str) -> list[tuple[str, bool]]:
    found = entries(folder) if is_folder(folder) else []
    return [(name, inner) for name, inner in found if not name.startswith(".") and name not in ("__MACOSX", "@eaDir")]


def files_below(folder: str, suffixes: tuple[str, ...], above: frozenset[str] = frozenset()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A link back up.
        return
    for name, inner in visible(folder):
        if inner:
            yield from files_below(os.path.join(folder, name), suffixes, above | {real})
        elif name.lower().endswith(suffixes):
            yield os.path.join(folder, name)


class ByStem:
    """Finds the file that is named like another, with one listing for each folder."""

    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self.suffixes = suffixes
        self._folders: dict[str, dict[str, list[str]]] = {}

    def all(self, folder: str, stem: str) -> list[str]:
        """Those that are spelt alike, or else those that Windows and macOS would take for that."""
        if folder not in self._folders:
            self._folders[folder] = {}
            for name, inner in visible(folder):
                if not inner and name.lower().endswith(self.suffixes):
                    self._folders[folder].setdefault(_folded(os.path.splitext(name)[0]), []).append(name)
        names = self._folders[folder].get(_folded(stem), [])
        exact = [name for name in names if os.path.splitext(name)[0] == stem]
        return [os.path.join(folder, name) for name in exact or names]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Paths:
    """Many paths in two arrays, which forked workers share."""

    def __init__(self, paths: Iterable[str]) -> None:
        encoded = list(map(os.fsencode, paths))
        self._bytes, self._bounds = b"".join(encoded), np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self._bytes[self._bounds[index] : self._bounds[index + 1]])


def checksum(*values: Any) -> str:
    return f"{zlib.crc32(repr(values).encode()):08x}"


def lines_of(path: str, encoding: str) -> list[str]:
    text = as_utf8(read_small(path, "a list"), path, encoding).decode()
    return [stripped for line in text.split("\n") if (stripped := line.strip().strip("\ufeff\x1a"))]


def class_names(classes: PathName | Sequence[str | int], encoding: str) -> list[str]:
    """Read an option that is a list of names, or a file with one on each line."""
    if isinstance(classes, (str, os.PathLike)):
        return lines_of(expand(classes)[0], encoding)
    return list(map(str, classes))


def file_bytes(path: str, what: str) -> bytes:
    try:
        return read_bytes(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        folder = os.path.dirname(path)
        require(visible(folder), f"The folder {folder!r} is gone or empty. Restore it, or mount the data.")
        raise DataError(f"no {what} at {path!r}. Restore it, or take it out of the set.", "missing file") from None


def within(boxes: Array, height: int, width: int) -> tuple[Array, Array]:
    """The boxes clipped to their image, and the rows of those that have an area. A side of 0 is unknown."""
    boxes = boxes.astype(np.float32)
    if all(0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height for x0, y0, x1, y1 in boxes.tolist()):  # It is quicker.
        return boxes, np.arange(len(boxes))
    boxes, outside, empty = clipped(boxes, np.array([height, width]))
    for rows, what in ((outside, "box outside its image, clipped"), (empty, "box without area, ignored")):
        if rows.any():
            note(what, int(rows.sum()))
    return boxes[~empty], np.flatnonzero(~empty)
