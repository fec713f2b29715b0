"""A user's own way from samples to a batch."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..engine import Chunk, Field, Job, Sample, Step, takes
from ..engine.copies import writable
from ..engine.origins import NO_ORIGIN
from ..errors import ConfigError, require


class CollateFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        require(callable(function), f"collate must be callable, not {function!r}. Names work in configs only.")
        self.function, self.takes_rng = function, takes(function, "rng")
        self.name = getattr(function, "__name__", type(function).__name__)

    def make(self, step: Step, members: Chunk, job: Job) -> list[Sample]:
        """The batch, or else nothing and a failure in `job`."""

        def collate(_: int, **rng: Any) -> Sample:
            batch = self.function(list(map(writable, members.samples())), **rng)
            if not isinstance(batch, Mapping):
                raise ConfigError(f"{step.step_name} must return a dict of fields, not {type(batch).__name__}.")
            return dict(batch)

        # The draws follow from the first sample's key, but a failure is no one sample's.
        row = replace(members.with_columns({}).take(slice(1)), origins=np.array([NO_ORIGIN]))
        return job.each_seeded(step, row, collate, self.takes_rng)[1]


def of_any_size(field: Field) -> Field:
    """The first batch cannot show which sizes the function keeps."""
    return Field(field.dtype, [None] * len(field.shape), field.lod_level)
