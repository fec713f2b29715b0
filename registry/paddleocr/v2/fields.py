"""Between the chain's fields and PaddleOCR's keys, and the batches that are made of them."""

from collections import UserList
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....readers import Field, ReaderBase, Transform
from ....readers.engine import Array, Chunk, Job, Sample, Spec, require_fields
from ....readers.engine.chain import runs_users_code

#: The keys whose fields go by their native names within the chain, so that native steps can work on them.
NATIVE_NAMES = {"polys": "polygons", "ignore_tags": "ignore"}


class KeepKeys(Transform):
    def __init__(self, source: ReaderBase, keep_keys: Sequence[str]) -> None:
        self.fields = {key: NATIVE_NAMES.get(key, key) for key in keep_keys}
        self.set_traits(needs=tuple(self.fields.values()))

    def output_spec(self, spec: Spec) -> Spec:
        if runs_users_code(self):
            return super().output_spec(spec)  # Only a sample tells a user's list from an array.
        return {key: spec[field] for key, field in self.fields.items()}

    def apply(self, sample: Sample) -> Sample:
        require_fields(self.traits.needs, sample, self.step_name)
        return {key: _unstackable(sample[field]) for key, field in self.fields.items()}

    def apply_chunk(self, chunk: Chunk, draws: Array, job: Job) -> Chunk | None:
        columns = {key: chunk.columns[field] for key, field in self.fields.items()}
        lists = any(isinstance(value, (list, tuple)) for column in columns.values() for value in column)
        return None if lists else chunk.with_columns(columns)


def _unstackable(value: Any) -> Any:
    """`batch` would make an array of a list of numbers, and Paddle turns every list inside out instead."""
    numbers = isinstance(value, (list, tuple)) and not (value and all(isinstance(item, str) for item in value))
    return UserList(value) if numbers else value


class JoinStacks(Transform):
    """SSLRotateCollate: each sample is a stack of several, and the batch has them all side by side."""

    def output_spec(self, spec: Spec) -> Spec:
        return {name: Field(field.dtype, (None, *field.shape[2:])) for name, field in spec.items()}

    def apply(self, batch: Sample) -> Sample:
        return {name: np.reshape(values, (-1, *np.shape(values)[2:])) for name, values in batch.items()}
