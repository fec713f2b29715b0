"""Messages and memory between two processes on Linux and macOS. `system` describes the interface."""

import array
import contextlib
import errno
import mmap
import os
import socket
import struct
import sys
from collections import deque
from collections.abc import Sequence

from .posix_files import anonymous_file

#: A message's length, and how many its sender has received.
_HEADER = struct.Struct("<IQ")
#: macOS may lose a descriptor that is closed while it is on its way (CPython's bpo-14669).
_KEEPS_UNTIL_RECEIVED = sys.platform == "darwin"
_ROOM_FOR_DESCRIPTORS = socket.CMSG_LEN(4 * array.array("i").itemsize)
_TRUNCATED, _QUIETLY = int(socket.MSG_CTRUNC), int(getattr(socket, "MSG_NOSIGNAL", 0))
#: Room for the most tasks that a worker is given. Linux has it by default, and macOS has 8 KiB.
_BUFFER_BYTES = 200 << 10
MEMORY_HAS_NAMES = os.path.isdir("/proc/self/fd")
Name = tuple[str, int]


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

    def map_with_name(self) -> tuple[mmap.mmap, Name | None]:
        """The name goes by the descriptor that `mmap` keeps for itself, which is the lowest free one."""
        status = os.fstat(self.descriptor)
        os.close(kept := os.dup(self.descriptor))
        mapping = self.map()
        with contextlib.suppress(OSError):  # Another thread may have come in between.
            if os.stat(path := f"/proc/{os.getpid()}/fd/{kept}").st_ino == status.st_ino:
                return mapping, (path, status.st_ino)
        return mapping, None

    def close(self) -> None:
        os.close(self.descriptor)


def map_by_name(name: Name, access: int) -> mmap.mmap:
    path, inode = name
    if os.stat(path).st_ino != inode:
        raise FileNotFoundError(path)
    with open(path, "r+b", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=access)


class Link:
    """One end of a socket pair."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever default timeout the program has set.
        for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            if end.getsockopt(socket.SOL_SOCKET, buffer) < _BUFFER_BYTES:
                end.setsockopt(socket.SOL_SOCKET, buffer, _BUFFER_BYTES)
        self.socket, self._sent, self._received = end, 0, 0
        #: Descriptors on their way, each with its message's number.
        self._kept: deque[tuple[int, int]] = deque()

    def send(self, body: bytes, memories: Sequence[SharedMemory] = ()) -> None:
        """ConnectionError: the peer is gone."""
        descriptors = [memory.descriptor for memory in memories]
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        self.socket.sendmsg([_HEADER.pack(len(body), self._received) + body], rights, _QUIETLY)
        self._sent += 1
        if _KEEPS_UNTIL_RECEIVED:
            self._kept.extend((self._sent, os.dup(descriptor)) for descriptor in descriptors)

    def _release(self, arrived: int) -> None:
        while self._kept and self._kept[0][0] <= arrived:
            os.close(self._kept.popleft()[1])

    def receive(self) -> tuple[bytes, list[SharedMemory]]:
        """The caller closes the memories. EOFError: the peer is gone."""
        try:
            header, attached, flags, _ = self.socket.recvmsg(_HEADER.size, _ROOM_FOR_DESCRIPTORS)
        except ConnectionError:
            raise EOFError from None
        if not header:
            raise EOFError
        descriptors = array.array("i", b"".join(data for _, kind, data in attached if kind == socket.SCM_RIGHTS))
        if flags & _TRUNCATED:
            for descriptor in descriptors:
                os.close(descriptor)
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        length, arrived = _HEADER.unpack(header)
        self._received += 1
        self._release(arrived)
        body = self.socket.recv(length, socket.MSG_WAITALL) if length else b""
        return body, list(map(SharedMemory._received, descriptors))

    def close(self) -> None:
        self._release(self._sent)
        self.socket.close()
