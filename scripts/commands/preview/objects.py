"""Draws an image's masks, boxes and points."""

import colorsys
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import numpy as np

from ....readers.engine import Array, Role, Roles, Sample
from ....readers.transforms.image.box_format import as_corners
from ....readers.transforms.image.targets import fill_of

Color = tuple[int, int, int]
_IGNORED: Color = (200, 200, 200)
_MOST_IDS = 40


def color_of(number: int) -> Color:
    """Steps of the golden angle keep the hues of nearby numbers apart."""
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.85, 1))
    return red, green, blue


class Objects:
    """The fields of a sample that belong to one of its images."""

    def __init__(self, sample: Sample, roles: Roles, image: str, classes: dict[str, tuple[str, ...]]) -> None:
        self.sample = sample
        self.roles = {
            name: role for name, role in roles.items() if role.follows_image and role.of == image and name in sample
        }
        values = [name for name, role in self.roles.items() if role.per_object and not role.moves]
        field = next((name for name in values if name in classes), "labels" if "labels" in values else None)
        self.labels = list(sample[field]) if field else []
        self.names = classes.get(field or "", ())

    def _rows(self, name: str) -> Array:
        """Without what `batch` padded it with."""
        rows = np.asarray(self.sample[name])
        return rows[: self.sample.get(f"{name}_length")] if rows.ndim and rows.dtype.kind in "biuf" else np.empty(0)

    def _size(self, image: str) -> tuple[int, ...]:
        shape = np.shape(self.sample[image])
        first = len(shape) > 2 and shape[-3] <= 4 < shape[-1]
        return shape[-2:] if first or len(shape) == 2 else shape[-3:-1]

    def _object(self, row: int) -> tuple[str, Color]:
        if row >= len(self.labels):
            return "", color_of(row)
        label = self.labels[row]
        if not isinstance(label, (int, np.integer)):
            return str(label), color_of(row)
        return _name_of(int(label), self.names), color_of(int(label))

    def masks(self, height: int, width: int) -> Iterator[tuple[str, Array, dict[str, Color]]]:
        """For each mask that fits the image: its name, an RGBA layer, and the colours of its classes."""
        for name, role in self.roles.items():
            if role.kind != "mask":
                continue
            mask, legend = np.asarray(self.sample[name]), {}
            layer = np.zeros((height, width, 4), np.uint8)
            if mask.shape in ((height, width), (height, width, 1)):
                legend = _paint_ids(layer, name, mask.reshape(height, width), role)
            elif mask.shape[1:] == (height, width):
                for row, plane in enumerate(self._rows(name)):
                    layer[plane != 0] = (*self._object(row)[1], 120)
            else:
                continue
            yield name, layer, legend

    def drawings(self, shown_scale: float) -> Iterator[tuple[str, str]]:
        """For each field of boxes or points: its name, and SVG elements. Text and dots keep their size on the page."""
        for name, role in self.roles.items():
            rows: Array = self._rows(name) if role.kind in ("boxes", "points") else np.empty(0)
            if role.kind == "boxes" and rows.shape[1:] == (4,):
                rows = as_corners(rows, role.format) * (self._size(role.of)[::-1] * 2 if role.shares else 1)
                yield name, "".join(self._box(row, box, 12 / shown_scale) for row, box in enumerate(rows.tolist()))
            elif role.kind == "points" and rows.size:
                seen = [point for point in rows.reshape(-1, rows.shape[-1]).tolist() if point[2:] != [0]]
                dot = '<circle cx="{:.1f}" cy="{:.1f}" r="{:.2f}"/>'
                yield name, "".join(dot.format(*point[:2], 3 / shown_scale) for point in seen)

    def _box(self, row: int, box: list[float], text_height: float) -> str:
        (left, top, right, bottom), (text, color) = box, self._object(row)
        crowd: Any = self.sample.get("crowd", ())
        kind = "crowd" if np.ndim(crowd) and row < len(crowd) and crowd[row] else "box"
        return (
            f'<g color="rgb{color}"><rect class="{kind}" x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" '
            f'height="{bottom - top:.1f}"/><text x="{left + text_height / 4:.1f}" y="{top + text_height:.1f}" '
            f'font-size="{text_height:.2f}">{escape(text)}{" (crowd)" * (kind == "crowd")}</text></g>'
        )


def _name_of(number: int, names: Sequence[str]) -> str:
    return str(names[number]) if 0 <= number < len(names) else str(number)


def _paint_ids(layer: Array, name: str, mask: Array, role: Role) -> dict[str, Color]:
    ids, places = np.unique(np.nan_to_num(mask).astype(np.int64), return_inverse=True)
    ignored = fill_of(name, np.result_type(mask, np.min_scalar_type(role.fill or 0)), role, None)[0]
    # 0 is left clear, since it is usually the background.
    colors = {number: _IGNORED if number == ignored else color_of(number) for number in ids.tolist() if number}
    table = np.array([(*colors[number], 130) if number else (0, 0, 0, 0) for number in ids.tolist()], np.uint8)
    layer[...] = table[places.reshape(mask.shape)]
    return {
        f"ignored ({number})" if color == _IGNORED else _name_of(number, role.classes): color
        for number, color in list(colors.items())[:_MOST_IDS]
    }
