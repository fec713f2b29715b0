"""Messages between the parent and one worker."""

import array
import errno
import os
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any

from .memory import anonymous_file, mapped

_HEADER = struct.Struct("<I")
_LONGEST_INLINE = 2048
_MOST_DESCRIPTORS = 4
FEWER_DESCRIPTORS = "Each prefetched task needs an open file. Raise `ulimit -n`, or lower num_workers or prefetch."


class Channel:
    """One end of a socket pair.

    A long message travels as a shared file. So every write is short and whole: neither side can block on a
    busy peer, or be left with half a message by a killed one.
    """

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever default timeout the program has set.
        self.socket = end

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message, protocol=5)
        if len(body) <= _LONGEST_INLINE:
            self._write(_HEADER.pack(len(body)) + body, descriptors)
            return
        with open(anonymous_file(), "wb") as file:
            file.write(body)
            file.flush()
            self._write(_HEADER.pack(0), [*descriptors, file.fileno()])

    def _write(self, data: bytes, descriptors: Sequence[int]) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        self.socket.sendmsg([data], rights, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> tuple[Any, list[int]]:
        """The next message and its descriptors, which the caller closes. EOFError: the peer is gone."""
        try:
            header, descriptors, flags, _ = socket.recv_fds(self.socket, _HEADER.size, _MOST_DESCRIPTORS)
        except ConnectionError:
            raise EOFError from None
        if not header:
            raise EOFError
        if flags & socket.MSG_CTRUNC:
            for descriptor in descriptors:
                os.close(descriptor)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        (length,) = _HEADER.unpack(header)
        if length:
            return pickle.loads(self.socket.recv(length, socket.MSG_WAITALL)), descriptors
        with mapped(descriptors.pop()) as body:
            return pickle.loads(body), descriptors
