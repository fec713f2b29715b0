"""Pipelines of the Albumentations library."""

import copy
import inspect
import json
import os
import random
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import yaml

from ...base import ReaderBase
from ...engine import Array, Field, Sample, Spec, Traits, probed_spec
from ...engine.roles import first_boxes
from ...errors import ConfigError, require, suggest
from ...host.imports import optional
from ...storage.locations import PathName, expand, read_small, shown
from ...storage.textfile import as_utf8
from .following import MovingTransform
from .geometry import size_of
from .targets import boxes_in, channels_last, fill_of, keep_objects, points_in, settled_points

#: Three points that go through the pipeline with a sample's own, to show whether it made a mirror image.
_CORNER = np.array([[0.5, 0.5], [0.6, 0.5], [0.5, 0.6]])
#: Transforms that scale points from the image's edge. The others count from the middle of the first pixel.
_FROM_THE_EDGE = frozenset(
    (
        "Resize", "RandomScale", "LongestMaxSize", "SmallestMaxSize", "RandomResizedCrop", "RandomSizedCrop",
        "RandomSizedBBoxSafeCrop", "CropAndPad",
    )
)  # fmt: skip


def _library() -> Any:
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Or each worker's import would go online.
    return optional("albumentations", "The step albumentations")


class Albumentations(MovingTransform):
    """Runs an Albumentations pipeline, seeded for each sample, on the image with its masks, boxes and points.

    Give one of `transforms`, `path` and `pipeline`. All frames of a clip get the same draws.

    Args:
        transforms: A list of names, or of `Name: {options}`.
        path: A pipeline that was saved as JSON or YAML.
        pipeline: A `Compose`, or a function that makes one: in a config, `"module,name"`. Its `additional_targets`
            name further images and masks of the sample.
        bbox_params: Its limits apply, such as `min_area`. Boxes are always x0, y0, x1, y1 in pixels.
        field: The image.

    Example:
        - albumentations: {transforms: [HorizontalFlip, {Affine: {rotate: [-10, 10]}}]}
    """

    traits = Traits(unsaved=(*MovingTransform.traits.unsaved, "path"))

    def __init__(
        self,
        source: ReaderBase,
        transforms: Sequence[Any] | None = None,
        path: PathName | None = None,
        pipeline: Callable[..., Any] | None = None,
        bbox_params: Mapping[str, Any] | None = None,
        field: str = "image",
        **targets: Any,
    ) -> None:
        library = _library()
        self.use_field(field)
        require(not self.batched, "albumentations works on single samples. Put it before `batch`.")
        require(
            sum(given is not None for given in (transforms, path, pipeline)) == 1,
            "Give one of transforms, path and pipeline.",
        )
        self.use_targets(**targets)
        self.set_traits(users_code=pipeline is not None or self.traits.users_code)
        self.targets = roles = {name: role for name, role in self.targets.items() if name in source.spec}
        self.polygons = "polygons" in source.spec and (field == "image" or "image" not in source.spec)
        self.masks, self.boxes, self.points = (
            [name for name, role in roles.items() if role.kind == kind] for kind in ("mask", "boxes", "points")
        )
        self.checksum: str | None = None
        if transforms is not None:
            fills = {fill_of(name, source.spec[name].dtype, roles[name], self.mask_fill).item() for name in self.masks}
            made = library.Compose(_built(transforms, fills.pop() if len(fills) == 1 else None))
        elif path is not None:
            made = self._loaded(path)
        else:
            assert pipeline is not None
            made = pipeline if isinstance(pipeline, (library.BaseCompose, library.BasicTransform)) else pipeline()
        self.further: dict[str, str] = {}
        self.compose = self._with_targets(copy.deepcopy(made), dict(bbox_params or {}))

    def _loaded(self, path: PathName) -> Any:
        [name, *_] = expand(path)
        text = as_utf8(read_small(name, "a saved pipeline"), shown(name), advice="Remove them,")
        self.checksum = f"{zlib.crc32(text):08x}"
        try:
            return _library().from_dict(
                yaml.safe_load(text) if name.lower().endswith((".yml", ".yaml")) else json.loads(text)
            )
        except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise ConfigError(f"{shown(name)} is no pipeline from albumentations.save ({error!r}).") from None

    def _with_targets(self, made: Any, limits: dict[str, Any]) -> Any:
        library = _library()
        require(
            isinstance(made, (library.BaseCompose, library.BasicTransform)),
            f"pipeline must make a Compose, not {made!r:.60}.",
        )
        steps, options = [made], {}
        if isinstance(made, library.Compose):
            steps, options = made.transforms, {"p": made.p}
            for name, kind in made.additional_targets.items():
                if name in self.source.spec and name not in (self.field, *self.targets):
                    require(
                        kind in ("image", "mask"),
                        f"The pipeline's additional_targets has '{name}'. Name it in this step's `boxes` or `points`.",
                    )
                    self.further[name] = kind
            if "bboxes" in made.processors:
                limits = {**made.processors["bboxes"].params.to_dict_private(), **limits}
        if self.min_visibility:
            limits["min_visibility"] = self.min_visibility
        for step in _leaves(steps):
            if type(step).__name__ in _FROM_THE_EDGE:
                step._key2func["keypoints"] = partial(_from_the_edge, step.apply_to_keypoints)
        moving = any(isinstance(step, library.DualTransform) for step in _leaves(steps))
        self.unnamed = self.unnamed.difference(self.further) if moving else frozenset()
        try:
            if self.boxes:
                options["bbox_params"] = library.BboxParams(
                    **{**limits, "format": "pascal_voc", "label_fields": None, "clip": True}
                )
            if self.points or self.polygons:
                options["keypoint_params"] = library.KeypointParams("xy", remove_invisible=False)
        except TypeError as error:
            raise ConfigError(f"bbox_params: {error}.") from None
        further = {f"further {name}": kind for name, kind in self.further.items()}
        masks = {f"mask{n}": "mask" for n in range(len(self.masks))}
        return library.Compose(steps, additional_targets={**masks, **further}, **options)

    def fingerprint(self) -> Any:
        return self.checksum

    def output_spec(self, spec: Spec) -> Spec:
        """A few samples cannot show that a size is fixed, so the height, the width and the objects are free."""
        seen, spec = probed_spec(self), dict(spec)
        for name in (self.field, *self.further, *self.targets):
            role, shape = self.targets.get(name), list(seen[name].shape)
            if role is None or role.kind == "mask":
                at = (
                    1 if len(shape) > 2 and (role.per_object if role else (shape[0] or 5) <= 4 < (shape[2] or 5)) else 0
                )
                at += role is None and len(shape) > 3
                shape[at : at + 2] = None, None
            if role and (role.per_object or role.kind == "boxes"):
                shape[:1] = [None]
            if role is None or role.kind != "image_id":
                spec[name] = Field(seen[name].dtype, shape, seen[name].lod_level)
        if self.polygons:
            spec["polygons"] = Field(np.float32, spec["polygons"].shape, spec["polygons"].lod_level)
        return spec

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        image = self.image_of(sample)
        if image.ndim > 3:
            start, frames = rng.bit_generator.state, []
            for frame in image:
                rng.bit_generator.state = start
                frames.append(self.apply({**sample, self.field: frame}, rng))
            return {**frames[0], self.field: np.stack([frame[self.field] for frame in frames])}
        size = size_of(image)
        self.refuse_unnamed(sample, size)
        data = {"image": image.copy()}  # Some transforms write in place.
        data.update({f"further {name}": np.array(sample[name]) for name in self.further})
        planes = {name: _is_planes(name, sample[name], self.targets[name], size) for name in self.masks}
        for number, name in enumerate(self.masks):
            mask = np.moveaxis(sample[name], 0, -1) if planes[name] else np.asarray(sample[name])
            if mask.size:
                data[f"mask{number}"] = mask.astype(
                    {"b": np.uint8, "i": np.int32}.get(mask.dtype.kind, mask.dtype), "C"
                )
        boxes = [np.clip(boxes_in(sample, name, size), 0, size[::-1] * 2) for name in self.boxes]
        if boxes:
            rows = _numbered(boxes)
            data["bboxes"] = rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)]
        points = [points_in(sample, name) for name in self.points]
        points += [np.asarray(polygon, np.float32) for polygon in (sample["polygons"] if self.polygons else ())]
        if self.points or self.polygons:  # The library counts from the middle of the first pixel.
            data["keypoints"] = _numbered(
                [group[..., :2].reshape(-1, 2) - 0.5 for group in (*points, _CORNER * size[::-1])]
            )
        self.compose.set_random_state(rng, random.Random(int(rng.integers(1 << 63))))
        result = self.compose(**data)
        sample[self.field] = image = np.asarray(result["image"])
        sample.update({name: np.asarray(result[f"further {name}"]) for name in self.further})
        size = image.shape[-2:] if hasattr(result["image"], "numpy") else size_of(image)  # A tensor has channels first.
        for number, name in enumerate(self.masks):
            old = np.asarray(sample[name])
            mask = np.asarray(result.get(f"mask{number}", np.empty((*size, 0))))
            sample[name] = (np.moveaxis(np.atleast_3d(mask), -1, 0) if planes[name] else mask).astype(old.dtype, "C")
        if "keypoints" in result:
            self._take_points(sample, points, np.asarray(result["keypoints"]), size)
        if boxes:
            self._take_boxes(sample, boxes, np.asarray(result["bboxes"], np.float32).reshape(-1, 5))
        return sample

    def _take_points(self, sample: Sample, groups: list[Array], rows: Array, size: Any) -> None:
        counts = [group[..., 0].size for group in groups]
        places = np.full((sum(counts) + len(_CORNER), 2), -1, np.float32)  # Those that a transform drops lie outside.
        # Padding by reflection makes copies. The one nearest to the middle is the original.
        rows = rows[np.argsort(-np.abs(rows[:, :2] / size[::-1] - 0.5).max(axis=1), kind="stable")]
        places[rows[:, 2].astype(int)] = rows[:, :2] + 0.5
        *moved, corner = np.split(places, np.cumsum(counts, dtype=int))
        mirrored = np.linalg.det(corner[1:] - corner[0]) < 0
        for name, old, new in zip(self.points, groups, moved, strict=False):
            sample[name] = settled_points(old, new.reshape(*old.shape[:-1], 2), size, self.targets[name], mirrored)
        if self.polygons:
            sample["polygons"] = moved[len(self.points) :]

    def _take_boxes(self, sample: Sample, groups: list[Array], rows: Array) -> None:
        numbers, start = np.rint(rows[:, 4]).astype(int), 0
        for name, group in zip(self.boxes, groups, strict=True):
            own = (start <= numbers) & (numbers < start + len(group))
            sample[name] = rows[own, :4]
            if name == first_boxes(self.targets):
                stays = numbers[own]
                keep_objects(
                    sample, {n: m for n, m in self.targets.items() if n == name or m.kind != "boxes"}, len(group), stays
                )
            elif self.targets[name].per_object:
                whole = np.zeros_like(group)
                whole[numbers[own] - start] = sample[name]
                sample[name] = whole[stays]
            start += len(group)


