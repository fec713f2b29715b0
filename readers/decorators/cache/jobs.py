"""Two ways for `Cache` to run the steps before it: only as far as to learn the samples, and under watch."""

import io
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from ... import rules
from ...engine import Chunk, Epoch, Job, Step
from ...engine.job import generators_of
from ...errors import ConfigError, require
from ...file_reader import FileReader
from ...transform import Transform
from . import opened_files

T = TypeVar("T")


class _Variant(Job):
    """A job whose branches are of its own class."""

    @classmethod
    def of(cls, job: Job) -> Job:
        return cls(**vars(job))

    def with_own_failures(self) -> Job:
        return self.of(super().with_own_failures())

    def at(self, epoch: Epoch) -> Job:
        return self.of(super().at(epoch))


class _Unread(_Variant):
    """A file reader settles which samples its tickets mean, as `shuffle_files` does, but reads none of them."""

    def try_fast_path(self, step: Step, work: Callable[[], T | None]) -> Any:
        return {}

    def each_seeded(self, step: Step, chunk: Chunk, work: Callable[..., T], takes_rng: bool) -> Any:
        return chunk, [{}] * len(chunk)


class Locating(_Variant):
    """Follows tickets to their file reader and reads nothing. Rows have their keys, their origin and a `check`."""

    def load(self, reader: Step, tickets: Chunk) -> Chunk:
        while isinstance(reader, Transform) or reader.traits.guards:
            [reader] = reader.upstream
        if not len(tickets):
            return tickets.with_columns({})
        return self.checked(reader, tickets) if isinstance(reader, FileReader) else reader.load_rows(tickets, self)

    def checked(self, reader: FileReader, tickets: Chunk) -> Chunk:
        if reader.indexed:
            return reader.load_rows(
                tickets, _Unread.of(Job(**{**vars(self), "task": self.task._replace(row_by_row=True)}))
            ).with_columns({"check": [0] * len(tickets)})
        # Nothing says that a stream's n-th record is the same in each epoch.
        return tickets.with_columns({"check": list(map(_checksum, tickets.columns["record"]))})


class Comparing(Locating):
    """Also reads the raw samples, for their checksums, with the files that `read_file` adds to them."""

    def load(self, reader: Step, tickets: Chunk) -> Chunk:
        while (isinstance(reader, Transform) or reader.traits.guards) and not reader.traits.opens_files:
            [reader] = reader.upstream
        if not reader.traits.opens_files:
            return super().load(reader, tickets)
        return _with_checksums(Job(**vars(self)).load(reader, tickets))

    def checked(self, reader: FileReader, tickets: Chunk) -> Chunk:
        return _with_checksums(reader.load_rows(tickets, self))


def _with_checksums(chunk: Chunk) -> Chunk:
    return chunk.with_columns({"check": list(map(_checksum, chunk.samples()))})


def _checksum(value: Any) -> int:
    import google_crc32c

    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol=4)
    pickler.fast = True  # Without a memo, equal values give equal bytes.
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise ConfigError(f"cache cannot compare the file reader's samples ({error}). They must pickle.") from None
    return int(google_crc32c.value(file.getvalue()))


class Watching(_Variant):
    """Refuses users' code that draws random numbers, and notes the files that steps open for each sample."""

    def each(self, step: Step, chunk: Chunk, work: Callable[[int], T], copies: bool = True) -> tuple[Chunk, list[T]]:
        if step.upstream and not step.traits.opens_files:
            work = opened_files.noting(work, chunk, step.traits.users_code)
        return super().each(step, chunk, work, copies)

    def each_seeded(self, step: Step, chunk: Chunk, work: Callable[..., T], takes_rng: bool) -> tuple[Chunk, list[T]]:
        def watched(row: int, rng: Any) -> T:
            before = repr(rng.bit_generator.state)
            result = work(row, rng=rng)
            require(repr(rng.bit_generator.state) == before, rules.frozen_chance(step))
            return result

        done = super().each_seeded(step, chunk, watched if takes_rng else work, takes_rng)
        require(takes_rng or step.traits.chance == "none" or not generators_of(step).draws, rules.frozen_chance(step))
        return done
