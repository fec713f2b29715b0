"""Messages and memory between two processes on Linux and macOS. `system` describes the interface."""

import array
import errno
import mmap
import os
import socket
import struct
from collections.abc import Sequence

from .posix_files import anonymous_file

_HEADER = struct.Struct("<I")
_MOST_DESCRIPTORS = 4
#: Room for the most tasks that a worker is given. Linux has it by default, and macOS has 8 KiB.
_BUFFER_BYTES = 200 << 10


class SharedMemory:
    """Its pages take up memory only once they are written."""

    def __init__(self, size: int, content: bytes = b"") -> None:
        self.descriptor = anonymous_file()
        try:
            if content:
                with open(self.descriptor, "wb", closefd=False) as file:
                    file.write(content)
            if size > len(content):
                os.ftruncate(self.descriptor, size)
        except OSError:
            self.close()
            raise

    @classmethod
    def _received(cls, descriptor: int) -> "SharedMemory":
        memory = cls.__new__(cls)
        memory.descriptor = descriptor
        return memory

    def map(self, access: int = mmap.ACCESS_WRITE) -> mmap.mmap:
        return mmap.mmap(self.descriptor, 0, access=access)

    def close(self) -> None:
        os.close(self.descriptor)


class Link:
    """One end of a socket pair."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever default timeout the program has set.
        for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            if end.getsockopt(socket.SOL_SOCKET, buffer) < _BUFFER_BYTES:
                end.setsockopt(socket.SOL_SOCKET, buffer, _BUFFER_BYTES)
        self.socket = end

    def send(self, body: bytes, memories: Sequence[SharedMemory] = ()) -> None:
        """ConnectionError: the peer is gone."""
        descriptors = [memory.descriptor for memory in memories]
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        self.socket.sendmsg([_HEADER.pack(len(body)) + body], rights, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> tuple[bytes, list[SharedMemory]]:
        """The caller closes the memories. EOFError: the peer is gone."""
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
        body = self.socket.recv(length, socket.MSG_WAITALL) if length else b""
        return body, list(map(SharedMemory._received, descriptors))

    def close(self) -> None:
        self.socket.close()
