"""Writes TFRecord files."""

import zlib
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ...engine import Sample, describe
from ...errors import DataError, require, require_choice
from ...storage.locations import PathName
from ..writer import Writer, folder_and_name, narrowed, writer_spec
from .example import Values, serialize_example
from .framing import framed

_WINDOW_BITS = {"gzip": 31, "zlib": 15}


class TFRecordWriter(Writer):
    """Writes one TFRecord file of Examples. Use it in a `with` block, and call `write` with each row.

    Arrays are stored flat, as int64 or float32, and text as UTF-8. `schema` gives each field's dtype and shape to
    check rows against. A field with `lod_level` 2, or without a schema a list of lists or of arrays, becomes a
    feature list of a SequenceExample.
    """

    def __init__(
        self,
        path: PathName,
        schema: Mapping[str, Any] | None = None,
        compression: Literal["gzip", "zlib"] | None = None,
        overwrite: bool = False,
    ) -> None:
        spec = {} if schema is None else writer_spec(schema)
        for name, field in spec.items():
            require(
                field.dtype.kind in "biufSU" and field.lod_level <= 2,
                f"TFRecord cannot hold '{name}', which is {field}. It holds numbers, text, bytes and lists of them.",
            )
        if compression is not None:
            require_choice("compression", compression, _WINDOW_BITS)
        self._packer = zlib.compressobj(wbits=_WINDOW_BITS[compression]) if compression else None
        folder, name = folder_and_name(path)
        super().__init__(folder, [name], spec, overwrite)
        self._file = open(self._staged(name), "wb")  # noqa: SIM115

    def _encode(self, sample: Sample) -> bytes:
        features, lists = {}, {}
        for name, value in sample.items():
            if not isinstance(name, str):
                raise DataError(f"a field's name must be text, not {name!r}.")
            if self._spec[name].lod_level == 2 if self._spec else _has_steps(value):
                lists[name] = [_flat(name, step) for step in value]
            else:
                features[name] = _flat(name, value)
        return framed(serialize_example(features, lists))

    def _append(self, encoded: bytes) -> None:
        self._file.write(self._packer.compress(encoded) if self._packer else encoded)

    def _finish(self) -> None:
        if self._packer:
            self._file.write(self._packer.flush())

    def _release(self) -> None:
        self._file.close()


def _has_steps(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(isinstance(step, (list, tuple, np.ndarray)) for step in value)


def _flat(name: str, value: Any) -> Values:
    field = describe(value)
    if field.dtype.kind in "SU" and not field.lod_level:
        return [item.encode() if isinstance(item, str) else bytes(item) for item in np.array(value, object).flat]
    if field.dtype.kind not in "biuf" or field.lod_level:
        raise DataError(f"field '{name}' is {field}, and TFRecord holds numbers, text, bytes and lists of them.")
    if isinstance(value, (list, tuple)):
        if not value:
            return []
        if field.dtype.kind == "f" and all(isinstance(number, (int, np.integer)) for number in value):
            # NumPy makes floats of int64 and uint64 numbers together.
            return np.concatenate([narrowed(name, np.ravel(number), np.int64) for number in value])
    return narrowed(name, np.ravel(value), np.float32 if field.dtype.kind == "f" else np.int64)
