"""Images with the boxes, polygons and keypoints of YOLO text files."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine import Array, Field, Role, Sample, Spec, Traits, note
from ...engine.roles import Pixels
from ...errors import DataError, require
from ...file_reader import FileReader
from ...storage.image_headers import size_and_orientation
from ...storage.locations import PathName
from ...storage.textfile import as_utf8
from .sets import Paths, checksum, class_names, file_bytes, local_path, within
from .yolo_layout import Layout

#: A share of the image's size may overshoot, but one beyond this is in pixels or percent.
_LARGEST_SHARE = 1.5
_MOST_CLASSES = 1_000_000


class Yolo(FileReader):
    """The images of a YOLO set, as Ultralytics, Roboflow, CVAT and Label Studio export it, each with its objects.

    Yields `image` (the file's bytes), `boxes` (float32, objects x 4: x0, y0, x1, y1 in pixels), `labels` and `path`.
    The mode picks train, val or test, and an undivided set is read whole. An image without a label file has no
    objects. A `download` entry is never run.

    Args:
        path: A data.yaml, the set's folder, or a text file that lists images.
        classes: Fixes the labels' order by name, as a list or a file. It names the classes of a set that has no names.
        polygons: Add that field: an outline for each object, which for a plain box is its corners.
        keypoints: Add that field: objects x points x 3. It needs `kpt_shape`, and a flip follows `flip_idx`.
        subset: The part to read, in place of the mode's.
        exif: Whether the labels are for the image as viewers show it, which is what Ultralytics assumes.
        encoding: That of the text files.
        mode: Given by the section.

    Example:
        reader_function: yolo
        path: data/pets/data.yaml
    """

    traits = Traits(unsaved=("path", "classes", "encoding"))

    def __init__(
        self,
        path: PathName,
        classes: PathName | Sequence[str | int] | None = None,
        polygons: bool = False,
        keypoints: bool = False,
        subset: str | None = None,
        exif: bool = True,
        encoding: str = "utf-8",
        mode: str = "train",
    ) -> None:
        layout = Layout(local_path(path, "yolo"), mode, subset, encoding)
        self.images, self.label_files = Paths(layout.images), Paths(layout.labels)
        self.polygons, self.keypoints, self.exif, self.encoding = polygons, keypoints, exif, encoding
        shape, mirror = layout.numbers("kpt_shape"), tuple(layout.numbers("flip_idx"))
        require(shape or not keypoints, f"{path} has no keypoints: they need a data.yaml with `kpt_shape`.")
        require(not shape or shape[1:] in ([2], [3]), f"{layout.file}: kpt_shape must be [points, 2 or 3].")
        self.point_count, self.point_size = shape or (0, 3)
        self._number_classes(layout.names(), None if classes is None else class_names(classes, encoding))
        self.checksum = checksum(list(map(os.path.basename, layout.images)), self.labels.tolist())
        roles = {
            "image": Role("image", pixels=Pixels(exif=exif)),
            "boxes": Role("boxes"),
            "labels": Role("class", per_object=True, classes=tuple(self.classes)),
        }
        if polygons:
            roles["polygons"] = Role("value", per_object=True)
        if keypoints:
            valid = not mirror or sorted(mirror) == list(range(self.point_count))
            require(valid, f"{layout.file}: flip_idx must list each of the {self.point_count} points once, from 0.")
            roles["keypoints"] = Role("points", per_object=True, mirror=mirror)
        self.set_traits(roles=roles)

    def _number_classes(self, own: list[str] | None, given: list[str] | None) -> None:
        if own is None:
            own = given or list(map(str, range(self._highest_class() + 1)))
        elif given is not None and own == list(map(str, range(len(own)))) and not set(own) & set(given):
            own = given
        self.classes = own if given is None else given
        places: dict[str, list[int]] = {}
        for number, name in enumerate(self.classes):
            places.setdefault(name, []).append(number)
        lacking = [name for name in own if name not in places]
        require(not lacking, f"The set has classes that `classes` lacks: {lacking!r:.300}. Add them.")
        #: For each number in the files, its label.
        self.labels = np.array([places[n].pop(0) if len(places[n]) > 1 else places[n][0] for n in own], np.int64)

    def _highest_class(self) -> int:
        highest = 0
        for index in range(len(self)):
            try:
                highest = max([highest, *(int(row[0]) for row in self._rows(index, _MOST_CLASSES))])
            except DataError:  # It is reported when its turn comes.
                continue
        return highest

    def __len__(self) -> int:
        return len(self.images)

    def natural_spec(self) -> Spec:
        spec = {"image": Field(bytes), "boxes": Field(np.float32, (None, 4)), "labels": Field(np.int64, [None])}
        if self.polygons:
            spec["polygons"] = Field(np.float32, (None, 2), lod_level=2)
        if self.keypoints:
            spec["keypoints"] = Field(np.float32, (None, self.point_count, 3))
        return {**spec, "path": Field(str)}

    def fingerprint(self) -> Any:
        return self.checksum

    def origin(self, index: int) -> str:
        return self.images[index]

    def read(self, index: int) -> Sample:
        image = file_bytes(self.images[index], "image")
        height, width, orientation = size_and_orientation(image)
        if self.exif and orientation > 4:
            height, width = width, height
        rows = self._rows(index, len(self.labels))
        if len(unique := list(dict.fromkeys(rows))) < len(rows):
            note("repeated label, ignored", len(rows) - len(unique))
        corners = np.array([self._corners(row) for row in unique]).reshape(-1, 4)
        boxes, kept = within(corners * (width, height, width, height), height, width)
        rows = [unique[at] for at in kept.tolist()]
        sample = {"image": image, "boxes": boxes, "labels": self.labels[[int(row[0]) for row in rows]]}
        if self.polygons:
            sample["polygons"] = [
                (np.reshape(row[1:], (-1, 2)) * (width, height)).astype(np.float32)
                if self._is_polygon(row)
                else box[[[0, 1], [2, 1], [2, 3], [0, 3]]]
                for row, box in zip(rows, boxes, strict=True)
            ]
        if self.keypoints:
            sample["keypoints"] = self._points(rows, height, width)
        return {**sample, "path": self.images[index]}

    def _is_polygon(self, row: Sequence[float]) -> bool:
        return len(row) > 6 and not self.point_count

    def _corners(self, row: Sequence[float]) -> tuple[float, ...]:
        if self._is_polygon(row):
            return min(row[1::2]), min(row[2::2]), max(row[1::2]), max(row[2::2])
        x, y, width, height = row[1:5]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2

    def _points(self, rows: Sequence[Sequence[float]], height: int, width: int) -> Array:
        given = np.array([row[5:] for row in rows]).reshape(len(rows), self.point_count, self.point_size)
        places = given[..., :2]
        seen = given[..., 2] if self.point_size == 3 else 2 * (places != 0).any(axis=-1)
        seen = seen * ((places >= 0) & (places <= 1)).all(axis=-1)
        return np.asarray(np.dstack([places * (width, height), seen]) * (seen > 0)[..., None], np.float32)

    def _rows(self, index: int, class_count: int) -> list[tuple[float, ...]]:
        if not (file := self.label_files[index]):
            return []
        data, rows = file_bytes(file, "label file"), []
        if not data.isascii() or b"\0" in data:
            data = as_utf8(data, file, self.encoding)
        for number, line in enumerate(data.decode().replace("\ufeff", "").rstrip("\x1a").splitlines(), 1):
            if (words := line.split()) and not words[0].startswith("#"):
                try:
                    rows.append(self._row(words, class_count))
                except ValueError as error:
                    raise DataError(f"{file}:{number}: {error}, in {line.strip()!r:.80}.", "bad label") from None
        return rows

    def _row(self, words: Sequence[str], class_count: int) -> tuple[float, ...]:
        try:
            row = tuple(map(float, words))
        except ValueError:
            raise ValueError("expected numbers with decimal points, separated by spaces, the class's first") from None
        if self.point_count:
            if len(row) != (wanted := 5 + self.point_count * self.point_size):
                raise ValueError(f"kpt_shape asks for {wanted} numbers, but there are {len(row)}")
        elif len(row) < 5 or (len(row) > 6 and len(row) % 2 == 0):  # A sixth is a confidence, or a track's id.
            raise ValueError(
                "expected a class and then x and y of the centre, width and height, or else a polygon's points. "
                "Keypoints need `kpt_shape` in a data.yaml"
            )
        if not (row[0].is_integer() and 0 <= row[0] < class_count):
            raise ValueError(f"the class must be a whole number from 0 to {class_count - 1}. Correct it, or `names`")
        if not all(abs(share) <= _LARGEST_SHARE for share in (row[1:] if self._is_polygon(row) else row[1:5])):
            raise ValueError("coordinates must be shares of the image's size, from 0 to 1, and not pixels")
        return row
