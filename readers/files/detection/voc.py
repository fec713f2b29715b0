"""Images with the boxes of Pascal VOC's XML files."""

import os
import re
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from ...engine import Field, Role, Sample, Spec, Traits
from ...errors import DataError, require
from ...file_reader import FileReader
from ...storage.locations import PathName, is_folder, read_small
from ...storage.textfile import as_utf8
from .sets import (
    PART_NAMES,
    SUFFIXES,
    ByStem,
    Paths,
    checksum,
    class_names,
    file_bytes,
    files_below,
    lines_of,
    local_path,
    part_of,
    visible,
    within,
)

_DECLARED = re.compile(rb"""<\?xml[^>]{0,80}encoding=["']([\w.-]+)""")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Voc(FileReader):
    """The images of a set in Pascal VOC's form, each with its objects.

    Yields `image` (the file's bytes), `boxes` (float32, objects x 4: x0, y0, x1, y1 in pixels), `labels`, `difficult`
    and `image_id`. VOC counts from 1, so x0 is xmin - 1. The mode picks train, val or test, from the lists in
    ImageSets/Main or from folders of those names. An undivided set is read whole.

    Args:
        path: The folder with Annotations and JPEGImages, or with XML files beside their images.
        classes: Fixes the labels' order, as a list of names or a file of them. By default the names are sorted.
        subset: The part to read, in place of the mode's, such as trainval.
        drop_empty: Leave out the images without an object.
        encoding: That of the files which do not state their own.
        mode: Given by the section.

    Example:
        reader_function: voc
        path: data/VOCdevkit/VOC2007
    """

    traits = Traits(unsaved=("path", "classes", "encoding"))

    def __init__(
        self,
        path: PathName,
        classes: PathName | Sequence[str | int] | None = None,
        subset: str | None = None,
        drop_empty: bool = False,
        encoding: str = "utf-8",
        mode: str = "train",
    ) -> None:
        folder, files = _annotation_files(local_path(path, "voc"), mode, subset, encoding)
        pictures, kinds = ByStem(SUFFIXES), dict[str, int]()
        kept, images, sizes, objects = [], [], [], []
        for file in files:
            root = _parsed(file, encoding)
            rows = [_object(element, file, kinds) for element in root.findall("object")]
            if rows or not drop_empty:
                kept.append(file)
                images.append(_image_of(file, _text(root, "filename"), folder, pictures))
                sizes.append([_number(root, f"size/{side}", file, 0) for side in ("height", "width")])
                objects.append(np.array(rows, np.float32).reshape(-1, 6))
        require(kept, f"{path}: no image has an object, so drop_empty leaves none.")
        require(any(images), f"{path}: there is no image for {files[0]}, or any other. Put them in JPEGImages.")
        self.classes = sorted(kinds) if classes is None else class_names(classes, encoding)
        numbers = {name: number for number, name in enumerate(self.classes)}
        lacking = [name for name in kinds if name not in numbers]
        require(not lacking, f"{path} has objects of classes that `classes` lacks: {lacking!r:.300}. Add them.")
        self.files, self.images, self.sizes = Paths(kept), Paths(images), np.array(sizes).clip(0, 1 << 31).astype(int)
        #: For each object: its corners, whether it is difficult, and its place in `labels`.
        self.objects, self.bounds = np.concatenate(objects), np.cumsum([0, *map(len, objects)])
        self.labels = np.array([numbers[name] for name in kinds], np.int64)
        self.ids = np.array([os.path.splitext(os.path.basename(file))[0] for file in kept])
        self.by_id = np.argsort(self.ids)
        self.set_traits(
            roles={
                "boxes": Role("boxes"),
                "labels": Role("class", per_object=True, classes=tuple(self.classes)),
                "difficult": Role("value", per_object=True),
                "image_id": Role("image_id", stated_sizes=(self._stated_size,)),
            }
        )

    def _stated_size(self, image_id: Any) -> tuple[int, int] | None:
        first, end = (np.searchsorted(self.ids, str(image_id), side, self.by_id) for side in ("left", "right"))  # type: ignore[call-overload]
        if end - first != 1:
            return None
        height, width = self.sizes[self.by_id[first]].tolist()
        return (height, width) if height and width else None

    def __len__(self) -> int:
        return len(self.ids)

    def natural_spec(self) -> Spec:
        return {
            "image": Field(bytes),
            "boxes": Field(np.float32, (None, 4)),
            "labels": Field(np.int64, [None]),
            "difficult": Field(bool, [None]),
            "image_id": Field(str),
        }

    def fingerprint(self) -> Any:
        return checksum(self.ids.tolist(), self.labels.tolist(), self.objects.tobytes())

    def origin(self, index: int) -> str:
        return self.files[index]

    def read(self, index: int) -> Sample:
        if not self.images[index]:
            raise DataError("no image has this file's name, or its `filename`. Add it, or remove this.", "missing file")
        objects = self.objects[self.bounds[index] : self.bounds[index + 1]]
        boxes, kept = within(objects[:, :4], *self.sizes[index].tolist())
        return {
            "image": file_bytes(self.images[index], "image"),
            "boxes": boxes,
            "labels": self.labels[objects[kept, 5].astype(int)],
            "difficult": objects[kept, 4] != 0,
            "image_id": self.ids.item(index),
        }


