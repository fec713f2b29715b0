"""Writes documents of token ids as Megatron's .bin and .idx."""

import array

import numpy as np

from ...engine import Array, Sample, describe
from ...engine.roles import IGNORED
from ...errors import DataError, require_choice
from ...storage.locations import PathName
from ..writer import Writer, folder_and_name, narrowed
from .megatron import write_index


class TokenWriter(Writer):
    """Writes each sample's `input_ids` as a document to NAME.bin and NAME.idx. Each id must fit `dtype`."""

    def __init__(self, path: PathName, dtype: str = "int32", overwrite: bool = False) -> None:
        require_choice("dtype", dtype, ("uint16", "int32"))
        folder, name = folder_and_name(path)
        name = name.removesuffix(".bin")
        super().__init__(folder, [f"{name}.idx", f"{name}.bin"], {}, overwrite)
        self._dtype, self._lengths = np.dtype(dtype).newbyteorder("<"), array.array("i")
        self._file = open(self._staged(self._names[1]), "wb", buffering=1 << 20)  # noqa: SIM115

    def _encode(self, sample: Sample) -> Array:
        ids = np.asarray(sample.get("input_ids"))
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            found = describe(sample["input_ids"]) if "input_ids" in sample else "missing"
            raise DataError(
                f"the field 'input_ids' is {found}, but token files hold lists of ids. Add a `tokenize` step."
            )
        if "segment_ids" in sample or "input_ids_length" in sample:
            raise DataError("it is packed or padded, and token files hold plain documents. Remove `pack` and `batch`.")
        if "labels" in sample and (np.asarray(sample["labels"]) == IGNORED).any():
            raise DataError("its labels ignore some tokens, and token files hold only ids. Use --to parquet.")
        return np.ascontiguousarray(narrowed("input_ids", ids, self._dtype))

    def _append(self, encoded: Array) -> None:
        self._file.write(encoded.data)
        self._lengths.append(len(encoded))

    def _finish(self) -> None:
        with open(self._staged(self._names[0]), "wb") as file:
            write_index(file, np.array(self._lengths, np.int64), self._dtype)

    def _release(self) -> None:
        self._file.close()
