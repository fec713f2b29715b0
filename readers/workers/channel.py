"""Messages between the parent and one worker."""

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any

from ..host.system import Link, SharedMemory
from .memory import mapped

_LONGEST_INLINE = 2048
FEWER_DESCRIPTORS = "Each prefetched task needs an open file. Raise `ulimit -n`, or lower num_workers or prefetch."


class Channel:
    """Values over a link.

    A long message travels as shared memory. So every write is short and whole: neither side can block on a
    busy peer, or be left with half a message by a killed one.
    """

    def __init__(self, link: Link) -> None:
        self._link = link

    def send(self, message: Any, memories: Sequence[SharedMemory] = ()) -> None:
        body = pickle.dumps(message, protocol=5)
        if len(body) <= _LONGEST_INLINE:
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
