"""Reads TFRecord files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from ... import kernels
from ...engine import Array, Column, Field, Indices, Job, Sample, Spec, Traits, probed_spec
from ...errors import DataError, require, require_choice, suggest
from ...kernels.records import parse_records
from ...storage.locations import PathName, Paths, expand
from ...storage.scanning import Cursor, Found
from ..record_files import MAX_RECORD_BYTES, RecordFiles, ShardBy
from ..shard_stream import CACHE_MB
from . import framing
from .example import Values, parse_example
from .lockstep import parse_examples
from .schema import load_schema

#: With fewer records, NumPy's cost per call outweighs protobuf's per record.
_FEWEST_IN_LOCKSTEP = 8
_wanting_int32: ContextVar[Collection[int]] = ContextVar("wanting_int32", default=())


class TFRecord(RecordFiles):
    """TFRecord files of Example or SequenceExample records. Compressed files are detected, and read as a stream.

    A feature is a 1-D int64 or float32 array, bytes, or a list of several bytes; a feature list is a list of those.

    Args:
        path: A file, a pattern or a URL, or a list of them.
        columns: The features to read. By default all.
        schema: MindSpore's JSON of types and shapes, as a file or a mapping.
        num_samples: The most samples in an epoch, for each shard.
        shuffle_files: Gives the files a new order each epoch.
        shard_by: Deals whole `files`, or equal runs of `rows`, to the launcher's ranks.
        num_shards: Their number, if it is not the launcher's.
        shard_id: Which of them this is.
        max_record_bytes: A larger record is a bad sample.
        cache_mb: The room in the temporary folder for files that workers inflate. With 0, the main process does.
        wrap: Lets numbers that the schema's type cannot hold wrap round, as in MindSpore.

    Example:
        reader_function: tfrecord
        path: train-*.tfrecord
    """

    kind = "TFRecord"
    traits = Traits(paths=("schema",), unsaved=(*RecordFiles.traits.unsaved, "wrap"))

    def __init__(
        self,
        path: Paths,
        columns: Sequence[str] | None = None,
        schema: PathName | Mapping[str, Any] | None = None,
        num_samples: int | None = None,
        shuffle_files: bool = False,
        shard_by: ShardBy = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
        cache_mb: int = CACHE_MB,
        wrap: bool = False,
    ) -> None:
        require(columns is None or (columns and not isinstance(columns, str)), "columns must list at least one field.")
        declared, rows = ({}, None) if schema is None else load_schema(schema)
        self.schema = {name: replace(column, wraps=wrap) for name, column in declared.items()}
        for name in columns or () if self.schema else ():
            require_choice("With this schema, a column", name, self.schema)
        self.columns = list(columns or self.schema)
        rows = rows if num_samples is None else num_samples
        super().__init__(expand(path), rows, shuffle_files, shard_by, num_shards, shard_id, max_record_bytes, cache_mb)

    def natural_spec(self) -> Spec:
        spec = {}
        for name in self.columns if self.schema else ():
            column = self.schema[name]
            if column.shape is None and column.rank == 0:  # Only the data tells a scalar from a list.
                seen = probed_spec(self).get(name, Field(column.type))
                spec[name] = Field(seen.dtype, [None] * len(seen.shape))
            else:
                spec[name] = Field(column.type, (None,) if column.shape is None else column.shape)
        return spec or probed_spec(self)

    def _starts_plainly(self, start: bytes) -> bool:
        return framing.length_in(start[: framing.HEAD]) is not None

    def _scan(self, cursor: Cursor) -> Iterator[Found]:
        return framing.scan(cursor)

    def _decode(self, record: bytes) -> Sample:
        features, lists = parse_example(framing.unframed(record))
        sample = {}
        for name in self.columns or sorted({*features, *lists}):
            if name in features and (self.schema or name not in lists):
                sample[name] = self._value(name, features[name])
            elif name in lists and not self.schema and name not in features:
                sample[name] = [self._value(name, step) for step in lists[name]]
            elif name in lists:
                remedy = "Leave out the schema, which cannot describe one." if self.schema else "Rename one of them."
                both = " as well as a feature" if name in features else ""
                raise DataError(f"'{name}' is a feature list{both}. {remedy}", "feature list")
            else:
                raise DataError(
                    f"the record has no feature '{name}'. {suggest(name, {*features, *lists})}", "missing feature"
                )
        return sample

    def _value(self, name: str, values: Values) -> Any:
        if self.schema:
            return self.schema[name].convert(values)
        return values[0] if isinstance(values, list) and len(values) == 1 else values

    def _decode_for(self, records: list[bytes], job: Job) -> dict[str, Column]:
        def room(number: int, count: int) -> Array:
            return job.empty((self.facts.uid, number), (len(records), count), np.int32)

        narrow = self.facts.uid in _wanting_int32.get() and not self.schema
        return self._decode_together(records, room if narrow else None)

    @contextmanager
    def as_int32(self) -> Iterator[None]:
        """Within the block integers may come as int32, which spares `cast` a pass over them."""
        before = _wanting_int32.set({*_wanting_int32.get(), self.facts.uid})
        try:
            yield
        finally:
            _wanting_int32.reset(before)

    def _decode_together(self, records: list[bytes], room: Any = None) -> dict[str, Column]:
        features: Mapping[str, tuple[Any, Any]] | None = parse_records(records, room) if kernels.enabled else None
        if features is None and len(records) >= _FEWEST_IN_LOCKSTEP and (joined := framing.unframed_together(records)):
            features = parse_examples(*joined)
        if features is not None and all(name in features for name in self.columns):
            return {name: self._column(name, *features[name]) for name in self.columns or sorted(features)}
        return super()._decode_together(records)

    def _column(self, name: str, values: Values, counts: Indices) -> Column:
        if isinstance(values, list):
            return [self._value(name, [value]) for value in values] if self.schema else values
        if values.ndim == 2:
            return values
        dtype = np.float32 if values.dtype.kind == "f" else np.int64
        if not (counts == counts[0]).all():
            return [self._value(name, row.astype(dtype)) for row in np.split(values, np.cumsum(counts[:-1]))]
        if not self.schema:
            return values.reshape(len(counts), counts[0]).astype(dtype, copy=False)
        return self.schema[name].cast(values.reshape(len(counts), *self.schema[name].shape_for(int(counts[0]))))
