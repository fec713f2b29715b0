"""An annotation file's images, boxes and categories, packed in arrays that forked workers share."""

import array
import bisect
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...engine import Array
from ...errors import DataError, log
from .document import parse
from .shapes import box_of

#: An array of text gives each item the room of the longest.
_LONGEST_PACKED_ID = 256


class Index:
    """The annotations are sorted by image: those of image i are the rows from `bounds[i]` to `bounds[i + 1]`."""

    def __init__(self, utf8: bytes, name: str, with_places: bool) -> None:
        self.name = name
        found = _Annotations(utf8, name)
        members = parse(utf8, name, found.take)
        if "images" not in members:
            raise DataError(f"{name} has no `images`, so it is no COCO file. It has {list(members)[:10]}.")
        self.categories = self._categories(members.get("categories") or [])
        numbers = self._take_images(members["images"])
        if strangers := [key for key in found.categories if key not in self.categories]:
            raise DataError(
                f"{name}: annotations have category ids that `categories` lacks: {_some(strangers)}. Add them."
            )
        if strangers := [key for key in found.images if key not in numbers]:
            log.warning(
                "%s: the annotations of image ids that `images` lacks are left out: %s.", name, _some(strangers)
            )
        if repeated := [key for key, count in Counter(found.ids).items() if count > 1 and key is not None]:
            log.warning(
                "%s: annotation ids are repeated: %s. All are read, but scoring needs them unique.",
                name,
                _some(repeated),
            )
        owners = np.array([numbers.get(key, -1) for key in found.images], np.int64)[np.array(found.image_numbers, int)]
        order = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
        self.bounds = _narrow(np.searchsorted(owners[order], np.arange(len(numbers) + 1)))
        #: The ids that the values of `kinds` stand for.
        self.kind_ids = list(found.categories)
        self.kinds = _narrow(np.array(found.kinds, int)[order])
        self.crowd = np.array(found.crowd, bool)[order]
        boxes = np.array(found.boxes).reshape(-1, 4)[order]
        boxes[:, 2:] += boxes[:, :2]
        self.boxes = boxes.astype(np.float32)
        places = np.array(found.places, np.int64).reshape(-1, 2)[order if with_places else order[:0]]
        self.starts, self.lengths = _narrow(places[:, 0]), _narrow(places[:, 1])
        self.point_count = found.point_count
        self._refuse_shares(boxes, owners[order])
        self._warn_of_bad_boxes(owners[order])
        self.checksum = zlib.crc32(utf8)

    def _categories(self, categories: Any) -> dict[Any, dict[str, Any]]:
        """By id, in the order of the ids."""
        by_id: dict[Any, dict[str, Any]] = {}
        try:
            for category in categories:
                first = by_id.setdefault(key_of(category["id"]), category)
                if first.get("name") != category.get("name"):
                    raise DataError(
                        f"{self.name}: the category id {category['id']} is both {first.get('name')!r} and "
                        f"{category.get('name')!r}. If files were merged, give each category an id of its own."
                    )
        except (KeyError, TypeError):
            raise DataError(f"{self.name}: `categories` must be a list, each with an id and a name.") from None
        return dict(sorted(by_id.items(), key=lambda item: (isinstance(item[0], str), item[0])))

    def _take_images(self, images: Any) -> dict[Any, int]:
        ids, names, sizes, image = [], [], [], images
        try:
            for image in images:
                ids.append(key_of(image["id"]))
                # LVIS has no file names, only addresses that end in the split's folder and the name.
                names.append((image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:])).encode())
                sizes.append([max(int(image.get(side) or 0), 0) for side in ("height", "width")])
            numbers = {key: number for number, key in enumerate(ids)}
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise DataError(
                f"{self.name}: each of `images` needs an id and a file_name, and its height and width must be "
                f"numbers, unlike {image!r:.200}."
            ) from None
        if not ids:
            raise DataError(f"{self.name}: `images` is empty.")
        if len(numbers) < len(ids):
            repeated = [key for key, count in Counter(ids).items() if count > 1]
            raise DataError(
                f"{self.name}: images share an id, so their boxes cannot be told apart: {_some(repeated)}. "
                "If files were merged, give each image an id of its own."
            )
        whole = all(type(key) is int and abs(key) < 1 << 63 for key in ids)
        texts = [] if whole else list(map(str, ids))
        uneven = max(map(len, texts), default=0) > _LONGEST_PACKED_ID
        self.ids = np.array(ids, np.int64) if whole else np.array(texts, object if uneven else str)
        self.by_id = _narrow(np.argsort(self.ids))
        self.sizes = _narrow(np.array(sizes, np.int64))
        self.names, self.name_bounds = b"".join(names), _narrow(np.cumsum([0, *map(len, names)]))
        return numbers

    def _refuse_shares(self, boxes: Array, owners: Array) -> None:
        known = boxes[np.isfinite(boxes).all(axis=1)]
        small = (known[:, :2] <= 1).all() and (known[:, 2:] - known[:, :2] <= 1.001).all()
        if small and (known % 1).any() and (self.sizes[owners] != 1).all():
            raise DataError(
                f"{self.name}: no number in any bbox is above 1, so they are normalised to the image's size. COCO's "
                "are [x, y, width, height] in pixels. Convert the file, or read the YOLO files that it came from."
            )

    def _warn_of_bad_boxes(self, owners: Array) -> None:
        _, outside, empty = clipped(self.boxes, self.sizes[owners])
        for rows, what in (
            (outside, "reach outside their images and are clipped"),
            (empty, "have no area and are ignored"),
        ):
            if rows.any():
                images = _some(self.ids[np.unique(owners[rows])].tolist())
                log.warning(
                    "%s: %d boxes %s, in the images %s. A bbox is [x, y, width, height].",
                    self.name,
                    rows.sum(),
                    what,
                    images,
                )

    def file_name(self, image: int) -> str:
        return self.names[self.name_bounds[image] : self.name_bounds[image + 1]].decode()

    def stated_size(self, image_id: Any) -> tuple[int, int] | None:
        key = str(image_id) if self.ids.dtype.kind != "i" else image_id
        if self.ids.dtype.kind == "i" and not isinstance(key, (int, np.integer)):
            return None
        at = bisect.bisect_left(self.by_id, key, key=self.ids.item)  # type: ignore[call-overload]
        if at == len(self.ids) or self.ids[self.by_id[at]] != key:
            return None
        height, width = self.sizes[self.by_id[at]].tolist()
        return (height, width) if height and width else None


