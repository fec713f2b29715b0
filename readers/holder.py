"""What a training loop holds: a reader, and its place in the epochs."""

import itertools
import sys
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from . import rules, state
from .base import ReaderBase, known_length, one_pass
from .decorators.shard import follow_group
from .engine import Chunk, Epoch, Run, Sample, Spec, roles_of, with_roles
from .engine.looking import looking_run, set_workers
from .engine.run import Watch
from .engine.tally import Tally
from .errors import ReaderError, require, require_count
from .finding import origins_of, row_at
from .host.callers import is_sampling_indices, lightning_fit_loop
from .host.ranks import group_ranks


class ReaderHolder:
    """What a training loop iterates: each pass is one epoch. It can save and restore its position.

    Args:
        reader: The last step of a chain.
        seed: Decides every shuffle and random draw. Give all ranks the same one.
    """

    #: Only the holder of a PaddleOCR config has this: its text codec.
    char_ops: Any
    #: Set by a trainer's adapter, which checks the ranks against each other, and whose every pass is an epoch.
    ranks_checked = False
    #: Whether it feeds a training, whose ranks must share the data out evenly.
    training = False
    may_look = True

    def __init__(self, reader: ReaderBase, seed: int = 0) -> None:
        require_count("seed", seed, 0)
        self.seed = int(seed)
        self._watch = Watch()
        self._lock = threading.RLock()
        self._rows: Generator[tuple[int, Sample], None, None] | None = None
        self._hold(reader)

    def _hold(self, reader: ReaderBase) -> None:
        require(isinstance(reader, ReaderBase), f"A ReaderHolder holds a reader, not {type(reader).__name__}.")
        rules.require_free_names(reader)
        set_workers(reader, "")
        self.reader = reader
        self._chain: list[dict[str, Any]] | None = None
        self._tally = Tally()
        #: Whether the place was set or loaded, and nothing has been read since.
        self._placed = False
        self._group: tuple[int, int] | None = None
        self._go_to(Epoch(self.seed), 0)
        self._set_start()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_rows": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _lock=threading.RLock())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}, seed {self.seed}, epoch {self.epoch}: {self.reader!r}>"

    def _follow_group(self) -> None:
        """Trainers make the process group after the script has built its readers."""
        group = group_ranks()
        if group is None or group == self._group or group[1] == 1:
            return
        with self._lock:
            self._group = group
            # A loaded place counts the rows of the old shard, so it has to be loaded again.
            loaded = self.state_dict() if self._cursor and not self._started else None
            self._stop_reading()
            if follow_group(self.reader, group):
                self._chain = None
                self.reinit()
                if loaded is not None:
                    self.load_state_dict(loaded)

    def _go_to(self, epoch: Epoch, cursor: int) -> None:
        with self._lock:
            self._stop_reading()
            self._epoch, self._cursor = epoch, cursor
            self._started = self._ended = False
            self._pass = object()

    def _set_start(self) -> None:
        """The first pass from here may turn out to be only a look."""
        self._start: tuple[Epoch, int, bool] | None = self._epoch, self._cursor, self._placed
        self._delivered = 0

    def undo_look(self, batches: int) -> None:
        """If the first pass was left after one batch, as by `next(iter(reader))`, go back to where it began."""
        if not self._started:
            return
        start, self._start = self._start, None
        if start and batches == 1 and self.may_look:
            self._go_to(*start[:2])
            self._placed = start[2]

    def _stop_reading(self) -> None:
        if self._rows is not None:
            rows, self._rows = self._rows, None
            rows.close()

    # Reading

    def __iter__(self) -> Iterator[Any]:
        """The next epoch, or the rest of a restored one."""
        with self._lock:
            self._follow_group()
            self.undo_look(0 if self._ended else self._delivered)
            self.reinit()
            return self._deliver(self._pass, lightning_fit_loop(sys._getframe(1)) is not None)

    __call__ = __iter__

    def _deliver(self, this_pass: object, under_lightning: bool) -> Iterator[Any]:
        require(  # Not in `__iter__`, since Lightning would hide the error behind one of its own.
            not under_lightning,
            "A bare reader cannot tell where Lightning's training is, and would repeat or lose batches. "
            "Give `fit` a feedline.readers.pytorch.TorchLoader(reader).",
        )
        while True:
            with self._lock:
                if this_pass is not self._pass:
                    break
                batch = self.read_next()
                self._delivered += 1
            if batch is None:
                return
            yield batch
        raise ReaderError(
            "This pass was ended by a newer one, or by close() or load_state_dict(). "
            "For two passes at once, build two readers."
        )

    def read_next(self) -> Any:
        """The next batch. At the end of the epoch it returns None, until `reinit` or a new pass."""
        with self._lock:
            if not self._started:
                self._follow_group()
            return None if self._ended else self._next_batch()

    def _next_batch(self) -> Any:
        start = time.perf_counter()
        if not self._started and self.training and not self.ranks_checked:
            rules.check_ranks(self.reader)
        self._started, self._placed = True, False
        if self._rows is None:
            self._rows = self._read()
        try:
            self._cursor, batch = next(self._rows)
        except StopIteration:
            self._ended = True
            return None
        except BaseException:
            self._rows = None  # The cursor has not moved, so reading on tries the same batch again.
            raise
        if self._watch.observer is not None:
            self._watch.observer.waited(start, time.perf_counter(), batch)
        return batch

    def _read(self) -> Generator[tuple[int, Sample], None, None]:
        self._tally = Tally()
        return one_pass(self.reader, Run(self._epoch, self._tally, self._watch), self._cursor)

    def reinit(self) -> None:
        """Move on to the start of the next epoch, unless nothing of this one has been read."""
        if self._started:
            self._go_to(self._epoch.following(), 0)
            self._start = None

    def reset(self, reader: ReaderBase) -> None:
        """Hold another reader from now on, starting at epoch 0. The old one is closed."""
        self.close()
        self._hold(reader)

    def close(self) -> None:
        """Stop the workers and release files. Batches stay valid, and reading again starts new workers."""
        with self._lock:
            self._stop_reading()
            self._pass = object()
            self.reader.close()

    def __enter__(self) -> "ReaderHolder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What there is to know

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        require(
            not is_sampling_indices(sys._getframe(1)),
            "A reader is iterated, not indexed, so it is no map-style data set. In place of a DataLoader, use "
            "feedline.readers.pytorch.TorchLoader; in place of transformers.Trainer, "
            "feedline.readers.adapters.huggingface.Trainer.",
        )
        self._follow_group()
        return known_length(self._reader_for(self.epoch), Epoch(self.seed))

    def __bool__(self) -> bool:
        return True

    @property
    def spec(self) -> Spec:
        """Each field's dtype, shape and role, known before an epoch is read. None in a shape is a free dimension."""
        return with_roles((reader := self._reader_for(self.epoch)).spec, roles_of(reader))

    @property
    def epoch(self) -> int:
        """The number, from 0, of the epoch that is being read; between passes, of the next one. Set it to jump."""
        return self._epoch.number + self._ended

    @epoch.setter
    def epoch(self, number: int) -> None:
        require_count("epoch", number, 0)
        self._go_to(self._epoch.numbered(int(number)), 0)
        self._placed = True
        self._set_start()

    @property
    def bad_samples(self) -> dict[str, int]:
        """How many samples the latest pass has skipped or replaced so far, by reason."""
        return dict(self._tally.bad)

    @property
    def notes(self) -> dict[str, int]:
        """What steps have mended or left out in the latest pass, such as unknown characters, with counts."""
        return dict(self._tally.notes)

    @property
    def origins(self) -> list[str]:
        """Where each sample of the latest batch came from, such as `train.txt:17`."""
        return origins_of(self.reader, self._tally.sources)

    def batch_at(self, step: int, epoch: int = 0) -> Sample:
        """Batch number `step`, from 0, of that epoch. The reader's own position stays as it is."""
        return self._row_at(step, epoch)[1].sample(0)

    def origins_at(self, step: int, epoch: int = 0) -> list[str]:
        """Where each sample of that batch came from."""
        reader, row = self._row_at(step, epoch)
        return origins_of(reader, row.sources())

    def _row_at(self, step: int, number: int) -> tuple[ReaderBase, Chunk]:
        require_count("epoch", number, 0)
        self._follow_group()
        # An epoch that was resumed on other ranks has dealt out its samples anew.
        epoch = self._epoch if number == self._epoch.number else self._epoch.numbered(number)
        reader = self._reader_for(number)
        return reader, row_at(reader, looking_run(epoch), step)

    def _reader_for(self, epoch: int) -> ReaderBase:
        return self.reader

    # Saving and restoring

    def state_dict(self) -> dict[str, Any]:
        """The position of the next batch, as a small dict that JSON can hold."""
        if self._ended or (self.reader.indexed and 0 < self.reader.ticket_count(self._epoch) <= self._cursor):
            return state.save(*self._chain_in(self._epoch.number + 1), self._epoch.following(), 0)
        return state.save(*self._chain_in(self._epoch.number), self._epoch, self._cursor)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next pass continue with the batch that followed `state_dict`."""
        with self._lock:
            self._follow_group()
            self._go_to(*state.restore(self.reader, self._described(), self.seed, saved))
            self._placed = True
            if self._cursor or self._epoch.shard_offset:
                self._skip_spent_epoch()
            self._set_start()

    def _skip_spent_epoch(self) -> None:
        """A state from after the last batch belongs to the next epoch. Only reading may be able to tell."""
        if self.reader.indexed and not self.reader.lossy:
            spent = self._cursor >= self.reader.ticket_count(self._epoch)
        else:
            rows = self._read()
            first = list(itertools.islice(rows, 1))
            self._rows, spent = _resumed(first, rows), not first
        if spent:
            self._go_to(self._epoch.following(), 0)

    def _chain_in(self, epoch: int) -> tuple[ReaderBase, list[dict[str, Any]]]:
        return self.reader, self._described()

    def _described(self) -> list[dict[str, Any]]:
        if self._chain is None:
            self._chain = state.describe_chain(self.reader)
        return self._chain


def _resumed(
    first: list[tuple[int, Sample]], rest: Iterator[tuple[int, Sample]]
) -> Generator[tuple[int, Sample], None, None]:
    yield first.pop()
    yield from rest
