"""Files on Windows. `system` describes the interface."""

import contextlib
import ctypes
import errno
import os
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

assert sys.platform == "win32"  # Type checkers on other systems stop here.
# ruff: noqa: E402

import msvcrt
from ctypes import wintypes

_GENERIC_READ, _GENERIC_WRITE, _SHARE_ALL = 0x80000000, 0x40000000, 7
_OPEN_EXISTING, _OPEN_ALWAYS, _NORMAL = 3, 4, 0x80
_ERROR_INVALID_NAME = 123
#: Windows refuses to read a locked byte, so the lock lies past the end of any file.
_LOCKED_BYTE = 1 << 43
#: Python has no positioned reads here. One lock for all files, since duplicates of a descriptor share a position.
_seeking = threading.Lock()

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.argtypes = [
    wintypes.LPCWSTR,
    *[wintypes.DWORD] * 2,
    wintypes.LPVOID,
    *[wintypes.DWORD] * 2,
    wintypes.HANDLE,
]
_create_file.restype = ctypes.c_ssize_t


def open_descriptor(path: str, writable: bool = False, rights: int = 0o666) -> int:
    """Not by `os.open`, which cannot open a scratch file, and which keeps others from deleting or renaming a file."""
    if "\0" in (path := os.fspath(path)):  # ctypes would cut the name there.
        raise ValueError("embedded null byte")
    access, creation = (_GENERIC_READ | _GENERIC_WRITE, _OPEN_ALWAYS) if writable else (_GENERIC_READ, _OPEN_EXISTING)
    handle = _create_file(path, access, _SHARE_ALL, None, creation, _NORMAL, None)
    if handle == -1:
        code = ctypes.get_last_error()
        # Windows calls these "access denied" and "invalid argument". Callers expect what other systems say.
        if (folder := os.path.isdir(path)) or (code == _ERROR_INVALID_NAME and not writable):
            number = errno.EISDIR if folder else errno.ENOENT
            raise OSError(number, os.strerror(number), path)
        raise OSError(None, ctypes.FormatError(code).strip(), path, code)
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


@contextlib.contextmanager
def _at(descriptor: int, start: int) -> Iterator[None]:
    with _seeking:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            os.lseek(descriptor, start, os.SEEK_SET)
            yield
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)


def read_at(descriptor: int, length: int, start: int, /) -> bytes:
    if start >= _LOCKED_BYTE:  # A damaged pointer. Seeking so far can fail.
        return b""
    with _at(descriptor, start):
        return os.read(descriptor, length)


def write_at(descriptor: int, parts: Sequence[Any], start: int) -> int:
    data = b"".join(parts)
    with _at(descriptor, start):
        return os.write(descriptor, data)


@contextlib.contextmanager
def locked(descriptor: int, wait: bool = True) -> Iterator[None]:
    while True:  # The mode that waits sleeps for a second at a time, and gives up after ten.
        with contextlib.suppress(PermissionError), _at(descriptor, _LOCKED_BYTE):
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            break
        if not wait:
            raise BlockingIOError("another process has the lock")
        time.sleep(0.001)
    try:
        yield
    finally:
        with _at(descriptor, _LOCKED_BYTE):
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)


def scratch_file(owner: object) -> tuple[int, str]:
    """Windows keeps a short-lived file in memory while it has room, and deletes it even if its users are killed."""
    path = os.path.join(tempfile.gettempdir(), f"feedline-cache-{secrets.token_hex(8)}")
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_BINARY | os.O_TEMPORARY | os.O_SHORT_LIVED
    return os.open(path, flags, 0o600), path


def shell_quoted(path: str) -> str:
    """Both cmd and PowerShell take double quotes, which no path can hold."""
    return f'"{path}"'
