"""Keeps what the steps before it made."""

import itertools
import math
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import rules
from ...base import DecoratedReader, ReaderBase
from ...engine import Chunk, Epoch, Indices, Job, Traits, note, walk
from ...engine.origins import origin_codes
from ...engine.tally import Report
from ...errors import ConfigError, log, require
from ..branches import merged
from . import opened_files
from .contents import Unidentifiable
from .identity import identity
from .inventory import remember
from .jobs import Comparing, Locating, Watching

if TYPE_CHECKING:
    from .store import Store

#: A stream's length is unknown. Slots that stay unused take no room.
_STREAM_SLOTS = 1 << 24


class Cache(DecoratedReader):
    """Keeps what the steps before it make of each source sample. Those steps must not be random.

    A cache on disk serves all ranks and later runs, until the data or the steps change. `feedline cache` lists and
    removes its files.

    Args:
        path: A local folder. Without one, the cache lies in memory that all workers share.
        max_gb: The most that is kept. The remaining samples are made anew in each epoch.
        check_data: Read each raw sample and compare it, to notice changed data. False helps on slow storage.
        shared: Let other users of the machine read the files.

    Example:
        - cache: {path: data/cache, max_gb: 20}
    """

    traits = Traits(neutral=True, stores=True)

    def __init__(
        self,
        source: ReaderBase,
        path: str | os.PathLike[str] | None = None,
        max_gb: float = 4.0,
        check_data: bool = True,
        shared: bool = False,
    ) -> None:
        require(0 < max_gb < math.inf, f"max_gb must be a number above 0, not {max_gb!r}.")
        require(path is None or "://" not in os.fspath(path), "cache's path must be a local folder, not a URL.")
        if reason := rules.why_not_cacheable(source):
            raise ConfigError(reason)
        self.folder = None if path is None else os.path.abspath(os.path.expanduser(path))
        self.shared = shared
        self.limit = int(max_gb * 1e9)
        self._finder = Comparing if self.folder and check_data else Locating
        self._name: str | None = ""
        try:
            self._name = identity(source, check_data) if self.folder else ""
        except Unidentifiable as error:
            self._name = None
            log.warning(
                "Nothing is cached in %s: %s, so this job's values cannot be told from another's. Make that object "
                "when it is first used, from options that name it, or leave out path to cache in memory.",
                self.folder,
                error,
            )
        self._guards = [step for step in walk(source) if step.traits.guards]
        self._store: Store | None = None
        # Each file reader has a range of slots, found by the origin code of its first sample.
        files = [step for step in walk(source) if not step.upstream]
        require(
            len({step.facts.uid for step in files}) == len(files),
            "cache cannot tell two uses of one file reader apart. Put a cache in each of the readers.",
        )
        # An epoch of record files may be a part of them, and another part each time.
        sizes = [f.facts.known.get("records") or f.ticket_count(Epoch()) if f.indexed else _STREAM_SLOTS for f in files]
        codes = [int(origin_codes(step.facts.uid, np.zeros(1, np.int64))[0]) for step in files]
        self._ranges = np.array(sorted(zip(codes, itertools.accumulate([0, *sizes]), sizes, strict=False))).T

    @property
    def store(self) -> "Store":
        if self._store is None:
            from .store import Store  # It imports msgpack.

            self._store = Store(int(self._ranges[2].sum()), self.limit, self.folder, self._name or "", self.shared)
            if self.folder:
                remember(self.folder)
        return self._store

    def reinit(self) -> None:
        if self._name is not None:
            self.store.touch()  # It must exist before the workers do.
        super().reinit()

    def close(self) -> None:
        self._store = None
        super().close()

    def _slots(self, origins: Indices) -> Indices:
        """-1 for a record that lies too far into its stream."""
        codes, starts, sizes = self._ranges[:, np.searchsorted(self._ranges[0], origins, side="right") - 1]
        return np.where(origins - codes < sizes, origins - codes + starts, -1)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self._name is None:
            return job.load(self.source, tickets)
        # What fails here becomes a miss, and is reported when it fails again.
        located = self._finder.of(replace(job, failures=[], report=Report())).load(self.source, tickets)
        slots, checks = self._slots(located.origins), located.columns.get("check", [])
        found = self.store.get(slots, list(checks))
        found = list(map(opened_files.if_current, found)) if self.folder else found
        samples: list[Any] = [sample for sample in found if sample is not None]
        for guard in self._guards if samples else ():
            guard.count(located.take(slice(len(samples))), 0, job)
        if len(samples) == len(tickets):
            return located.with_samples(samples)
        hits = located.take([row for row, sample in enumerate(found) if sample is not None]).with_samples(samples)
        with opened_files.watched(bool(self.folder)) as opened:
            made = Watching.of(job).load(self.source, tickets.take(~np.isin(tickets.positions, hits.positions)))
        places = dict(zip(located.origins.tolist(), zip(slots.tolist(), checks, strict=True), strict=True))
        kept, _ = job.each(self, made, lambda row: self._keep(made, row, places, opened))
        return merged([hits, kept])

    def _keep(self, made: Chunk, row: int, places: dict[int, tuple[int, int]], opened: dict[int, list[str]]) -> None:
        paths = opened.get(int(made.origins[row]), []) if self.folder else []
        place = places.get(int(made.origins[row]))  # None for a sample that was drawn to replace a bad one.
        if place is not None and (
            place[0] < 0 or not self.store.put(*place, opened_files.with_files(made.sample(row), paths))
        ):
            note("sample not cached, for lack of room (see max_gb)")
