"""A user's own way from samples to a batch."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..engine.chunk import Chunk, Sample
from ..engine.job import Job, Loadable
from ..engine.origins import NO_ORIGIN
from ..engine.seeding import takes
from ..engine.spec import Field
from ..errors import ConfigError, require


class CollateFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        require(callable(function), f"collate must be callable, not {function!r}. Names work in configs only.")
        self.function, self.takes_rng = function, takes(function, "rng")
        self.name = getattr(function, "__name__", type(function).__name__)

    def make(self, step: Loadable, members: Chunk, job: Job) -> list[Sample]:
        """The batch, or else nothing and a failure in `job`."""

        def collate(_: int, **rng: Any) -> Sample:
            batch = self.function(list(map(_writable, members.samples())), **rng)
            if not isinstance(batch, Mapping):
                raise ConfigError(f"{step.step_name} must return a dict of fields, not {type(batch).__name__}.")
            return dict(batch)

        # The draws follow from the first sample's key, but a failure is no one sample's.
        row = replace(members.with_columns({}).take(slice(1)), origins=np.array([NO_ORIGIN]))
        return job.each_seeded(step, row, collate, self.takes_rng)[1]


def _writable(sample: Sample) -> Sample:
    """Users' functions do write in place, so they get their own copy of a view of a cache or a file."""
    return {
        name: value.copy() if type(value) is np.ndarray and not value.flags.writeable else value
        for name, value in sample.items()
    }


def of_any_size(field: Field) -> Field:
    """The first batch cannot show which sizes the function keeps."""
    return Field(field.dtype, [None] * len(field.shape), field.lod_level)
