"""The contract that all readers share.

Reading has two halves. `tickets` runs in the caller and settles the order: it yields cheap stand-ins for rows,
which are index numbers or, from a stream, raw records. `load_rows` turns tickets into rows. It depends on its
arguments alone, so it can run in any worker, in any order, and again after a crash.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .engine.chunk import Chunk, Sample
from .engine.job import Job, TaskRunner
from .engine.origins import UID_BITS
from .engine.randomness import Epoch, Indices, derive
from .engine.run import Run, rows_of
from .engine.spec import Spec, infer_spec
from .errors import UnknownLengthError, require

ReaderT = TypeVar("ReaderT", bound="ReaderBase")

_PROBED_ROWS, _MOST_PROBES = 8, 128
# A random start keeps readers that were built in different processes apart.
_uids = itertools.count(random.SystemRandom().getrandbits(UID_BITS))


class ReaderBase:
    """A source of samples or batches. Subclass `FileReader` or `DecoratedReader`."""

    #: Whether the values that this step makes depend on chance.
    random = False
    #: Options that have no effect on the stream, and so may differ when a state is loaded. "*": the whole step.
    neutral_options: tuple[str, ...] = ()
    #: How many rows `Job.gather` loads at once. It adapts this to their size.
    piece_rows = 4
    #: For an endless repeat: the number of tickets in one pass.
    pass_rows = 0

    #: For a built-in step: the options that may name files, which a state lets move. See `state.py`.
    _step_path_options: tuple[str, ...] = ()
    #: Whether the step makes its own rows of the source's, so that only reading tells how many.
    regroups_rows = False

    # Named so that no attribute of a user's subclass is likely to meet them.
    _step_uid: int
    _step_arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _step_passes = 0

    def __new__(cls: type[ReaderT], *args: Any, **kwargs: Any) -> ReaderT:
        # Done here so that subclasses need not call super().__init__().
        reader = super().__new__(cls)
        reader._step_uid = next(_uids) % (1 << UID_BITS)
        reader._step_arguments = args, kwargs
        return reader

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
        return False

    @property
    def endless(self) -> bool:
        """Whether an epoch never ends."""
        return False

    @property
    def splits_unevenly(self) -> bool:
        """Whether this step may leave one rank without rows while another has some."""
        return False

    @property
    def spec(self) -> Spec:
        """Each field's dtype, shape and nesting."""
        return self._probed_spec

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

    def preferred_worker(self, tickets: Chunk) -> int | None:
        """The worker that should load these tickets, for a reader that is faster when one worker sees them all."""
        return None

    def source_cursor(self, cursor: int) -> int | None:
        """How far the only source has been used up when this reader is at `cursor`, if that follows from it."""
        return None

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
        return str(vars(self).get("_config_label", type(self).__name__))

    def named(self: ReaderT, label: str) -> ReaderT:
        vars(self)["_config_label"] = label
        return self

    @property
    def chunk_rows(self) -> int:
        return 1 if self.batched else 32

    @cached_property
    def salt(self) -> int:
        """Sets this step's draws apart from those of others. Adding a step of another class leaves it as it is."""
        return derive(type(self).__name__, sum(type(step) is type(self) for step in self.walk()))

    def walk(self) -> Iterator["ReaderBase"]:
        """The whole chain, from the file readers to this step."""
        for source in self.upstream:
            yield from source.walk()
        yield self

    def by_uid(self) -> dict[int, "ReaderBase"]:
        return {step._step_uid: step for step in self.walk()}

    def probe(self) -> list[Sample]:
        """A few good rows from the start, read in this process and outside of any pass."""
        run, runner = Run(Epoch(), probing=True), TaskRunner(self.by_uid())
        samples: list[Sample] = []
        first_failure = None
        rows = 1 if self.batched else _PROBED_ROWS
        for tickets in itertools.islice(self.tickets(run, 0, rows), _MOST_PROBES):
            outcome = runner.perform(run.task(self, tickets))
            samples.extend(outcome.chunk.samples())
            first_failure = first_failure or outcome.failure
            if len(samples) >= rows or (outcome.failure and not outcome.failure.skippable):
                break
        if first_failure and not samples:
            raise first_failure.exception()
        return samples

    @cached_property
    def _probed_spec(self) -> Spec:
        return infer_spec(self.probe())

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
        run = Run(Epoch(0, self._step_passes))
        self._step_passes += 1
        return (row for _, row in rows_of(self, run, 0))


