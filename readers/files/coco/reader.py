"""Images with the boxes, masks and keypoints of a COCO file."""

import json
import os
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine import Array, Field, Role, Sample, Spec, Traits, note
from ...errors import DataError, log, require
from ...file_reader import FileReader
from ...storage.locations import PathName, expand, is_url, read_bytes, shown
from ...storage.ranges import RangeFile
from ...storage.roots import Root
from ...storage.textfile import as_utf8
from . import shapes
from .index import Index, clipped

#: Of one image's masks together.
_MOST_MASK_PIXELS = 2_000_000_000


class Coco(FileReader):
    """The images of a COCO annotation file, whose names start at `root`, each with its objects.

    Yields `image` (the file's bytes), `boxes` (float32, objects x 4: x0, y0, x1, y1 in pixels), `labels`, `crowd`
    and `image_id`. Labels count from 0 in the order of the category ids.

    Args:
        path: The JSON file.
        root: Where the images' names start.
        masks: Add that field: objects x height x width.
        keypoints: Add that field: objects x points x 3.
        classes: Fixes the labels' order, as a list of names or ids, or as another annotation file.
        drop_empty: Leave out the images without a box.
        swap_sides: Whether keypoints that are named left and right, or L and R, change places in a mirror image.
        encoding: The text encoding of the JSON file.

    Example:
        reader_function: coco
        path: data/annotations/instances_train2017.json
        root: data/train2017
    """

    traits = Traits(unsaved=("path", "root", "classes", "encoding"))

    def __init__(
        self,
        path: PathName,
        root: PathName = "",
        masks: bool = False,
        keypoints: bool = False,
        classes: PathName | Sequence[int | str] | None = None,
        drop_empty: bool = False,
        swap_sides: bool = True,
        encoding: str = "utf-8",
    ) -> None:
        if masks:
            shapes.run_length_tools()
        self.root = os.fspath(root) if is_url(root) else os.path.abspath(os.path.expanduser(root))
        self.files, self.masks = Root(self.root), masks
        self.file = _one_file(path)
        stored = read_bytes(self.file.path)
        utf8 = as_utf8(stored, self.file.name, encoding)
        #: Outlines are read from the file when they are needed, unless decoding has moved them.
        self.text = utf8 if (masks or keypoints) and utf8 != stored else None
        del stored
        self.index = index = Index(utf8, self.file.name, masks or keypoints)
        categories = self._categories(classes, encoding)
        #: For each label, its category's id and name.
        self.category_ids = [category["id"] for category in categories.values()]
        self.classes = [str(category.get("name") or key) for key, category in categories.items()]
        numbers = {key: number for number, key in enumerate(categories)}
        lacking = [index.categories[key] for key in index.kind_ids if key not in numbers]
        require(not lacking, f"{self.file.name} has objects of categories that `classes` lacks: {lacking!r:.300}.")
        self.labels = np.array([numbers[key] for key in index.kind_ids], np.int64)
        self.images = self._with_boxes() if drop_empty else None
        named = {tuple(category.get("keypoints") or ()) for category in categories.values()} - {()}
        self.point_count = max([index.point_count, *map(len, named)]) if keypoints else 0
        require(self.point_count or not keypoints, f"{self.file.name} has no keypoints. Use a file that does.")
        orders = {shapes.mirror_order(names) for names in named} if keypoints and swap_sides else set()
        orders = {order + tuple(range(len(order), self.point_count)) for order in orders}
        require(len(orders) < 2, "The categories differ in which keypoints are left and right. Set swap_sides: false.")
        roles = {
            "boxes": Role("boxes"),
            "labels": Role("class", per_object=True, classes=tuple(self.classes)),
            "crowd": Role("value", per_object=True),
            "image_id": Role("image_id", stated_sizes=(index.stated_size,)),
        }
        if masks:
            roles["masks"] = Role("mask", per_object=True)
        if keypoints:
            roles["keypoints"] = Role("points", per_object=True, mirror=next(iter(orders), ()))
        self.set_traits(roles=roles)

    def _categories(self, classes: PathName | Sequence[int | str] | None, encoding: str) -> dict[Any, dict[str, Any]]:
        own = self.index.categories
        if classes is None:
            return own
        if isinstance(classes, (str, os.PathLike)):
            other = _one_file(classes)
            chosen = Index(as_utf8(read_bytes(other.path), other.name, encoding), other.name, False).categories
            unlike = [key for key in own if key in chosen and own[key].get("name") != chosen[key].get("name")]
            require(not unlike, f"{other.name} has other names for the category ids {unlike}. List `classes` by name.")
            return chosen
        # Roboflow gives a class and the group above it one name, so a name may stand for several ids in turn.
        by_name: dict[str, list[Any]] = {}
        for key, category in own.items():
            by_name.setdefault(str(category.get("name") or key), []).append(key)
        taken = {key for item in classes if isinstance(item, str) for key in by_name.get(item, ())}
        keys: list[Any] = []
        for place, item in enumerate(classes):
            if not isinstance(item, str):
                keys.append(int(item))
            elif item in by_name:
                keys.append(by_name[item].pop(0) if by_name[item] else (place, item))
            else:
                keys.append(item if item in own and item not in taken else (place, item))
        unused = [key for left in by_name.values() for key in left if key in taken]
        require(not set(unused) & set(self.index.kind_ids), f"Several categories have one name: {unused}. List ids.")
        require(len(set(keys)) == len(keys), "classes names a category twice.")
        # A name that this file lacks has no id here.
        return {
            key: {"id": None, "name": key[1]} if isinstance(key, tuple) else own.get(key, {"id": key, "name": key})
            for key in keys
        }

    def _with_boxes(self) -> Array:
        index = self.index
        owners = np.repeat(np.arange(len(index.ids), dtype=np.int32), np.diff(index.bounds).astype(np.intp))
        images = np.unique(owners[~clipped(index.boxes, index.sizes[owners])[2]])
        require(len(images), f"{self.file.name}: no image has a box, so drop_empty leaves none.")
        if dropped := len(index.ids) - len(images):
            log.warning("%s: %d images without a box are left out.", self.file.name, dropped)
        return images

    def __len__(self) -> int:
        return len(self.index.ids if self.images is None else self.images)

    def natural_spec(self) -> Spec:
        spec = {
            "image": Field(bytes),
            "boxes": Field(np.float32, (None, 4)),
            "labels": Field(np.int64, [None]),
            "crowd": Field(bool, [None]),
            "image_id": Field(np.int64 if self.index.ids.dtype.kind == "i" else str),
        }
        if self.masks:
            spec["masks"] = Field(np.uint8, [None] * 3)
        if self.point_count:
            spec["keypoints"] = Field(np.float32, (None, self.point_count, 3))
        return spec

    def fingerprint(self) -> Any:
        return [f"{self.index.checksum:08x}", f"{zlib.crc32(repr(self.labels.tolist()).encode()):08x}"]

    def _image(self, index: int) -> int:
        return index if self.images is None else int(self.images[index])

    def origin(self, index: int) -> str:
        image = self._image(index)
        return f"{self.file.name}, image {self.index.ids[image]} ({shown(self.index.file_name(image))})"

    def read(self, index: int) -> Sample:
        packed, image = self.index, self._image(index)
        rows = np.arange(int(packed.bounds[image]), int(packed.bounds[image + 1]))
        boxes, outside, empty = clipped(packed.boxes[rows], packed.sizes[image])
        if outside.any():
            note("box outside its image, clipped", int(outside.sum()))
        if empty.any():
            note("box without area, ignored", int(empty.sum()))
            rows, boxes = rows[~empty], boxes[~empty]
        sample = {
            "image": self._file_bytes(packed.file_name(image)),
            "boxes": boxes,
            "labels": self.labels[packed.kinds[rows]],
            "crowd": packed.crowd[rows],
            "image_id": packed.ids.item(image),
        }
        annotations = list(map(self._annotation, rows.tolist())) if self.masks or self.point_count else []
        if self.masks:
            height, width = packed.sizes[image].tolist()
            if not height * width or len(rows) * height * width > _MOST_MASK_PIXELS:
                raise DataError(
                    f"masks need the image's height and width, which are given as {height} and {width}. An image's "
                    f"{len(rows)} masks may have {_MOST_MASK_PIXELS:,} pixels together.",
                    "bad size",
                )
            sample["masks"] = shapes.instance_masks(annotations, height, width)
        if self.point_count:
            sample["keypoints"] = shapes.keypoints(annotations, self.point_count)
        return sample

    def _annotation(self, row: int) -> Any:
        start, length = int(self.index.starts[row]), int(self.index.lengths[row])
        return json.loads(self.file.read(start, length) if self.text is None else self.text[start : start + length])

    def _file_bytes(self, name: str) -> bytes:
        if (found := self.files.read(name)) is None:
            raise DataError(
                f"no image file at {shown(self.files.located(name))!r}. Correct `root` or its file_name.",
                "missing file",
            )
        return found[1]

    def close(self) -> None:
        self.file.close()


def _one_file(path: PathName) -> RangeFile:
    first, *others = expand(path)
    require(not others, f"{shown(path)} matches several files, and coco reads one. Join readers with `concat`.")
    return RangeFile(first)
