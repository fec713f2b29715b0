"""Readers that make samples."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from .base import ReaderBase
from .engine.chunk import Chunk, Column, Sample, numbered
from .engine.copies import detached as detached
from .engine.job import Job
from .engine.origins import origin_codes
from .engine.overrides import may_run_users_code, stands_in_for
from .engine.randomness import Epoch, Indices, scramble
from .engine.run import Run
from .engine.seeding import OwnGlobals, takes
from .engine.spec import Spec, conform, parse_spec
from .errors import ConfigError, require

_HEAVIEST_CHUNK = 32 << 20


class FileReader(ReaderBase):
    """Makes samples: by index, with `__len__` and `read`, or else as a stream, with `records` and `parse`.

    To declare a spec, set `spec` in the class or on the instance; each sample is then checked against it.
    `random` and `np.random` are seeded for each sample. Set `random = False` to save that time if they are unused.
    """

    random = True
    #: Names for the values of samples that are tuples.
    field_names: tuple[str, ...] | None = None
    _declared: Spec | None = None

    def __init_subclass__(cls) -> None:
        if isinstance(declared := vars(cls).get("spec"), Mapping):
            delattr(cls, "spec")
            cls._declared = parse_spec(declared)

    # What subclasses define

    def read(self, index: int) -> Sample:
        """The sample at an index. It may run in any worker and in any order, and may take `rng`."""
        raise ConfigError(f"{type(self).__name__} has __len__, so it needs a method read(self, index).")

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        """An optional fast path that equals `read` for each index. It declines with None, and may raise on bad data."""
        return None

    def records(self) -> Iterator[Any]:
        """A stream's raw records, from the start. It runs in the calling process, and may take `epoch`."""
        raise ConfigError(f"{type(self).__name__} needs __len__ and read(self, index), or else records(self).")

    def parse(self, record: Any) -> Sample:
        """The sample in a raw record. It runs in the workers, and may take `rng`."""
        return record  # type: ignore[no-any-return]

    def origin(self, index: int) -> str:
        """Where a sample is, for messages: a file and line, say."""
        return f"{self.step_name} sample {index}"

    def natural_spec(self) -> Spec:
        """The spec when none is declared. Unlike a declared one it is trusted, and not checked."""
        return self._probed_spec

    # The machinery

    @property
    def spec(self) -> Any:
        """A `Spec`. It is typed loosely so that a subclass may declare it as `spec = {"x": "int64"}`."""
        return self._declared or self.natural_spec()

    @spec.setter
    def spec(self, declared: Any) -> None:
        self._declared = parse_spec(declared)

    @property
    def indexed(self) -> bool:
        cls = type(self)
        streams = cls.records is not FileReader.records and cls.read is FileReader.read
        return cls.__len__ is not ReaderBase.__len__ and not streams

    def ticket_count(self, epoch: Epoch) -> int:
        return len(self)

    def row_count(self, epoch: Epoch) -> int | None:
        return self.ticket_count(epoch) if self.indexed else None

    def origin_codes(self, indices: Indices) -> Indices:
        return origin_codes(self._step_uid, indices)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return numbered(self._record_chunks(run.epoch, rows), start)

    def _record_chunks(self, epoch: Epoch, rows: int) -> Iterator[Chunk]:
        # On a prefetch thread, swapping the global generators disturbs the trainer's draws.
        own_globals = OwnGlobals(epoch.key("records")) if may_run_users_code(self) else nullcontext()
        with own_globals:
            records = iter(self.records(**({"epoch": epoch} if takes(self.records, "epoch") else {})))
        count, error = 0, None
        while True:
            pulled: list[Any] = []
            held, full = 0, False
            try:
                with own_globals:
                    for record in records:
                        pulled.append(self.detach(record))
                        held += self._step_record_bytes(record)
                        if full := len(pulled) == rows or held > _HEAVIEST_CHUNK:
                            break
            except Exception as raised:  # The records before it are delivered first.
                error = raised
            indices = np.arange(count, count + len(pulled))
            count += len(pulled)
            yield self._stamped(Chunk.tickets(indices), epoch).with_columns({"record": pulled})
            if error is not None:
                raise error
            if not full:
                return

    def _step_record_bytes(self, record: Any) -> int:
        """A raw record's size, where it is known, so that a chunk of large records can end early."""
        return 0

    def detach(self, record: Any) -> Any:
        """A record that is safe to keep while `records` goes on, which may fill the same dict or array again."""
        return detached(record)

    def _stamped(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        keys = scramble(tickets.indices, epoch.key("sample")) ^ tickets.keys
        return Chunk(tickets.columns, tickets.positions, keys, self.origin_codes(tickets.indices))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self.indexed:
            chunk = self._stamped(tickets, job.epoch)
            if not self._checked and stands_in_for(self, "read_columns", "read"):
                columns = job.try_fast_path(self, lambda: self.read_columns(tickets.indices, job))
                if columns is not None:
                    return chunk.with_columns(columns)
            make: Any = self.read
            inputs = tickets.indices.tolist()
        else:
            chunk, make, inputs = tickets, self.parse, tickets.columns["record"]
        chunk, samples = job.each_seeded(
            self, chunk, lambda row, **rng: self._as_sample(make(inputs[row], **rng)), self._takes_rng
        )
        return chunk.with_samples(samples)

    @cached_property
    def _takes_rng(self) -> bool:
        return takes(self.read if self.indexed else self.parse, "rng")

    @property
    def _checked(self) -> Spec | None:
        """The declared spec, also where a subclass declares it by overriding the property."""
        return self._declared if type(self).spec is FileReader.spec else parse_spec(self.spec)

    def _as_sample(self, value: Any) -> Sample:
        spec = self._checked
        if type(value) is not dict:
            names = self.field_names or spec
            if names and not isinstance(value, Mapping):
                values = value if isinstance(value, (tuple, list)) else (value,)
                require(len(values) == len(names), f"The sample has {len(values)} values for the fields {list(names)}.")
                value = dict(zip(names, values, strict=True))
            require(
                isinstance(value, Mapping),
                f"A sample is a dict of fields, but {self.step_name} made a {type(value).__name__}. "
                "Return a dict, or name the values with `fields`.",
            )
            value = dict(value)
        return conform(value, spec) if spec else value
