"""HDF5 files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...engine import Column, Field, Indices
from ...errors import DataError
from ...host.imports import optional
from .base import ArrayFiles

#: For each data set that is open. A chunk that does not fit is unpacked anew for every row.
_CHUNK_CACHE_BYTES = 64 << 20


def _h5py() -> Any:
    return optional("h5py", "The reader hdf5")


class HDF5(ArrayFiles):
    """Reads HDF5 files, whose data sets are the fields. The first axis is the samples, which are read by rows.

    Text becomes `str`. Links to other files are not followed. It needs the `hdf5` extra.

    Args:
        path: A file, a pattern or a list. Their rows follow each other.
        columns: The data sets to read, as a list, or by field as in `{image: train/images}`. By default, all.

    Example:
        reader_function: hdf5
        path: scans/*.h5
        columns: {image: train/images, label: train/labels}
    """

    def _arrays(self, path: str) -> Mapping[str, Any]:
        h5py, found = _h5py(), {}

        def visit(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape and not item.external:
                found[name] = item

        h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES).visititems(visit)
        return found

    def _field(self, array: Any) -> Field:
        if _h5py().check_string_dtype(array.dtype):
            return Field(str, array.shape[1:])
        if array.dtype.names:
            raise DataError(f"{array.file.filename}: '{array.name}' is a compound type. Name other `columns`.")
        ragged = _h5py().check_vlen_dtype(array.dtype)
        return super()._field(array) if ragged is None else Field(ragged, (*array.shape[1:], None))

    def _rows(self, array: Any, rows: Indices) -> Column:
        """The library wants rising rows, and reads a run of them much faster than a list."""
        wanted, places = np.unique(rows, return_inverse=True)
        source = array.asstr("utf-8") if _h5py().check_string_dtype(array.dtype) else array
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        values = np.concatenate([source[run[0] : run[-1] + 1] for run in runs])[places]
        return values.tolist() if values.dtype.hasobject else values  # type: ignore[no-any-return]