def clipped(boxes: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """The boxes within images of these sizes (0: unknown), which of them reached outside, and which have no area."""
    limits = np.where(sizes > 0, sizes, np.inf)[..., [1, 0, 1, 0]].astype(np.float32)
    inside = np.minimum(np.maximum(boxes, 0), limits)
    empty = ~((inside[:, 2:] > inside[:, :2]) & np.isfinite(inside[:, 2:])).all(axis=1)
    with np.errstate(invalid="ignore"):
        return (
            inside,
            (np.abs(inside - boxes) > 0.1).any(axis=1) & ~empty,
            np.asarray(empty),
        )  # Less is the file's rounding.


def key_of(identifier: Any) -> int | str:
    """One key for 7, 7.0 and "7", which tools mix."""
    if type(identifier) is int:
        return identifier
    if isinstance(identifier, float) and identifier.is_integer():
        return int(identifier)
    if not isinstance(identifier, str):
        raise TypeError(f"{identifier!r} is no id")
    return (
        int(identifier)
        if identifier.isdecimal() and len(identifier) < 40 and str(int(identifier)) == identifier
        else identifier
    )


class _Annotations:
    def __init__(self, utf8: bytes, name: str) -> None:
        self.utf8, self.name = utf8, name
        #: A number for each id, in the order in which they came.
        self.images: dict[Any, int] = {}
        self.categories: dict[Any, int] = {}
        self.ids: list[Any] = []
        self.image_numbers, self.kinds, self.places = array.array("q"), array.array("q"), array.array("q")
        self.boxes, self.crowd = array.array("d"), array.array("b")
        self.point_count = 0

    def take(self, annotation: Any, start: int, end: int) -> None:
        try:
            self.image_numbers.append(self.images.setdefault(key_of(annotation["image_id"]), len(self.images)))
            self.kinds.append(self.categories.setdefault(key_of(annotation["category_id"]), len(self.categories)))
            x, y, width, height = box_of(annotation)
            self.boxes.extend((x, y, width, height))
            self.crowd.append(bool(int(annotation.get("iscrowd") or 0)))
            self.ids.append(None if (key := annotation.get("id")) is None else key_of(key))
            self.places.extend((start, end - start))
            self.point_count = self.point_count or len(annotation.get("keypoints") or ()) // 3
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            line = self.utf8.count(b"\n", 0, start) + 1
            raise DataError(
                f"{self.name}:{line}: an annotation needs image_id, category_id and a bbox of [x, y, width, height], "
                f"unlike {annotation!r:.200}. Files of captions and panoptic segments are not read."
            ) from None


def _narrow(counts: Array) -> Array:
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))


def _some(ids: Iterable[Any]) -> str:
    listed = list(ids)
    return ", ".join(f"{key!r:.60}" for key in listed[:8]) + (f" and {len(listed) - 8} more" if len(listed) > 8 else "")
