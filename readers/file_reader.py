"""Readers that make samples."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from .base import ReaderBase
from .engine import Chunk, Column, Epoch, Indices, Job, Run, Sample, Spec, detached, look, numbered, probed_spec
from .engine.origins import origin_codes
from .engine.overrides import stands_in_for
from .engine.randomness import scramble
from .engine.schemes import RANKS_DRAW_APART
from .engine.seeding import OwnGlobals, takes
from .engine.spec import conform, parse_spec, with_roles
from .engine.threads import each_on_threads
from .engine.traits import is_built_in
from .errors import ConfigError, require

_HEAVIEST_CHUNK = 32 << 20


class FileReader(ReaderBase):
    """Makes samples: by index, with `__len__` and `read`, or else as a stream, with `records` and `parse`.

    To declare a spec, set `spec` in the class or on the instance; each sample is then checked against it.
    `random` and `np.random` are seeded for each sample. Set `random = False` to save that time if they are unused.
    """

    #: Names for the values of samples that are tuples.
    field_names: tuple[str, ...] | None = None

    # What subclasses define

    def read(self, index: int) -> Sample:
        """The sample at an index. It may run in any worker and in any order, and may take `rng` and `epoch`."""
        raise ConfigError(f"{type(self).__name__} has __len__, so it needs a method read(self, index).")

    def read_columns(self, indices: Indices, job: Job) -> dict[str, Column] | None:
        """An optional fast path that equals `read` for each index. It declines with None, and may raise on bad data."""
        return None

    def records(self) -> Iterator[Any]:
        """A stream's raw records, from the start. It runs in the main process, and may take `epoch`."""
        raise ConfigError(f"{type(self).__name__} needs __len__ and read(self, index), or else records(self).")

    def parse(self, record: Any) -> Sample:
        """The sample in a raw record. It runs in the workers, and may take `rng` and `epoch`."""
        return record  # type: ignore[no-any-return]

    def origin(self, index: int) -> str:
        """Where a sample is, for messages: a file and line, say."""
        return f"{self.step_name} sample {index}"

    def natural_spec(self) -> Spec:
        """The spec when none is declared. Unlike a declared one it is trusted, and not checked."""
        return probed_spec(self)

    def detach(self, record: Any) -> tuple[Any, int]:
        """A record that is safe to keep while `records` goes on, and its size in bytes where that is known."""
        return detached(record), 0

    # The machinery

    @property
    def spec(self) -> Any:
        """A `Spec`. It is typed loosely so that a subclass may declare it as `spec = {"x": "int64"}`."""
        return with_roles(self.traits.declared or self.natural_spec(), self.traits.roles)

    @spec.setter
    def spec(self, declared: Any) -> None:
        spec, roles = parse_spec(declared)
        untyped = list(roles.keys() - spec.keys())
        require(
            not (spec and untyped), f"The spec gives no dtype for {untyped}. Give one for every field, or for none."
        )
        self.set_traits(declared=spec or self.traits.declared, roles={**self.traits.roles, **roles})

    @property
    def indexed(self) -> bool:
        cls = type(self)
        streams = cls.records is not FileReader.records and cls.read is FileReader.read
        return cls.__len__ is not ReaderBase.__len__ and not streams

    def ticket_count(self, epoch: Epoch) -> int:
        if self.facts.workers == "" or not self.traits.users_code:
            return len(self)
        # `__len__` may open a connection too. Workers keep the reader as it is when they start, and so its length.
        length = self.facts.known.get("length") or look(self, len, only_forked=True)
        if self.facts.workers == "fork":
            self.facts.known["length"] = length
        return int(length)

    def row_count(self, epoch: Epoch) -> int | None:
        return self.ticket_count(epoch) if self.indexed else None

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return numbered(_record_chunks(self, run.epoch, rows), start)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        spec = checked_spec(self)
        if self.indexed:
            chunk = stamped(self, tickets, job.epoch)
            if not spec and self.facts.threads == 1 and stands_in_for(self, "read_columns", "read"):
                columns = job.try_fast_path(self, lambda: self.read_columns(tickets.indices, job))
                if columns is not None:
                    return chunk.with_columns(columns)
            make: Any = self.read
            inputs = tickets.indices.tolist()
        else:
            chunk, make, inputs = tickets, self.parse, tickets.columns["record"]

        takes_rng, built_in = self.traits.chance == "rng" and takes(make, "rng"), is_built_in(make)
        if self.traits.takes_epoch and takes(make, "epoch"):
            make = partial(make, epoch=job.epoch.number)

        def work(row: int, **rng: Any) -> Sample:
            made = make(inputs[row], **rng)
            return made if type(made) is dict and not spec else as_sample(self, made, spec)

        if self.facts.threads > 1 and not job.task.row_by_row:
            chunk, samples = each_on_threads(job, self, chunk, work, takes_rng)
        elif not self.indexed and built_in:  # No user's code runs here, and the records are copies already.
            chunk, samples = job.each(self, chunk, work, copies=False)
        else:
            chunk, samples = job.each_seeded(self, chunk, work, takes_rng)
        return chunk.with_samples(samples)


def stamped(reader: FileReader, tickets: Chunk, epoch: Epoch) -> Chunk:
    """Tickets with their origins, and with the keys of their random draws."""
    share = reader.traits.share or (0, 1)
    key = epoch.key("sample", *share) if share[1] > 1 and epoch.scheme >= RANKS_DRAW_APART else epoch.key("sample")
    keys = scramble(tickets.indices, key) ^ tickets.keys
    return Chunk(tickets.columns, tickets.positions, keys, origin_codes(reader.facts.uid, tickets.indices))


def _record_chunks(reader: FileReader, epoch: Epoch, rows: int) -> Iterator[Chunk]:
    # On a prefetch thread, swapping the global generators disturbs the trainer's draws.
    own_globals = OwnGlobals(epoch.key("records")) if reader.traits.users_code else nullcontext()
    with own_globals:
        records = iter(reader.records(**({"epoch": epoch} if takes(reader.records, "epoch") else {})))
    count, error = 0, None
    while True:
        pulled: list[Any] = []
        held, full = 0, False
        try:
            with own_globals:
                for record, size in map(reader.detach, records):
                    pulled.append(record)
                    held += size
                    if full := len(pulled) == rows or held > _HEAVIEST_CHUNK:
                        break
        except Exception as raised:  # The records before it are delivered first.
            error = raised
        indices = np.arange(count, count + len(pulled))
        count += len(pulled)
        yield stamped(reader, Chunk.tickets(indices), epoch).with_columns({"record": pulled})
        if error is not None:
            raise error
        if not full:
            return


def checked_spec(reader: FileReader) -> Spec:
    """The declared spec, also where a subclass declares it by overriding the property."""
    return reader.traits.declared if type(reader).spec is FileReader.spec else parse_spec(reader.spec)[0]


def as_sample(reader: FileReader, value: Any, spec: Spec) -> Sample:
    if type(value) is not dict:
        names = reader.field_names or spec
        if type(value) is not tuple and isinstance(value, Mapping):
            value = dict(value)
        elif not names:
            raise ConfigError(
                f"A sample is a dict of fields, but {reader.step_name} made a {type(value).__name__}. "
                "Return a dict, or name the values with `fields`."
            )
        elif len(values := value if isinstance(value, (tuple, list)) else (value,)) == len(names):
            value = dict(zip(names, values))  # noqa: B905
        else:
            raise ConfigError(f"The sample has {len(values)} values for the fields {list(names)}.")
    return conform(value, spec) if spec else value
