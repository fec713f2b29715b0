"""Folders of image files."""

import os
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from ..engine import Array, Column, Field, Indices, Job, Role, Sample, Spec, Traits
from ..engine.origins import origin_codes
from ..errors import ConfigError, DataError, log, require, require_choice
from ..file_reader import FileReader
from ..storage.locations import (
    PathName,
    WorkingFolder,
    entries,
    expand,
    is_folder,
    is_url,
    read_bytes,
    read_many,
    read_small,
    shown,
)
from ..storage.splits import splits_of_folders
from ..storage.textfile import as_utf8, quoting_advice
from ..storage.urls import ChangedError

IMAGE_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip
_SYSTEM_FOLDERS = {"$RECYCLE.BIN", "@eaDir", "System Volume Information", "__MACOSX", "__pycache__", "lost+found"}


class ImageFolder(FileReader):
    """The images in a folder, in sorted order. Yields `image`, the file's bytes, and `path`.

    If they lie in subfolders, those are the classes, and `label` is the number of the class. Hidden entries and
    other kinds of file are passed over.

    Args:
        path: A folder, also one in a zip archive, or one file.
        classes: Fixes the numbering: a list of names, a file with one on each line, or the folder that has them.
        labels: False reads every file below `path` without a label.
        class_order: How subfolders are sorted. It must be given where `10` would not become class 10.
        skip_unsupported: Passes over formats that cannot be decoded, such as HEIC, where they would be refused.

    Example:
        reader_function: image_folder
        path: photos.zip/train
    """

    traits = Traits(unsaved=("path", "classes", "class_order", "skip_unsupported"))
    #: What a subclass for other media sets: the field, the files' endings, and a word for them in messages.
    field = "image"
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES
    noun = "images"
    #: Endings of files that are samples too, but cannot be decoded.
    unsupported_suffixes: tuple[str, ...] = (
        ".cr2", ".dcm", ".dng", ".exr", ".hdr", ".heic", ".heif", ".jxl", ".nef", ".psd", ".svg", ".tga",
    )  # fmt: skip

    def __init__(
        self,
        path: PathName,
        classes: PathName | Sequence[str | int] | None = None,
        labels: bool | None = None,
        class_order: Literal["text", "numeric"] | None = None,
        skip_unsupported: bool = False,
    ) -> None:
        require(not is_url(path), f"{shown(path)}: only local folders can be read. For URLs, use label_list.")
        require_choice("class_order", class_order or "text", ("text", "numeric"))
        self.start = WorkingFolder()
        self.root, *others = expand(path)
        require(not others, f"{path} matches several entries. Name one folder or one file.")
        if is_folder(self.root):
            names = self._samples_in(self.root, skip_unsupported)
        else:
            self.root, name = os.path.split(self.root)
            names = [name]
        require(names, f"{path}: no {self.noun} here. Their names must end in one of {', '.join(self.suffixes)}.")
        _require_one_split(self.root, names, classes, labels is not False)
        folders = _top_folders(names)
        self.classes: list[str] = []
        self.labels: Array | None = None
        if labels or (labels is None and (any(folders) or classes is not None)):
            require(
                all(folders),
                f"{path}: {names[folders.index('')] if '' in folders else ''!r} is in no class folder. "
                "Move it into one, or set labels: false.",
            )
            self.classes = (
                self._sorted_classes(self.root, folders, class_order)
                if classes is None
                else self._given_classes(classes, class_order)
            )
            numbers = {name: number for number, name in enumerate(self.classes)}
            strangers = sorted(set(folders) - numbers.keys())
            if strangers:
                advice = quoting_advice(classes, strangers[0]) if isinstance(classes, (list, tuple)) else ""
                raise ConfigError(
                    f"{path}: the folders {strangers} are not among `classes`.{advice or ' Add them there.'}"
                )
            self.labels = np.array([numbers[folder] for folder in folders], np.int64)
            self.set_traits(roles={"label": Role("class", classes=tuple(self.classes))})
        encoded = [os.fsencode(name) for name in names]
        self.names = np.frombuffer(b"".join(encoded), np.uint8)
        self.name_bounds = np.cumsum([0, *map(len, encoded)])

    def _samples_in(self, root: str, skip_unsupported: bool) -> list[str]:
        files = list(_files(root))
        names = [name for name in files if name.lower().endswith(self.suffixes)]
        if not skip_unsupported and (odd := [f for f in files if f.lower().endswith(self.unsupported_suffixes)]):
            stems = {os.path.splitext(name)[0] for name in names}  # A converted copy stands for its original.
            if lost := [name for name in odd if name not in stems and os.path.splitext(name)[0] not in stems]:
                raise ConfigError(
                    f"{root}: {len(lost)} {self.noun} such as {lost[0]!r} have a format that cannot be decoded. "
                    "Convert them, or set skip_unsupported: true to leave them out."
                )
        return names

    def _sorted_classes(self, root: str, folders: list[str], order: str | None) -> list[str]:
        names = sorted(set(folders) - {""})
        for empty in sorted({_class_name(name) for name, folder in _visible(root) if folder} - set(names)):
            log.warning(
                "%s: %r has no %s, so it gets no class number. If it should, set `classes`.", root, empty, self.noun
            )
        numbered = all(name.isdecimal() for name in names)
        if order == "numeric":
            require(numbered, f"{root}: class_order is numeric, but not all of the folders' names are numbers.")
            return sorted(names, key=int)
        if numbered and order is None and names != sorted(names, key=int):
            require(
                sorted(map(int, names)) != list(range(len(names))),
                f"{root}: the class folders are numbered, and sorted as text '10' would not be class 10. Set "
                "class_order: numeric, or list the `classes`. For a model that was trained on the sorted texts, "
                "set class_order: text.",
            )
        return names

    def _given_classes(self, classes: PathName | Sequence[str | int], order: str | None) -> list[str]:
        if isinstance(classes, (str, os.PathLike)):
            [path, *_] = expand(classes)
            if not is_url(path) and is_folder(path):
                return self._sorted_classes(path, _top_folders(self._samples_in(path, True)), order)
            text = as_utf8(read_small(path, "a list of classes"), shown(path), advice="Remove them,").decode()
            classes = [line.strip() for line in text.split("\n") if line.strip()]
        names = [_class_name(str(name)) for name in classes]
        require(len(set(names)) == len(names), "classes names a class twice.")
        return names

    def __len__(self) -> int:
        return len(self.name_bounds) - 1

    def natural_spec(self) -> Spec:
        return {
            self.field: Field(bytes),
            **({} if self.labels is None else {"label": Field(np.int64)}),
            "path": Field(str),
        }

    def fingerprint(self) -> Any:
        return f"{zlib.crc32(self.names.data, zlib.crc32(repr(self.classes).encode())):08x}"

    def origin(self, index: int) -> str:
        name = self.names[self.name_bounds[index] : self.name_bounds[index + 1]].tobytes()
        return os.path.join(self.root, os.fsdecode(name))

    def read(self, index: int) -> Sample:
        path = self.origin(index)
        try:
            content = read_bytes(self.start.locate(path))
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(self.start.locate(path)):
                raise DataError("the file is a broken link.", "missing file") from None
            raise ChangedError(path, "is gone") from None
        if self.labels is None:
            return {self.field: content, "path": path}
        return {self.field: content, "label": self.labels.item(index), "path": path}

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column]:
        paths, origins = list(map(self.origin, indices.tolist())), origin_codes(self.facts.uid, indices).tolist()
        reach = job.runner.progress.reach  # So that a stalled read is named.
        contents = read_many(list(map(self.start.locate, paths)), lambda number: reach(origins[number]))
        labels = {} if self.labels is None else {"label": self.labels[indices].tolist()}
        return {self.field: contents, **labels, "path": paths}

    def read_field(self, name: str) -> Array | list[str] | None:
        """Every sample's `label` or `path`, without opening a file."""
        if name == "path":
            return list(map(self.origin, range(len(self))))
        return self.labels if name == "label" else None


