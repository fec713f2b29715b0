"""Several augmented views of one image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...base import ReaderBase
from ...engine import Array, Chunk, Column, Field, Job, Role, Sample, Spec, Traits, derive, roles_of, scramble, walk
from ...engine.chain import given_options
from ...engine.spec import require_fields
from ...errors import ConfigError, require, require_count, suggest
from ...transform import Transform
from .resumed import Resumed


class _ImageAlone(Transform):
    """Where each view's steps begin."""

    def __init__(self, source: ReaderBase, field: str) -> None:
        self.field = field
        self.set_traits(needs=(field,), keeps=(field,))

    def output_spec(self, spec: Spec) -> Spec:
        return {self.field: spec[self.field]}

    def apply(self, sample: Sample) -> Sample:
        return {self.field: sample[self.field]}

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk:
        return chunk.with_columns({self.field: chunk.columns[self.field]})


class Views(Transform):
    """Replaces an image, which is decoded once, with several views of it, each with steps and draws of its own.

    A view's steps get only the image. Masks, boxes and points stay as they are, and so fit no view.

    Args:
        steps: For each view's field, its steps. In Python, each is a function from a reader to a reader.
        count: For a field that is to hold several views along a new first axis, their number.
        field: The image.

    Example:
        - views:
            steps:
              large: [{random_resized_crop: 224}, normalize]
              small: [{random_resized_crop: {size: 96, scale: [0.05, 0.4]}}, normalize]
            count: {large: 2, small: 8}
    """

    traits = Traits(unsaved=("steps",))
    steps_option = "steps"

    def __init__(
        self, source: ReaderBase, steps: Mapping[str, Any], count: Mapping[str, int] | None = None, field: str = "image"
    ) -> None:
        require(not self.batched, "views works on single samples. Put it before `batch`.")
        require(isinstance(steps, Mapping) and steps, "steps must give each view's name and its list of steps.")
        self.field, self.counts, self.start = field, dict(count or {}), _ImageAlone(source, field)
        for name, number in self.counts.items():
            require(name in steps, f"count names {name!r}, which `steps` lacks. {suggest(name, steps)}")
            require_count(f"The count of {name}", number)
        self.chains = {name: self._chain(name, makers) for name, makers in steps.items()}
        for name, role in roles_of(source).items():
            require(
                not (role.moves and role.of == field and name in source.spec),
                f"'{name}' would fit none of the views of '{field}'. Drop it with `select`, or give it the role value.",
            )
        own = [step for chain in self.chains.values() for step in self._steps(chain)]
        self.set_traits(
            needs=(field,),
            chance="keys" if any(step.traits.chance != "none" for step in own) else "none",
            users_code=any(step.traits.users_code for step in own),
            roles={name: roles_of(chain).get(field, Role("image")) for name, chain in self.chains.items()},
        )

    def _chain(self, name: str, makers: Sequence[Callable[[ReaderBase], ReaderBase]]) -> ReaderBase:
        reader: ReaderBase = self.start
        for make in makers:
            reader = make(reader)
            traits = reader.traits
            require(
                (traits.rows, traits.order) == ("one_each", "kept")
                and traits.reads != "other_samples"
                and not (traits.stores or traits.reads_ahead or traits.guards),
                f"The view {name!r} may have only steps that change one image, and not {reader.step_name}.",
            )
        return reader

    def _steps(self, chain: ReaderBase) -> list[Any]:
        steps = list(walk(chain))
        return steps[steps.index(self.start) + 1 :]

    def fingerprint(self) -> Any:
        described = [
            (name, [(step.traits.name, _plain(given_options(step)), step.fingerprint()) for step in self._steps(chain)])
            for name, chain in self.chains.items()
        ]
        return f"{derive(repr(described)):016x}"

    def output_spec(self, spec: Spec) -> Spec:
        spec = {name: field for name, field in spec.items() if name != self.field}
        for name, chain in self.chains.items():
            require(name not in spec, f"The samples have a field '{name}' already. Give the view another name.")
            view = chain.spec[self.field]
            spec[name] = Field(view.dtype, (self.counts[name], *view.shape)) if name in self.counts else view
        return spec

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        chunk = job.load(self.source, tickets)
        if not len(chunk):
            return chunk
        require_fields((self.field,), chunk.columns, self.step_name)
        # A profile or a trace shows this step as a whole.
        inner = Resumed(job, None)
        inner.task, inner.runner = job.task._replace(timed=False), replace(job.runner, watcher=None)
        views: dict[str, list[Chunk]] = {}
        for name, chain in self.chains.items():
            require(name == self.field or name not in chunk.columns, f"The samples have a field '{name}' already.")
            for number in range(self.counts.get(name, 1)):
                keyed = chunk.with_keys(scramble(chunk.keys, derive(self.salt, name, number)))
                view = Resumed(inner, self.source, own_memory=name in self.counts).load(chain, keyed)
                views.setdefault(name, []).append(view)
                if len(view) < len(chunk):  # A row that failed is not tried again.
                    chunk = chunk.take(np.isin(chunk.positions, view.positions))
                    if not len(chunk):
                        return chunk
        columns = {name: column for name, column in chunk.columns.items() if name != self.field}
        for name, made in views.items():
            made = [
                view if len(view) == len(chunk) else view.take(np.isin(view.positions, chunk.positions))
                for view in made
            ]
            require_fields((self.field,), made[0].columns, f"The view {name!r}")
            images = [view.columns[self.field] for view in made]
            columns[name] = self._stacked(name, images, job) if name in self.counts else images[0]
        return chunk.with_columns(columns)

    def _stacked(self, name: str, views: list[Column], job: Job) -> Column:
        rows = list(zip(*views, strict=True))
        if any(len({np.shape(image) for image in row}) > 1 for row in rows):
            raise ConfigError(f"The views in '{name}' differ in size. Give their steps one `size`, or a field to each.")
        if len({np.shape(row[0]) for row in rows}) > 1:
            return [np.stack(row) for row in rows]
        first = np.asarray(rows[0][0])
        stack = job.empty((self.facts.uid, name), (len(rows), len(views), *first.shape), first.dtype)
        for row, out in zip(rows, stack, strict=True):
            np.stack(row, out=out)
        return stack


def _plain(value: Any) -> Any:
    """An option without the addresses of objects, and alike for a list and a tuple, or for 1 and 1.0."""
    if isinstance(value, Mapping):
        return sorted((str(name), _plain(item)) for name, item in value.items())
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    if isinstance(value, (int, float)):
        return float(value)
    return value if value is None or isinstance(value, str) else getattr(value, "__name__", type(value).__name__)
