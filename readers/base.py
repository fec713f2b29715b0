"""The contract that all readers share.

Reading has two halves. `tickets` runs in the caller and settles the order: it yields cheap stand-ins for rows,
which are index numbers or, from a stream, raw records. `load_rows` turns tickets into rows. It depends on its
arguments alone, so it can run in any worker, in any order, and again after a crash.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from . import rules
from .engine import Chunk, Epoch, Indices, Job, Place, Run, Sample, Spec, Traits, derive, roles_of, walk
from .engine.chain import Facts
from .engine.looking import probed_spec, set_workers
from .engine.run import rows_of
from .engine.spec import parse_spec, with_roles
from .engine.traits import class_traits, is_built_in
from .errors import UnknownLengthError, require

ReaderT = TypeVar("ReaderT", bound="ReaderBase")


class ReaderBase:
    """A source of samples or batches. Subclass `FileReader` or `DecoratedReader`."""

    traits = Traits()
    facts: Facts

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        require(isinstance(cls.traits, Traits), f"{cls.__name__}'s attribute 'traits' is feedline's. Rename it.")
        cls.traits = class_traits(cls)
        if isinstance(declared := vars(cls).get("spec"), Mapping):
            delattr(cls, "spec")
            spec, roles = parse_spec(declared)
            cls.traits = replace(cls.traits, declared=spec, roles=roles)

    def __new__(cls: type[ReaderT], *args: Any, **kwargs: Any) -> ReaderT:
        # Done here so that subclasses need not call super().__init__().
        reader = super().__new__(cls)
        reader.facts = Facts((args, kwargs))
        return reader

    def set_traits(self, **traits: Any) -> None:
        """State the traits that depend on this step's options."""
        self.traits = replace(self.traits, **traits)

    # What a reader is

    @property
    def upstream(self) -> Sequence["ReaderBase"]:
        return ()

    @property
    def indexed(self) -> bool:
        """Whether tickets are the numbers below `ticket_count`, so that any of them can be loaded at any time."""
        raise NotImplementedError

    @property
    def lossy(self) -> bool:
        """Whether `load_rows` may return fewer rows than it was given tickets."""
        return False

    @property
    def deferred(self) -> bool:
        """Whether `load_rows` has work to do. If not, the tickets are the finished rows."""
        return True

    @property
    def batched(self) -> bool:
        return self.traits.rows == "batches"

    @property
    def endless(self) -> bool:
        """Whether an epoch never ends."""
        return False

    @property
    def spec(self) -> Spec:
        """Each field's dtype, shape, nesting and role."""
        raise NotImplementedError

    def ticket_count(self, epoch: Epoch) -> int:
        """The number of tickets, for an indexed reader."""
        raise NotImplementedError

    def row_count(self, epoch: Epoch) -> int | None:
        """The number of rows that an epoch delivers, if that is known in advance."""
        return self.ticket_count(epoch) if self.indexed and not (self.lossy or self.endless) else None

    def fingerprint(self) -> Any:
        """A small JSON value that changes when the data behind this step does, but not when the data moves."""
        return None

    def block_starts(self) -> Indices | None:
        """For rows that are stored in blocks and decoded a block at a time: each block's first index, from 0.

        `shuffle` then mixes the rows of `window_blocks` blocks at a time, which the file reader should keep loaded.
        """
        return None

    # Reading

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        """The epoch's tickets whose position is `start` or more, about `rows` at a time."""
        size = self.ticket_count(run.epoch)
        for first in range(start, size, rows):
            yield Chunk.tickets(np.arange(first, min(first + rows, size)))

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        """The rows for these tickets, with their positions. Never call it directly: use `job.load`."""
        raise NotImplementedError

    def reinit(self) -> None:
        """Called in the calling process before each pass."""
        for source in self.upstream:
            source.reinit()

    def close(self) -> None:
        """Release processes and files. Reading again acquires them anew."""
        for source in self.upstream:
            source.close()

    # Derived from the above

    @property
    def step_name(self) -> str:
        """What messages call this step. The registry gives it the name that the config used."""
        return self.facts.label or type(self).__name__

    @cached_property
    def salt(self) -> int:
        """Sets this step's draws apart from those of others. Adding a step of another class leaves it as it is."""
        return derive(self.traits.name, sum(type(step) is type(self) for step in walk(self)))

    def __repr__(self) -> str:
        """The chain, as in `concat(label_list, lmdb) > shuffle > batch`."""
        sources = [ReaderBase.__repr__(source) for source in self.upstream]
        if len(sources) == 1:
            return f"{sources[0]} > {self.step_name}"
        return f"{self.step_name}({', '.join(sources)})" if sources else self.step_name

    def __len__(self) -> int:
        return known_length(self, Epoch())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Sample]:
        """The next epoch, with seed 0. `ReaderHolder` adds the seed, the state and the totals."""
        run = Run(Epoch(0, self.facts.passes))
        self.facts.passes += 1
        return (row for _, row in one_pass(self, run, 0))


