"""Folders of image files."""

import contextlib
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..engine import Array, Column, Field, Indices, Job, Role, Sample, Spec, Traits
from ..engine.origins import origin_codes
from ..errors import ConfigError, DataError, log, require
from ..file_reader import FileReader
from ..storage.locations import PathName, WorkingFolder, expand, is_url, read_bytes, read_many, read_small, shown
from ..storage.textfile import as_utf8, quoting_advice

IMAGE_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip
#: Images that cannot be decoded. Passing them over in silence would lose samples.
_OTHER_IMAGE_SUFFIXES = (
    ".cr2", ".dcm", ".dng", ".exr", ".hdr", ".heic", ".heif", ".jxl", ".nef", ".psd", ".svg", ".tga",
)  # fmt: skip
_SYSTEM_FOLDERS = {"$RECYCLE.BIN", "@eaDir", "System Volume Information", "__MACOSX", "__pycache__", "lost+found"}
_SPLIT_NAME = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|eval|dev|test(ing)?)(?![a-z])", re.IGNORECASE)


class ImageFolder(FileReader):
    """The images in a folder, in sorted order. Yields `image`, the file's bytes, and `path`.

    If they lie in subfolders, those are the classes, and `label` is the number of the class. `classes` fixes the
    numbering, so that splits agree: a list of names, a file with one on each line, or the folder whose subfolders
    they are. `labels: false` reads every image below `path` without a label. Hidden entries and other kinds of
    file are passed over.
    """

    traits = Traits(unsaved=("path", "classes"))

    def __init__(
        self, path: PathName, classes: PathName | Sequence[str | int] | None = None, labels: bool | None = None
    ) -> None:
        require(not is_url(path), f"{shown(path)}: image_folder reads local folders. For URLs, use label_list.")
        self.start = WorkingFolder()
        self.root, *others = expand(path)
        require(not others, f"{path} matches several entries, and image_folder reads one folder or one file.")
        if os.path.isdir(self.root):
            entries = _images(self.root)
        else:
            self.root, name = os.path.split(self.root)
            entries = [name]
        require(entries, f"{path}: no images here. Their names must end in one of {', '.join(IMAGE_SUFFIXES)}.")
        folders = [_class_name(entry.partition("/")[0]) if "/" in entry else "" for entry in entries]
        self.classes: list[str] = []
        self.labels: Array | None = None
        if labels or (labels is None and (any(folders) or classes is not None)):
            require(
                all(folders),
                f"{path}: {entries[folders.index('')] if '' in folders else ''!r} is in no class folder. "
                "Move it into one, or set labels: false.",
            )
            self.classes = _class_names(classes) if classes is not None else _classes_in(self.root)
            numbers = {name: number for number, name in enumerate(self.classes)}
            strangers = sorted(set(folders) - numbers.keys())
            if strangers:
                advice = quoting_advice(classes, strangers[0]) if isinstance(classes, (list, tuple)) else ""
                raise ConfigError(
                    f"{path}: the folders {strangers} are not among `classes`.{advice or ' Add them there.'}"
                )
            if classes is None:
                _warn_of_numbering(self.root, self.classes)
            self.labels = np.array([numbers[folder] for folder in folders], np.int64)
            self.set_traits(roles={"label": Role("class", classes=tuple(self.classes))})
        encoded = [os.fsencode(entry) for entry in entries]
        self.names = np.frombuffer(b"".join(encoded), np.uint8)
        self.name_bounds = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self.name_bounds) - 1

    def natural_spec(self) -> Spec:
        return {
            "image": Field(bytes),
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
            image = read_bytes(self.start.locate(path))
        except FileNotFoundError:
            raise DataError("the file is gone, or it is a broken link.", "missing file") from None
        if self.labels is None:
            return {"image": image, "path": path}
        return {"image": image, "label": self.labels.item(index), "path": path}

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column]:
        paths, origins = list(map(self.origin, indices.tolist())), origin_codes(self.facts.uid, indices).tolist()
        reach = job.runner.progress.reach  # So that a stalled read is named.
        images = read_many(list(map(self.start.locate, paths)), lambda number: reach(origins[number]))
        labels = {} if self.labels is None else {"label": self.labels[indices].tolist()}
        return {"image": images, **labels, "path": paths}

    def read_field(self, name: str) -> Array | None:
        """Every sample's `label`, without opening an image."""
        return self.labels if name == "label" else None


