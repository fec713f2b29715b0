"""pyarrow, imported when it is first needed, and our files as it wants them."""

import io
from typing import Any

from ...host.imports import optional
from ...storage.ranges import RangeFile


class _Late:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(optional(self._module, "Parquet and Arrow support", "'feedline[arrow]'"), name)
        setattr(self, name, value)
        return value


pa, pq = _Late("pyarrow"), _Late("pyarrow.parquet")


def is_damage(error: BaseException) -> bool:
    """Whether pyarrow blames the data. It also does that with a bare OSError, where the storage's have a number."""
    if isinstance(error, MemoryError):
        return False
    return isinstance(error, pa.ArrowException) or (type(error) is OSError and not error.errno)


class ExactReads(io.RawIOBase):
    """A file that reads nothing ahead, so that columns that are not wanted are not downloaded."""

    def __init__(self, file: RangeFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._file.size - self._position
        size = left if size < 0 else min(size, left)
        data = self._file.read(self._position, size) if size > 0 else b""
        self._position += len(data)
        return data