def known_length(reader: ReaderBase, epoch: Epoch) -> int:
    length = reader.row_count(epoch)
    if length is None:
        raise UnknownLengthError(
            "This reader's length is unknown: it reads a stream, drops samples or never ends. "
            "Count while iterating, or fix the number of steps with `repeat` and `take`."
        )
    return length


def blocks_of(reader: ReaderBase) -> Indices | None:
    """A reader's `block_starts`, without those of empty blocks. A user's class may keep a value under that name."""
    starts = reader.block_starts() if callable(reader.block_starts) else None
    if starts is None or not reader.indexed or reader.endless:
        return None
    # Not by np.unique, for which each worker would import numpy.ma.
    starts = np.sort(np.append(0, np.asarray(starts, np.int64).clip(0)))
    starts = starts[(np.diff(starts, prepend=-1) > 0) & (starts < reader.ticket_count(Epoch()))]
    return starts if len(starts) else None


class DecoratedReader(ReaderBase):
    """Wraps a reader, and passes on its rows, spec and length unless a subclass changes them."""

    source: ReaderBase

    def __new__(cls: type[ReaderT], *args: Any, **kwargs: Any) -> ReaderT:
        reader = ReaderBase.__new__(cls, *args, **kwargs)
        source = args[0] if args else kwargs.get("source")
        if args or "source" in kwargs:  # Unpickling passes no arguments.
            require(isinstance(source, ReaderBase), f"{cls.__name__} wraps a reader, not {type(source).__name__}.")
            vars(reader)["source"] = source
        return reader

    def __init__(self, source: ReaderBase) -> None:
        """The first argument becomes `self.source`, whether or not a subclass calls this."""

    @classmethod
    def collects(cls, source: ReaderBase) -> bool:
        """Whether this step needs finished, good rows, so that `on_error` has to act before it."""
        return False

    @property
    def upstream(self) -> Sequence[ReaderBase]:
        return (self.source,)

    @property
    def indexed(self) -> bool:
        return self.source.indexed

    @property
    def lossy(self) -> bool:
        return self.source.lossy

    @property
    def deferred(self) -> bool:
        return self.source.deferred

    @property
    def batched(self) -> bool:
        return self.source.batched

    @property
    def endless(self) -> bool:
        return self.source.endless

    @property
    def spec(self) -> Spec:
        return self.source.spec

    def ticket_count(self, epoch: Epoch) -> int:
        return self.source.ticket_count(epoch)

    def row_count(self, epoch: Epoch) -> int | None:
        return super().row_count(epoch) if self.indexed else self.source.row_count(epoch)

    def block_starts(self) -> Indices | None:
        return None if self.batched else blocks_of(self.source)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        return super().tickets(run, start, rows) if self.indexed else run.tickets(self.source, start, rows)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, tickets)


class Reorder(DecoratedReader):
    """A step that is index arithmetic on an indexed source. On a stream it rearranges `tickets` instead."""

    def block_starts(self) -> Indices | None:
        return None

    def route(self, tickets: Chunk, epoch: Epoch) -> Chunk:
        """These tickets with the source's indices in place of this reader's."""
        raise NotImplementedError

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return job.load(self.source, self.route(tickets, job.epoch) if self.indexed else tickets)


class Collector(DecoratedReader):
    """A step that works on finished rows, in the calling process: its `tickets` draws on `run.results`."""

    @classmethod
    def collects(cls, source: ReaderBase) -> bool:
        return True

    @property
    def indexed(self) -> bool:
        return False

    @property
    def lossy(self) -> bool:
        return False

    @property
    def deferred(self) -> bool:
        return False

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        return tickets
