"""Compressed shards as one stream, which the workers inflate.

A worker inflates a shard into the temporary folder, and notes where its records are. From then on the caller deals in
those places, and reads nothing. The notes stay in the user's cache, so a resumed pass opens no shard that is done.
The caller reads a shard itself where that cannot be, or where there are no workers. The stream is the same either way.
"""

import array
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..engine import Chunk, Epoch, Indices, Job, Run, is_built_in, numbered, permute
from ..engine.given_tasks import WithTasks
from ..engine.run import in_this_process
from ..errors import ReaderError, require_count, warn_once
from ..file_reader import FileReader, stamped
from ..host.system import read_at
from ..storage.block_store import BlockStore, NoRoomError
from ..storage.offsets import cached_offsets, known_offsets
from ..storage.ranges import RangeFile
from ..storage.scanning import REMARK, Found

CACHE_MB = 8192
#: A file's number, the record's number in it, and the record. In a ticket the last may be its place instead:
#: `Found`'s offset and length, and the start and size of its bytes in the inflated file.
Record = tuple[int, int, Any]
_MOST_AHEAD, _USUAL_GROWTH, _MOST_KEPT_NOTES = 32, 4.0, 1 << 18
_WRITTEN_BYTES, _HEAVIEST_CHUNK = 1 << 20, 32 << 20


