"""Messages between the parent and one worker."""

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any

from ..host.system import Link, SharedMemory
from .memory import mapped

_LONGEST_INLINE = 2048
_FEW, _LONGEST_BEHIND_FEW = 4, 15 << 10
FEWER_DESCRIPTORS = "Each prefetched task needs an open file. Raise `ulimit -n`, or lower num_workers or prefetch."


class Channel:
    """Values over a link.

    A long message travels as shared memory. So every write is short and whole: neither side can block on a
    busy peer, or be left with half a message by a killed one.
    """

    def __init__(self, link: Link) -> None:
        self._link = link

    def send(self, message: Any, memories: Sequence[SharedMemory] = ()) -> None:
        self.send_pickle(pickle.dumps(message, protocol=5), memories)

    def send_pickle(self, body: bytes, memories: Sequence[SharedMemory] = (), waiting: int | None = None) -> None:
        """`waiting` is how many earlier messages the peer may not have taken yet. Behind few, a longer one has room."""
        if len(body) <= (_LONGEST_INLINE if waiting is None or waiting >= _FEW else _LONGEST_BEHIND_FEW):
            self._link.send(body, memories)
            return
        with contextlib.closing(SharedMemory(len(body), body)) as memory:
            self._link.send(b"", [*memories, memory])

    def receive(self) -> tuple[Any, list[SharedMemory]]:
        """The next message and its memories, which the caller closes. EOFError: the peer is gone."""
        body, memories = self._link.receive()
        if body:
            return pickle.loads(body), memories
        with mapped(memories.pop()) as long_body:
            return pickle.loads(long_body), memories
