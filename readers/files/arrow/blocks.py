"""The decoded blocks that one process has open."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from ...errors import DataError
from ...storage.block_store import BlockStore
from .decoded import Block, encoded

_MOST_OPEN, _FREELY_OPEN_BYTES = 2048, 16 << 20


class OpenBlocks:
    """Keeps one window of blocks open, and the store at two windows or `cache_bytes`, whichever is more."""

    def __init__(self, window: int, cache_bytes: int) -> None:
        self.window, self.cache_bytes, self.store = window, cache_bytes, BlockStore()
        #: In the order of their last use. A block that cannot be decoded is remembered too.
        self._open: OrderedDict[int, Block | DataError] = OrderedDict()
        self._lock = threading.Lock()
        self.bytes = 0
        #: The blocks that this process has decoded, until the reader takes them to judge the order.
        self.decoded: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": OrderedDict(), "bytes": 0, "decoded": [], "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def get(self, numbers: list[int], decode: Callable[[int], Iterable[Any]]) -> list[Block | DataError]:
        with self._lock:
            absent = [number for number in numbers if number not in self._open]
            for number, block, made in self.store.fetch(absent, lambda number: encoded(decode(number)), Block):
                self._open[number] = block
                self.bytes += getattr(block, "size", 0)
                self.decoded.extend([number] * made)
            for number in numbers:
                self._open.move_to_end(number)
            if absent:
                self.store.trim(2 * self.window, self.cache_bytes)
            least = max(self.window, len(numbers))
            while len(self._open) > least and (self.bytes > _FREELY_OPEN_BYTES or len(self._open) > _MOST_OPEN):
                self.bytes -= getattr(self._open.popitem(last=False)[1], "size", 0)
            return [self._open[number] for number in numbers]

    def close(self) -> None:
        self._open, self.bytes, self._lock = OrderedDict(), 0, threading.Lock()
        self.store.clear()