def _visible(folder: str) -> list[tuple[str, bool]]:
    return [entry for entry in entries(folder) if not entry[0].startswith(".") and entry[0] not in _SYSTEM_FOLDERS]


def _files(root: str, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    folder = os.path.realpath(os.path.join(root, prefix))
    if folder in above:  # A link back up.
        return
    for name, has_entries in _visible(folder):
        if has_entries:
            yield from _files(root, f"{prefix}{name}/", above | {folder})
        else:
            yield prefix + name


def _top_folders(names: list[str]) -> list[str]:
    return [_class_name(name.partition("/")[0]) if "/" in name else "" for name in names]


def _class_name(name: str) -> str:
    """One name for a class, whichever way a file system stores its accents."""
    return unicodedata.normalize("NFC", name)


def _require_one_split(root: str, names: list[str], classes: object, labelled: bool) -> None:
    folders = {name.rpartition("/")[0] for name in names}
    declared = set(map(str, classes)) if isinstance(classes, (list, tuple)) else set()
    splits = splits_of_folders({part for folder in folders for part in folder.split("/")} - declared)
    if len(splits) > 1:
        raise ConfigError(
            f"{root} holds the splits {', '.join(splits)}, so held-out files would be read too. Name the folder of "
            "one split in `path`. If these are no splits, list them in `classes`."
        )
    require(
        not (labelled and splits and all(folder.startswith(f"{splits[0]}/") for folder in folders)),
        f"{root} holds only the split {''.join(splits)!r}, which would be the one class. Add it to `path`.",
    )
