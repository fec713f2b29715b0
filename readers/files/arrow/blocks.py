"""The decoded blocks that one process has open."""

from collections.abc import Callable, Iterable
from typing import Any

from ...errors import DataError
from .decoded import Block, encoded
from .store import BlockStore

_MOST_OPEN, _FREELY_OPEN_BYTES = 2048, 16 << 20


class OpenBlocks:
    """Keeps one window of blocks open, and the store at two windows or `cache_bytes`, whichever is more."""

    def __init__(self, window: int, cache_bytes: int) -> None:
        self.window, self.cache_bytes, self.store = window, cache_bytes, BlockStore()
        #: In the order of their last use. A block that cannot be decoded is remembered too.
        self._open: dict[int, Block | DataError] = {}
        self.bytes = 0
        #: The blocks that this process has decoded, until the reader takes them to judge the order.
        self.decoded: list[int] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}, "bytes": 0, "decoded": []}

    def get(self, numbers: list[int], decode: Callable[[int], Iterable[Any]]) -> list[Block | DataError]:
        found = {number: block for number in numbers if (block := self._open.pop(number, None)) is not None}
        self._open.update(found)
        if len(found) < len(numbers):
            decoded = len(self.decoded)
            absent = [number for number in numbers if number not in found]
            for number, block, made in self.store.fetch(absent, lambda number: encoded(decode(number)), Block):
                found[number] = self._open[number] = block
                self.decoded.extend([number] * made)
            if len(self.decoded) > decoded:
                self.store.trim(2 * self.window, self.cache_bytes)
            self._forget_oldest(max(self.window, len(numbers)))
        return [found[number] for number in numbers]

    def _forget_oldest(self, least: int) -> None:
        kept: list[tuple[int, Block | DataError]] = []
        size = 0
        for number, block in reversed(list(self._open.items())):
            length = block.size if isinstance(block, Block) else 0
            if len(kept) >= least and (size + length > _FREELY_OPEN_BYTES or len(kept) >= _MOST_OPEN):
                break
            kept.append((number, block))
            size += length
        self._open, self.bytes = dict(reversed(kept)), size

    def close(self) -> None:
        self._open, self.bytes = {}, 0
        self.store.clear()
