"""Folders of image files."""

import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..chunk import Sample
from ..errors import DataError, require
from ..file_reader import FileReader
from ..spec import Field, Spec
from .locations import PathName, expand, read_bytes

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


class ImageFolder(FileReader):
    """The images in a folder, in sorted order. Yields `image`, the file's bytes, and `path`.

    If they lie in subfolders, those are the classes, and `label` is the number of the class. `classes` fixes the
    numbering, so that splits agree: a list of names, or the folder whose subfolders they are. `labels: false`
    reads every image below `path` without a label. Hidden entries and other kinds of file are passed over.
    """

    random = False
    neutral_options = ("path", "classes")

    def __init__(
        self, path: PathName, classes: PathName | Sequence[str] | None = None, labels: bool | None = None
    ) -> None:
        self.root, *others = expand(path)
        require(not others, f"{path} matches several folders, and image_folder reads one.")
        if os.path.isdir(self.root):
            entries = list(_images(self.root, "", set()))
        else:
            self.root, name = os.path.split(self.root)
            entries = [name]
        require(entries, f"{path}: no images here. Their names must end in one of {', '.join(IMAGE_SUFFIXES)}.")
        folders = [entry.partition("/")[0] if "/" in entry else "" for entry in entries]
        self.classes: list[str] = []
        self.labels = None
        if labels or (labels is None and any(folders)):
            require(
                all(folders),
                f"{path}: {entries[folders.index('')] if '' in folders else ''!r} is in no class folder. "
                "Move it into one, or set labels: false.",
            )
            self.classes = _class_names(classes) if classes is not None else sorted(set(folders))
            numbers = {name: number for number, name in enumerate(self.classes)}
            strangers = sorted(set(folders) - numbers.keys())
            require(not strangers, f"{path}: the folders {strangers} are not among `classes`. Add them there.")
            self.labels = np.array([numbers[folder] for folder in folders], np.int64)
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
            image = read_bytes(path)
        except FileNotFoundError:
            raise DataError("the file is gone, or it is a broken link.", "missing file") from None
        if self.labels is None:
            return {"image": image, "path": path}
        return {"image": image, "label": self.labels.item(index), "path": path}


def _images(root: str, prefix: str, above: set[str]) -> Iterator[str]:
    folder = os.path.realpath(os.path.join(root, prefix))
    if folder in above:  # A link back up.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _images(root, f"{prefix}{entry.name}/", above | {folder})
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            yield prefix + entry.name


def _class_names(classes: PathName | Sequence[str]) -> list[str]:
    if isinstance(classes, (str, os.PathLike)):
        return ImageFolder(classes, labels=True).classes
    require(len(set(classes)) == len(classes), "classes names a class twice.")
    return list(classes)
