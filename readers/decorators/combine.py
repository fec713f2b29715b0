"""Readers over several readers: one after the other, or side by side."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .. import rules
from ..base import ReaderBase, blocks_of
from ..engine import Chunk, Column, Epoch, Indices, Job, Run, Sample, Spec, Traits, named, roles_of, walk
from ..engine.chunk import numbered, recut
from ..engine.places import Marks, Place
from ..engine.spec import widest, with_roles
from ..errors import ConfigError, require
from ..files.memory import Memory
from .branches import load_branches, tagged, untagged
from .field_values import field_values

#: Beside a reader with blocks, one without is taken to have blocks of this many rows.
_PLAIN_BLOCK = 256


class Combiner(ReaderBase):
    """Each of its readers works in the branch of the epoch that has its number, so their draws are unrelated."""

    traits = Traits(order="fixed")

    def __init__(self, readers: Sequence[ReaderBase]) -> None:
        valid = isinstance(readers, (list, tuple)) and readers and all(isinstance(r, ReaderBase) for r in readers)
        require(valid, f"readers must be a list of one or more readers, not {readers!r:.60}.")
        require(len({r.batched for r in readers}) == 1, "Either all of the readers make batches, or none of them does.")
        self.readers, self._compared = list(readers), False
        for reader in readers:
            rules.require_free_names(reader)
        if self.traits.rows != "joins":
            rules.require_one_numbering(readers)

    @property
    def upstream(self) -> Sequence[ReaderBase]:
        return self.readers

    @property
    def indexed(self) -> bool:
        return all(reader.indexed for reader in self.readers)

    @property
    def lossy(self) -> bool:
        return any(reader.lossy for reader in self.readers)

    @property
    def batched(self) -> bool:
        return self.readers[0].batched

    @cached_property
    def spec(self) -> Spec:
        """For readers that take turns, whose samples must be alike."""
        specs = {n: reader.spec for n, reader in enumerate(self.readers) if reader.row_count(Epoch()) != 0}
        self._compare(specs)
        found = [spec for spec in specs.values() if spec] or [self.readers[0].spec]
        return with_roles({name: widest([spec[name] for spec in found]) for name in found[0]}, roles_of(self))

    def _require_alike(self, readers: Mapping[int, ReaderBase], job: Job) -> None:
        """Compare their specs, once in each process that loads. That may read their first samples.

        A user's stream is left out, since it must start only in the caller, and so is a task after a crash, which
        one of those samples may cause.
        """
        if self._compared:
            return
        specs = {}
        for number, reader in readers.items() if len(readers) > 1 and not job.task.row_by_row else ():
            files = [step for step in walk(reader) if not step.upstream]
            if reader.row_count(Epoch()) != 0 and all(step.indexed or not step.traits.users_code for step in files):
                with suppress(Exception):  # Reading meets the same failure, and `on_error` decides about it there.
                    specs[number] = reader.spec
        self._compare(specs)
        self._compared = True

    def _compare(self, specs: Mapping[int, Spec]) -> None:
        """A spec is empty if the first samples were all dropped, and a list that is empty in them has no dtype."""
        for (first, model), (number, spec) in pairwise(item for item in specs.items() if item[1]):
            for name in {**model, **spec}:
                pair = [fields[name] for fields in (model, spec) if name in fields]
                if len(pair) < 2 or len({field.dtype for field in pair if field.shape != (0,)}) > 1:
                    raise ConfigError(
                        f"In {self.step_name}, the field '{name}' is {model.get(name, 'absent')} in reader {first}, "
                        f"but {spec.get(name, 'absent')} in reader {number}. Use select, rename or cast in one of them."
                    )


class Concat(Combiner):
    """Reads its `readers` one after the other. Their samples must have the same fields.

    Args:
        readers: The sections to read.
        padding: Samples to append, for example so that a later `shard` comes out even.

    Example:
        reader_function: concat
        readers: [{reader_function: csv, path: a.csv}, {reader_function: jsonl, path: b.jsonl}]
    """

    def __init__(self, readers: Sequence[ReaderBase], padding: Sequence[Mapping[str, Any]] = ()) -> None:
        super().__init__(readers)
        require(
            not any(reader.endless for reader in self.readers[:-1]),
            "A reader that never ends can only come last. Give its repeat a count, or use mix.",
        )
        self.marks = self.facts.marks = Marks()
        self._real = dict(enumerate(self.readers))
        if padding:
            require(not self.batched, "padding holds samples, so batch must come after concat.")
            spec = self.readers[0].spec
            self.readers.append(named(Memory([_typed(sample, spec) for sample in padding]), "padding"))

    @property
    def endless(self) -> bool:
        return any(reader.endless for reader in self.readers)

    @property
    def deferred(self) -> bool:
        return any(reader.deferred for reader in self.readers)

    def ticket_count(self, epoch: Epoch) -> int:
        return sum(reader.ticket_count(epoch) for reader in self.readers)

    def row_count(self, epoch: Epoch) -> int | None:
        lengths = [reader.row_count(epoch) for reader in self.readers]
        return None if None in lengths else sum(length or 0 for length in lengths)

    def read_field(self, name: str) -> list[Any]:
        return [
            value for part in self.readers for value in field_values(part, name, f"The step after {self.step_name}")
        ]

    def block_starts(self) -> Indices | None:
        blocks = list(map(blocks_of, self.readers))
        if not self.indexed or self.endless or all(starts is None for starts in blocks):
            return None
        parts, first = [], 0
        for reader, starts in zip(self.readers, blocks, strict=True):
            count = reader.ticket_count(Epoch())
            parts.append(first + (np.arange(0, count, _PLAIN_BLOCK) if starts is None else starts))
            first += count
        return np.concatenate(parts)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        mark = self.marks.find(run.epoch, start)
        chunks = (
            (number, tagged(tickets, f"reader {self.facts.uid}", number) if self.deferred else tickets)
            for number, reader in list(enumerate(self.readers))[mark.number :]
            for tickets in run.branch(number).tickets(reader, mark.source_cursor * (number == mark.number), rows)
            if len(tickets)
        )
        return self.marks.numbered(run.epoch, mark, start, chunks)

    def source_places(self, epoch: Epoch, cursor: int) -> dict[int, Place]:
        mark = self.marks.find(epoch, cursor)
        return {} if self.indexed else {mark.number: Place(epoch.branch(mark.number), mark.source_cursor, False, mark)}

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if not self.deferred:
            return tickets
        self._require_alike(self._real, job)
        if self.indexed:
            starts = np.cumsum([0, *(reader.ticket_count(job.epoch) for reader in self.readers[:-1])])
            numbers = np.searchsorted(starts, tickets.indices, side="right") - 1
            tickets = tickets.updated({"index": tickets.indices - starts[numbers]})
        else:
            tickets, numbers = untagged(tickets, f"reader {self.facts.uid}")
        return load_branches(tickets, numbers, lambda n, own: job.branch(n).load(self.readers[n], own))


def _typed(sample: Mapping[str, Any], spec: Spec) -> Sample:
    """A padding sample, which may come from YAML, with the dtypes of the real ones."""
    require(
        isinstance(sample, Mapping) and sample.keys() == spec.keys(),
        f"Each padding sample needs exactly the fields {list(spec)}, but one is {sample!r:.80}.",
    )
    typed = {}
    for name, field in spec.items():
        value = sample[name]
        try:
            if field.numeric and field.lod_level < 2:
                value = np.asarray(value, field.dtype)[()]
            elif field.dtype.kind == "S" and isinstance(value, str):
                value = value.encode()
        except (ValueError, TypeError, OverflowError) as error:
            raise ConfigError(f"The padding's field '{name}' must be {field}, not {value!r:.60} ({error}).") from None
        typed[name] = value
    return typed


class Zip(Combiner):
    """Joins the n-th samples of its `readers` into one, until the shortest ends. Their fields' names must differ.

    A sample that is filtered out or skipped takes its partners with it, so the others stay aligned.

    Args:
        readers: The sections to join.
        paired: Whether the n-th samples belong together. Only if not may the readers shuffle by themselves.

    Example:
        reader_function: zip
        readers: [{reader_function: csv, path: inputs.csv}, {reader_function: csv, path: targets.csv}]
    """

    traits = Traits(rows="joins", unsaved=("paired",))

    def __init__(self, readers: Sequence[ReaderBase], paired: bool = True) -> None:
        super().__init__(readers)
        rules.require_pairs_kept(self, paired)

    @property
    def endless(self) -> bool:
        return all(reader.endless for reader in self.readers)

    @cached_property
    def spec(self) -> Spec:
        return _side_by_side([reader.spec for reader in self.readers])

    def ticket_count(self, epoch: Epoch) -> int:
        return min(reader.ticket_count(epoch) for reader in self.readers)

    def row_count(self, epoch: Epoch) -> int | None:
        lengths = [reader.row_count(epoch) for reader in self.readers if not reader.endless]
        return None if self.lossy or None in lengths else min((length or 0 for length in lengths), default=None)

    def block_starts(self) -> Indices | None:
        """The largest blocks decide, since they cost most to decode twice."""
        return min((s for s in map(blocks_of, self.readers) if s is not None), key=len, default=None)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed:
            return super().tickets(run, start, rows)
        return numbered(self._bundles(run, rows), start)

    def _bundles(self, run: Run, rows: int) -> Iterator[Chunk]:
        """Each ticket holds one of every reader's, under that reader's number."""
        streams = [recut(run.branch(n).tickets(reader, 0, rows), rows) for n, reader in enumerate(self.readers)]
        for parts in zip(*streams, strict=False):
            shortest = slice(min(map(len, parts)))
            columns: dict[str, Column] = {}
            for number, part in enumerate(part.take(shortest) for part in parts):
                columns.update({f"{number}:{name}": column for name, column in part.columns.items()})
                columns.update({f"keys {number}": part.keys, f"origins {number}": part.origins})
            first = parts[0].take(shortest)
            yield first.with_columns(columns).with_keys(np.zeros_like(first.keys))

    def _unbundled(self, tickets: Chunk, number: int) -> Chunk:
        prefix, held = f"{number}:", tickets.columns
        columns = {name.removeprefix(prefix): column for name, column in held.items() if name.startswith(prefix)}
        keys = np.asarray(held[f"keys {number}"]) ^ tickets.keys
        return Chunk(columns, tickets.positions, keys, np.asarray(held[f"origins {number}"]))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        parts = []
        for number, reader in enumerate(self.readers):
            parts.append(job.branch(number).load(reader, tickets if self.indexed else self._unbundled(tickets, number)))
            tickets = _still_there(tickets, parts[-1])
        parts = [_still_there(part, tickets) for part in parts]
        return parts[0].with_columns(_side_by_side([part.columns for part in parts]))


def _still_there(chunk: Chunk, survivors: Chunk) -> Chunk:
    return chunk if len(chunk) == len(survivors) else chunk.take(np.isin(chunk.positions, survivors.positions))


def _side_by_side(parts: list[dict[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for number, part in enumerate(parts):
        for name in part:
            if name in fields:
                raise ConfigError(f"zip gets the field '{name}' from reader {number} and an earlier one. Rename one.")
        fields.update(part)
    return fields