def _visible(folder: str) -> list["os.DirEntry[str]"]:
    entries = (e for e in os.scandir(folder) if not e.name.startswith(".") and e.name not in _SYSTEM_FOLDERS)
    return sorted(entries, key=lambda entry: entry.name)


def _files(root: str, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    folder = os.path.realpath(os.path.join(root, prefix))
    if folder in above:  # A link back up.
        return
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _files(root, f"{prefix}{entry.name}/", above | {folder})
        else:
            yield prefix + entry.name


def _images(root: str) -> list[str]:
    files = list(_files(root))
    if unread := [name for name in files if name.lower().endswith(_OTHER_IMAGE_SUFFIXES)]:
        log.warning(
            "%s: %d images such as %r are passed over. Convert them to JPEG or PNG.", root, len(unread), unread[0]
        )
    return [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]


def _class_name(name: str) -> str:
    """One name for a class, whichever way a file system stores its accents."""
    return unicodedata.normalize("NFC", name)


def _classes_in(root: str) -> list[str]:
    above, names = frozenset([os.path.realpath(root)]), set()
    for folder in (entry.name for entry in _visible(root) if entry.is_dir()):
        if any(name.lower().endswith(IMAGE_SUFFIXES) for name in _files(root, f"{folder}/", above)):
            names.add(_class_name(folder))
        else:
            log.warning("%s: %r has no images, so it gets no class number. If it should, set `classes`.", root, folder)
    return sorted(names)


def _warn_of_numbering(root: str, classes: list[str]) -> None:
    """Trained models rely on the sorted order, so it stays."""
    if all(name.isdecimal() for name in classes) and classes != sorted(classes, key=int):
        name = next(name for name, other in zip(classes, sorted(classes, key=int), strict=True) if name != other)
        log.warning(
            "%s: class folders are sorted as text, so %r gets the number %d. For the numeric order, list them in "
            "`classes`.",
            root,
            name,
            classes.index(name),
        )
    for split, theirs in _other_splits(root):
        lacking = sorted(theirs - set(classes))
        if lacking and not theirs.isdisjoint(classes) and lacking[0] < classes[-1]:
            log.warning(
                "%s lacks the class %r of %s, so the classes after it get other numbers than there. "
                "Give both the same `classes`, such as the training folder.",
                root,
                lacking[0],
                split,
            )
            return


def _other_splits(root: str) -> Iterator[tuple[str, set[str]]]:
    """Each folder beside `root` that is named like a split, with the names of its subfolders."""
    parent, own = os.path.split(os.path.abspath(root))
    with contextlib.suppress(OSError):
        for split in _visible(parent):
            if split.name != own and _SPLIT_NAME.search(split.name) and split.is_dir():
                folders = (entry for entry in _visible(split.path) if entry.is_dir())
                yield split.path, {_class_name(folder.name) for folder in folders if _has_images(folder.path)}


def _has_images(folder: str) -> bool:
    with os.scandir(folder) as entries:  # Lazily, since a class may have a million.
        return any(entry.name.lower().endswith(IMAGE_SUFFIXES) or entry.is_dir() for entry in entries)


def _class_names(classes: PathName | Sequence[str | int]) -> list[str]:
    if isinstance(classes, (str, os.PathLike)):
        [path, *_] = expand(classes)
        if os.path.isdir(path):
            return _classes_in(path)
        lines = as_utf8(read_small(path, "a list of classes"), shown(path), advice="Remove them,").decode().split("\n")
        classes = [line.strip() for line in lines if line.strip()]
    names = [_class_name(str(name)) for name in classes]
    require(len(set(names)) == len(names), "classes names a class twice.")
    return names