def _leaves(steps: Sequence[Any]) -> list[Any]:
    return [leaf for step in steps for leaf in (_leaves(step.transforms) if hasattr(step, "transforms") else [step])]


def _from_the_edge(move: Callable[..., Array], points: Array, **options: Any) -> Array:
    half = np.array([0.5, 0.5] + [0] * (points.shape[-1] - 2), np.float32)
    return np.asarray(move(points + half, **options) - half) if points.size else points


def _is_planes(name: str, mask: Any, role: Any, size: tuple[int, int]) -> bool:
    return not channels_last(name, np.shape(mask), role, size) and np.ndim(mask) > 2


def _numbered(groups: list[Array]) -> Array:
    """The rows of all groups, each followed by its number, which the library carries along."""
    rows = np.concatenate(groups)
    return np.asarray(np.c_[rows, np.arange(len(rows))], np.float32)


def _built(entries: Sequence[Any], mask_fill: float | None) -> list[Any]:
    library = _library()
    bases = library.BaseCompose, library.BasicTransform
    known: dict[str, Any] = {
        name: made for name, made in vars(library).items() if isinstance(made, type) and issubclass(made, bases)
    }
    steps = []
    for entry in entries:
        if isinstance(entry, bases):
            steps.append(entry)
            continue
        simple = isinstance(entry, str) or (isinstance(entry, Mapping) and len(entry) == 1)
        require(simple, f"Each of transforms is a name, or `Name: {{options}}`, and not {entry!r:.80}.")
        name, given = (entry, None) if isinstance(entry, str) else next(iter(entry.items()))
        require(name in known, f"Albumentations has no transform {name!r}. {suggest(name, known)}")
        require(isinstance(given, (Mapping, list, type(None))), f"{name} needs options by name, not {given!r:.60}.")
        options = {"transforms": given} if isinstance(given, list) else dict(given or {})
        parameters = inspect.signature(known[name].__init__).parameters
        for option in options:  # The library would only warn, and go on without it.
            require(option in parameters, f"{name} has no option {option!r}. {suggest(option, list(parameters)[1:])}")
        if "transforms" in options:
            options["transforms"] = _built(options["transforms"], mask_fill)
        if mask_fill is not None and "fill_mask" in parameters and parameters["fill_mask"].default is not None:
            options.setdefault("fill_mask", mask_fill)
        try:
            steps.append(known[name](**options))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{name}: {error}") from None
    return steps
