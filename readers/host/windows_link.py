"""Messages and memory between two processes on Windows. `system` describes the interface."""

import contextlib
import errno
import marshal
import mmap
import secrets
import sys
from collections.abc import Sequence

assert sys.platform == "win32"  # Type checkers on other systems stop here.
# ruff: noqa: E402

import _winapi
from multiprocessing.connection import PipeConnection
from multiprocessing.reduction import duplicate

#: Room for the most tasks that a worker is given. The pipes of `multiprocessing` have 8 KiB.
_BUFFER_BYTES = 1 << 20
_ERROR_COMMITMENT_LIMIT = 1455
MEMORY_HAS_NAMES = True
Name = tuple[str, int]


class SharedMemory:
    """A section of the paging file. `mmap` can only find it by a name, which lasts as long as any handle to it."""

    def __init__(self, size: int, content: bytes = b"") -> None:
        self.name, self.size = f"feedline-{secrets.token_hex(16)}", size
        try:
            self.handle = _winapi.CreateFileMapping(
                _winapi.INVALID_HANDLE_VALUE, _winapi.NULL, _winapi.PAGE_READWRITE, *divmod(size, 1 << 32), self.name
            )
        except OSError as error:
            raise (
                OSError(errno.ENOMEM, error.strerror) if error.winerror == _ERROR_COMMITMENT_LIMIT else error
            ) from None
        if content:
            with self.map() as memory:
                memory.write(content)

    @classmethod
    def _received(cls, name: str, size: int, handle: int) -> "SharedMemory":
        memory = cls.__new__(cls)
        memory.name, memory.size, memory.handle = name, size, handle
        return memory

    def map(self, access: int = mmap.ACCESS_WRITE) -> mmap.mmap:
        return mmap.mmap(-1, self.size, self.name, access)

    def map_with_name(self) -> tuple[mmap.mmap, Name | None]:
        return self.map(), (self.name, self.size)

    def close(self) -> None:
        _winapi.CloseHandle(self.handle)


def map_by_name(name: Name, access: int) -> mmap.mmap:
    return mmap.mmap(-1, name[1], name[0], access)


class Link:
    """One end of a pipe. The peer gets its own handle to each memory, which so outlasts a sender that dies."""

    def __init__(self, pipe: int, peer: int) -> None:
        self.connection, self._peer = PipeConnection(pipe), peer

    def send(self, body: bytes, memories: Sequence[SharedMemory] = ()) -> None:
        """ConnectionError: the peer is gone."""
        try:
            attached = [(memory.name, memory.size, duplicate(memory.handle, self._peer)) for memory in memories]
        except PermissionError:
            raise BrokenPipeError from None
        self.connection.send_bytes(marshal.dumps((body, attached)))

    def receive(self) -> tuple[bytes, list[SharedMemory]]:
        """The caller closes the memories. EOFError: the peer is gone."""
        try:
            body, attached = marshal.loads(self.connection.recv_bytes())
        except ConnectionError:
            raise EOFError from None
        return body, [SharedMemory._received(*memory) for memory in attached]

    def close(self) -> None:
        """Messages that were never read have left handles in this process."""
        with self.connection, contextlib.suppress(EOFError, OSError):
            while self.connection.poll():
                for memory in self.receive()[1]:
                    memory.close()


def pipe_to(process: int) -> tuple[int, int]:
    """The two ends of a pipe of messages: a handle in this process, and one in that."""
    name = rf"\\.\pipe\feedline-{secrets.token_hex(16)}"
    near = _winapi.CreateNamedPipe(
        name,
        _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE,
        _winapi.PIPE_TYPE_MESSAGE | _winapi.PIPE_READMODE_MESSAGE,
        1,  # No second client can connect.
        _BUFFER_BYTES,
        _BUFFER_BYTES,
        _winapi.NMPWAIT_WAIT_FOREVER,
        _winapi.NULL,
    )
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    far = _winapi.CreateFile(
        name, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, _winapi.FILE_FLAG_OVERLAPPED, _winapi.NULL
    )
    try:
        _winapi.SetNamedPipeHandleState(far, _winapi.PIPE_READMODE_MESSAGE, None, None)
        _winapi.ConnectNamedPipe(near, overlapped=True).GetOverlappedResult(True)
        with contextlib.suppress(PermissionError):  # It has died already, so the near end will find the pipe closed.
            return near, duplicate(far, process)
        return near, 0
    finally:
        _winapi.CloseHandle(far)