def one_pass(reader: ReaderBase, run: Run, start: int) -> Generator[tuple[int, Sample], None, None]:
    rules.check_pass(reader, run.epoch)
    set_workers(reader, "")
    yield from rows_of(reader, run, start)


def known_length(reader: ReaderBase, epoch: Epoch) -> int:
    length = reader.row_count(epoch)
    if length is None:
        raise UnknownLengthError(
            "This reader's length is unknown: it reads a stream, drops samples or never ends. "
            "Count while iterating, or fix the number of steps with `repeat` and `take`."
        )
    return length


def blocks_of(reader: ReaderBase) -> Indices | None:
    """A reader's `block_starts`, without those of empty blocks."""
    starts = reader.block_starts()
    if starts is None or not reader.indexed or reader.endless:
        return None
    # Not by np.unique, for which each worker would import numpy.ma.
    starts = np.sort(np.append(0, np.asarray(starts, np.int64).clip(0)))
    starts = starts[(np.diff(starts, prepend=-1) > 0) & (starts < reader.ticket_count(Epoch()))]
    return starts if len(starts) else None


class DecoratedReader(ReaderBase):
    """Wraps a reader, and passes on its rows, spec and length unless a subclass changes them."""

    source: ReaderBase

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not is_built_in(cls.load_rows):  # It always runs, and nothing tells what it makes of its tickets.
            cls.deferred, cls.traits = True, replace(cls.traits, reads="plan")  # type: ignore[assignment,method-assign]

    def __new__(cls: type[ReaderT], *args: Any, **kwargs: Any) -> ReaderT:
        reader = ReaderBase.__new__(cls, *args, **kwargs)
        source = args[0] if args else kwargs.get("source")
        if args or "source" in kwargs:  # Unpickling passes no arguments.
            require(isinstance(source, ReaderBase), f"{cls.__name__} wraps a reader, not {type(source).__name__}.")
            rules.require_free_names(source)  # type: ignore[arg-type]
            vars(reader)["source"] = source
        return reader

    def __init__(self, source: ReaderBase) -> None:
        """The first argument becomes `self.source`, whether or not a subclass calls this."""

    @property
    def upstream(self) -> Sequence[ReaderBase]:
        return (self.source,)

    @property
    def indexed(self) -> bool:
        return self.source.indexed

    @property
    def lossy(self) -> bool:
        return self.traits.rows == "drops" or self.source.lossy

    @property
    def deferred(self) -> bool:
        return self.source.deferred

    @property
    def batched(self) -> bool:
        return self.traits.rows == "batches" or self.source.batched

    @property
    def endless(self) -> bool:
        return self.source.endless

    @property
    def spec(self) -> Spec:
        spec = self.traits.declared or (probed_spec(self) if self.traits.rows == "regroups" else self.source.spec)
        return with_roles(spec, roles_of(self))

    def ticket_count(self, epoch: Epoch) -> int:
        return self.source.ticket_count(epoch)

    def row_count(self, epoch: Epoch) -> int | None:
        if self.traits.rows in ("drops", "regroups"):
            return None
        return super().row_count(epoch) if self.indexed else self.source.row_count(epoch)

    def source_place(self, epoch: Epoch, cursor: int) -> Place | None:
        """Where a pass that is resumed at `cursor` goes on in the source. None: at its start."""
        own_order = self.traits.order != "kept" or not is_built_in(self.tickets) or not is_built_in(self.ticket_count)
        return None if own_order or self.traits.rows not in ("one_each", "drops") else Place(epoch, cursor)

    def block_starts(self) -> Indices | None:
        return None if self.batched else blocks_of(self.source)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return super().tickets(run, start, rows) if self.indexed else run.tickets(self.source, start, rows)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, tickets)


class Reorder(DecoratedReader):
    """A step that is index arithmetic on an indexed source. On a stream it rearranges `tickets` instead."""

    traits = Traits(order="fixed")

    def block_starts(self) -> Indices | None:
        return None

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        """These tickets with the source's indices in place of this reader's."""
        raise NotImplementedError

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, self.route(tickets, job.epoch) if self.indexed else tickets)


class Collector(DecoratedReader):
    """A step that works on finished rows, in the calling process: its `tickets` draws on `run.results`."""

    indexed = lossy = deferred = False

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return tickets