def _inner(folder: str, *names: str) -> str | None:
    found = {name.lower(): os.path.join(folder, name) for name, inner in visible(folder) if inner}
    return next((found[name] for name in names if name in found), None)


def _annotation_files(folder: str, mode: str, subset: str | None, encoding: str) -> tuple[str, list[str]]:
    """The folder of the mode's part, and its XML files."""
    require(is_folder(folder), f"{folder} is a file. Give the folder that holds Annotations and JPEGImages.")
    annotations = _inner(folder, "annotations", "xmls") or folder
    lists = _inner(_inner(folder, "imagesets") or folder, "main") or ""
    parts = {name[:-4]: os.path.join(lists, name) for name, _ in visible(lists) if name.endswith(".txt")}
    parts = {name: file for name, file in parts.items() if name.lower() in (*PART_NAMES, "trainval") or name == subset}
    if parts:
        if not parts.keys() & {"train", "val"} and "trainval" in parts:
            parts["train"] = parts["trainval"]
        listed = parts[part_of(parts, mode, subset, lists)]
        texts, files = ByStem((".xml",)), []
        for line in lines_of(listed, encoding):
            inner, _, stem = os.path.join(annotations, line).replace("\\", "/").rpartition("/")
            found = texts.all(inner, stem) or texts.all(inner, os.path.splitext(stem)[0])
            require(found, f"{listed} names {line!r}, but {annotations} has no such XML file. Correct the list.")
            files.append(found[0])
    else:
        parts = {name: os.path.join(annotations, name) for name, inner in visible(annotations) if inner}
        if parts := {name: path for name, path in parts.items() if name.lower() in PART_NAMES or name == subset}:
            part = parts[part_of(parts, mode, subset, annotations)]
            folder, annotations = part if annotations == folder else folder, part
        require(parts or subset is None, f"{folder} is not divided into parts, so `subset` means nothing.")
        files = list(files_below(annotations, (".xml",)))
        for outer in {os.path.dirname(os.path.dirname(file)) for file in files} if annotations == folder else ():
            require(
                not (outer.startswith(folder + os.sep) and _inner(outer, "imagesets")),
                f"{folder} holds whole sets, whose parts would be mixed. Give one of them as `path`, such as {outer}.",
            )
    require(files, f"{folder} has no XML files for this part. Give the folder that holds Annotations and JPEGImages.")
    return folder, files


def _image_of(file: str, stated: str, folder: str, pictures: ByStem) -> str:
    """Files are often renamed in pairs, so the XML file's own name counts for more than the one that it states."""
    beside, name = os.path.split(file)
    parts = beside.split(os.sep)
    at = max((at for at, part in enumerate(parts) if part.lower() in ("annotations", "xmls")), default=None)
    others = [] if at is None else [[*parts[:at], to, *parts[at + 1 :]] for to in ("JPEGImages", "images", "Images")]
    folders = [*map(os.sep.join, others), beside, os.path.join(folder, "JPEGImages"), os.path.join(folder, "images")]
    stated = stated.replace("\\", "/").rpartition("/")[2]
    for stem in (os.path.splitext(name)[0], os.path.splitext(stated)[0]):
        for each in folders:
            if found := pictures.all(each, stem):
                return next((path for path in found if os.path.basename(path) == stated), found[0])
    return ""


def _parsed(file: str, encoding: str) -> Element:
    """With expat alone, so that entities can be refused. They could read other files, or fill the memory."""

    def refuse(*_: Any) -> None:
        raise DataError(f"{file} declares an entity, which no annotation needs. Remove its DOCTYPE.")

    data = read_small(file, "an annotation")
    declared = found[1].decode() if (found := _DECLARED.match(data)) else "utf"
    text = as_utf8(data, file, encoding if declared.lower().startswith("utf") else declared)
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse
    try:
        parser.Parse(text.strip(), True)
    except expat.ExpatError as error:
        raise DataError(f"{file} is cut short, or is not XML ({error}). Correct or remove it.") from None
    root = builder.close()
    if root.tag != "annotation":
        raise DataError(
            f"{file} starts with <{root.tag:.40}>, and VOC's files with <annotation>. Export the set as VOC."
        )
    return root


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: Element, path: str, file: str, default: float | None = None) -> float:
    text = _text(element, path)
    try:
        number = float(text) if text or default is None else default
        if not np.isfinite(number):
            raise ValueError
    except ValueError:
        raise DataError(f"{file}: {path} must be a number, not {text!r:.40}. Correct it.") from None
    return number


def _object(element: Element, file: str, kinds: dict[str, int]) -> tuple[float, ...]:
    if not (name := _text(element, "name")):
        raise DataError(f"{file}: an object has no <name>. Add its class.")
    left, top, right, bottom = corners = [_number(element, f"bndbox/{corner}", file) for corner in _CORNERS]
    if max(corners) <= 1 and any(corner % 1 for corner in corners):
        raise DataError(f"{file}: the corners {corners} are shares of the image's size. VOC's are in pixels.")
    difficult = _text(element, "difficult").lower() in ("1", "1.0", "true")
    # A box that was dragged from right to left may be stored so. Some tools count from 0, and then have a 0.
    (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
    left, top = left - (left != 0), top - (top != 0)
    return left, top, right, bottom, difficult, kinds.setdefault(name, len(kinds))