class ShardStream(FileReader):
    """Subclasses call `_set_shards`, and define `_shard_records`. They may be indexed instead."""

    shuffle_files: bool

    def _set_shards(self, files: Sequence[RangeFile], packed: Sequence[object], kind: str, cache_mb: int) -> None:
        """`kind` names all that decides what the records of a file are."""
        require_count("cache_mb", cache_mb, 0)
        self._shards, self._packed, self._notes_kind = files, list(map(bool, packed)), f"inflated-{kind}"
        self._store = BlockStore() if any(packed) else None
        self._room, self._small_notes = 0, dict[int, Indices]()
        with suppress(OSError):
            self._room = min(cache_mb << 20, shutil.disk_usage(tempfile.gettempdir()).free // 4) if any(packed) else 0

    def _shard_records(self, which: int) -> Iterator[Found]:
        raise NotImplementedError

    def _remark(self, which: int, offset: int, remark: int) -> None:
        """Deal with a place that is marked with `REMARK`, or a number below it."""

    def _order(self, epoch: Epoch) -> Indices:
        order = np.arange(len(self._shards))
        return permute(order, len(order), epoch.key(self.salt, "files")) if self.shuffle_files else order

    def _stretch(self, epoch: Epoch) -> tuple[list[int], int, int | None]:
        """The files of an epoch, and from where to where their records count."""
        return self._order(epoch).tolist(), 0, None

    def close(self) -> None:
        for file in self._shards:
            file.close()
        if self._store is not None:
            self._store.clear()

    # In the caller

    def records(self, epoch: Epoch) -> Iterator[Record]:  # type: ignore[override]
        order, first, end = self._stretch(epoch)
        records = (record for which in order for record in self._counted(which, self._shard_records(which)))
        return itertools.islice(records, first, end)

    def detach(self, record: Record) -> tuple[Any, int]:
        return record, len(record[2].data)

    def tickets(self, run: Run, start: int, rows: int) -> Iterator[Chunk]:
        if self.indexed or run.probing or not self._room or not is_built_in(type(self).records):
            return super().tickets(run, start, rows)
        order, first, end = self._stretch(run.epoch)
        records = itertools.islice(itertools.chain.from_iterable(self._by_shard(run, order)), first, end)
        return numbered(self._chunks(records, run.epoch, rows), start)

    def _chunks(self, records: Iterator[Record], epoch: Epoch, rows: int) -> Iterator[Chunk]:
        count, pulled, held, error = 0, list[Record](), 0, None

        def chunk() -> Chunk:
            tickets = Chunk.tickets(np.arange(count, count + len(pulled)))
            return stamped(self, tickets, epoch).with_columns({"record": pulled})

        try:
            for record in records:
                pulled.append(record)
                held += record[2][1]
                if len(pulled) == rows or held > _HEAVIEST_CHUNK:
                    yield chunk()
                    count, pulled, held = count + len(pulled), [], 0
        except Exception as raised:  # The records before it are delivered first.
            error = raised
        yield chunk()
        if error is not None:
            raise error

    def _counted(self, which: int, found: Iterable[Any]) -> Iterator[Record]:
        numbers = itertools.count()
        for item in found:
            if item[1] <= REMARK:
                self._remark(which, item[0], item[1])
            else:
                yield which, next(numbers), item

    def _by_shard(self, run: Run, order: list[int]) -> Iterator[Iterator[Record]]:
        begun: dict[int, Any] = {}
        growth = _USUAL_GROWTH
        for at, which in enumerate(order):
            if (original := self._shards[which].original) is not None:
                original.check()
            table = self._notes(which) if self._fits(which) and which not in begun else None
            if table is None and self._fits(which) and run.executor is not in_this_process:
                if which not in begun:  # Few at first, since the pass may be a short look.
                    ahead = self._within_room(order[at + 1 : at + min(2 * at + 2, _MOST_AHEAD)], growth)
                    group = list(dict.fromkeys([which, *(n for n in ahead if self._notes(n) is None)]))
                    begun = dict.fromkeys(group, self._in_workers(run, group))
                table = next(begun.pop(which))
            if table is None or (size := int(table[:, 2].sum())) > self._room // 4:
                yield self._counted(which, self._noted(which, self._shard_records(which)))
                continue
            growth, ends = size / max(self._shards[which].size, 1), np.cumsum(table[:, 2])
            for offset, remark, _ in table[table[:, 1] <= REMARK].tolist():
                self._remark(which, offset, remark)
            places = np.column_stack([table[:, :2], ends - table[:, 2], table[:, 2]])[table[:, 1] > REMARK]
            parts = (places[first : first + 4096].tolist() for first in range(0, len(places), 4096))
            yield zip(itertools.repeat(which), itertools.count(), itertools.chain.from_iterable(parts))

    def _in_workers(self, run: Run, group: list[int]) -> Iterator[Indices | None]:
        """Each shard's notes. The tasks go to this reader, with tickets of their own kind."""
        tickets = [Chunk.tickets(np.array([0])).with_columns({"shard": [which]}) for which in group]
        step: Any = WithTasks(self, iter(tickets), relayed=False)
        for chunk, *_ in run.executor(run, step, 0, 1):
            yield np.frombuffer(chunk.columns["notes"][0], np.int64).reshape(-1, 3) if len(chunk) else None

    def _fits(self, which: int) -> bool:
        return self._packed[which] and self._shards[which].size <= self._room // 4

    def _within_room(self, shards: Sequence[int], growth: float) -> list[int]:
        fitting = list(filter(self._fits, shards))
        totals = itertools.accumulate(self._shards[which].size * growth for which in fitting)
        return [which for which, total in zip(fitting, totals, strict=True) if total <= self._room // 2]

    def _notes(self, which: int) -> Indices | None:
        """For each record: its offset, its length, and how many of its bytes were kept."""
        if (notes := self._small_notes.get(which)) is None:
            notes = known_offsets(self._shards[which], self._notes_kind, 3)
            if notes is not None and len(notes) * len(self._shards) <= _MOST_KEPT_NOTES:
                self._small_notes[which] = notes
        return notes

    def _noted(self, which: int, found: Iterator[Found], notes: "array.array[int] | None" = None) -> Iterator[Found]:
        if not self._fits(which):
            yield from found
            return
        notes = array.array("q") if notes is None else notes
        for item in found:
            notes.extend((item.offset, item.length, len(item.data)))
            yield item
        cached_offsets(self._shards[which], self._notes_kind, 3, lambda: [notes])

    # In the workers

    def _inflated(self, which: int, notes: "array.array[int] | None" = None) -> Iterator[bytearray]:
        pending, size = bytearray(), 0
        for item in self._noted(which, self._shard_records(which), notes):
            pending += item.data
            if len(pending) > _WRITTEN_BYTES:
                if (size := size + len(pending)) > self._room // 4:
                    raise NoRoomError(f"{self._shards[which].name} inflates to more than a quarter of cache_mb.")
                yield pending
                pending = bytearray()
        yield pending

    def _answer(self, tickets: Chunk) -> Chunk:
        """A shard's notes, or else no row: the caller then reads it, and meets its error at the right place."""
        assert self._store is not None
        [which], notes = tickets.columns["shard"], array.array("q")
        with suppress(ReaderError, OSError):
            made = self._store.prepare(which, lambda _: self._inflated(which, notes))
            self._store.trim(4, self._room)
            if made and notes:
                return tickets.with_columns({"notes": [notes.tobytes()]})
        return tickets.take(slice(0))

    def _filled(self, records: Sequence[Record], job: Job) -> list[Record]:
        """With the records in place of their places."""
        filled, rows = list(records), dict[int, list[int]]()
        for row, (which, _, found) in enumerate(records):
            if not isinstance(found, Found):
                rows.setdefault(which, []).append(row)
        for which, own in rows.items():
            places = [records[row][2] for row in own]
            for row, place, data in zip(own, places, self._contents(which, places, job), strict=True):
                filled[row] = which, records[row][1], Found(place[0], place[1], data)
        return filled

    def _contents(self, which: int, places: list[list[int]], job: Job) -> list[bytes]:
        def read(path: str) -> list[bytes]:
            with open(path, "rb", buffering=0) as file:
                return [read_at(file.fileno(), size, start) if size else b"" for _, _, start, size in places]

        assert self._store is not None
        try:
            if not self._store.has(which):
                self._inflate_ahead(which, job.epoch)
            [(_, contents, _)] = self._store.fetch([which], self._inflated, read)
        except NoRoomError as error:
            warn_once(("inflated", self.facts.uid), f"{error} Until then, shards are inflated again and again.")
            wanted = {(place[0], place[1]) for place in places}
            found = itertools.takewhile(lambda item: item.offset <= max(wanted)[0], self._shard_records(which))
            by_place = {item[:2]: item.data for item in found if item[:2] in wanted}
            return [by_place[place[0], place[1]] for place in places]
        if isinstance(contents, Exception):
            raise contents
        return contents

    def _inflate_ahead(self, which: int, epoch: Epoch) -> None:
        """While another worker inflates this shard, this one takes a later one."""
        assert self._store is not None
        order, notes = self._order(epoch).tolist(), self._notes(which)
        growth = _USUAL_GROWTH if notes is None else int(notes[:, 2].sum()) / self._shards[which].size
        later = order[order.index(which) + 1 :][:_MOST_AHEAD]
        for other in self._within_room(later, growth):
            if self._store.prepare(which, self._inflated):
                break
            with suppress(ReaderError, OSError):
                self._store.prepare(other, self._inflated)
        self._store.trim(4, self._room)

    def load_rows(self, tickets: Chunk, job: Job) -> Chunk:
        if self.indexed:
            return super().load_rows(tickets, job)
        if "shard" in tickets.columns:
            return self._answer(tickets)
        if is_built_in(type(self).records):
            tickets = tickets.with_columns({"record": self._filled(tickets.columns["record"], job)})  # type: ignore[arg-type]
        return self._parsed(tickets, job)

    def _parsed(self, tickets: Chunk, job: Job) -> Chunk:
        return super().load_rows(tickets, job)
