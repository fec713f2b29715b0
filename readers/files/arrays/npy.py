"""NumPy's .npy and .npz files."""

import os
import shutil
import struct
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...engine import Array, Indices
from ...engine.randomness import derive
from ...errors import DataError
from ...storage.cache_folder import cache_folder, written_whole
from ...storage.locations import Paths
from .base import ArrayFiles


class Numpy(ArrayFiles):
    """Reads .npy and .npz files, whose arrays are the fields. The first axis is the samples.

    Arrays are mapped, and never loaded whole or unpickled. Those of a compressed .npz are unpacked once, into the
    cache folder. An .npy file gives the field `x`, or with named columns a field for each.

    Args:
        path: A file, a pattern or a list. Their rows follow each other. To pair two .npy files, use `zip`.
        columns: The arrays to read, as a list, or by field as in `{image: x_train}`. By default, all.

    Example:
        reader_function: numpy
        path: mnist.npz
        columns: {image: x_train, label: y_train}
    """

    def __init__(self, path: Paths, columns: Sequence[str] | Mapping[str, str] | None = None) -> None:
        self._wanted = None if columns is None else set(columns.values() if isinstance(columns, Mapping) else columns)
        super().__init__(path, columns)

    def _arrays(self, path: str) -> Mapping[str, Any]:
        with open(path, "rb") as file:
            packed = file.read(2) == b"PK"
        if not packed:
            array = _mapped(path, 0)
            found = {name: array[name] for name in array.dtype.names} if array.dtype.names else {"x": array}
            return found if array.ndim else {}
        try:
            with zipfile.ZipFile(path) as archive:
                members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
                wanted = self._wanted if self._wanted and self._wanted <= members.keys() else members.keys()
                found = {name: _member(path, archive, member) for name, member in members.items() if name in wanted}
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(error) from None
        return {name: array for name, array in found.items() if array.ndim}

    def _rows(self, array: Any, rows: Indices) -> Array:
        return np.ascontiguousarray(array[rows])


def _member(path: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if member.compress_type == zipfile.ZIP_STORED:
        with open(path, "rb") as file:
            file.seek(member.header_offset + 26)
            name_and_extra = sum(struct.unpack("<HH", file.read(4)))
        return _mapped(path, member.header_offset + 30 + name_and_extra, member.filename)
    folder = os.path.join(cache_folder(), "arrays")
    unpacked = os.path.join(folder, f"{derive(path, member.filename, member.CRC, member.file_size):016x}.npy")
    if not os.path.exists(unpacked):
        os.makedirs(folder, 0o700, exist_ok=True)
        if member.file_size > shutil.disk_usage(folder).free:
            raise DataError(
                f"{path}: {member.filename} unpacks to {member.file_size:,} bytes, which {folder} has no room for. "
                "Save it with np.savez, or point XDG_CACHE_HOME at a larger disk."
            )
        with written_whole(unpacked) as partial, archive.open(member) as source, open(partial, "wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
    return _mapped(unpacked, 0, member.filename)


def _mapped(path: str, start: int, name: str = "it") -> Array:
    with open(path, "rb") as file:
        file.seek(start)
        first = np.lib.format.read_magic(file) == (1, 0)
        shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
            file
        )
        offset = file.tell()
    if dtype.hasobject:
        raise ValueError(f"{name} holds Python objects, which only unpickling could read; name other `columns`")
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "r", offset, shape, "F" if fortran else "C"))
