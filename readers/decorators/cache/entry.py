"""A sample as bytes, laid out so that its arrays can be used where they lie.

An entry is a msgpack pair, and then the sample's arrays, each at a multiple of `ALIGNMENT`. The pair holds the
sample with nil for each array, and a list of [name, dtype, shape, offset from the first array]. What msgpack lacks
is an extension type; see `_Kind`.
"""

import pickle
from enum import IntEnum
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from ...engine import Array, Sample
from ...errors import ConfigError

ALIGNMENT = 64


class _Kind(IntEnum):
    TUPLE = 0
    #: [dtype, shape, bytes], for an array inside a list or a dict.
    ARRAY = 1
    SCALAR = 2
    #: Only in memory that this run wrote itself: never read from disk.
    PICKLE = 3


def padding(size: int) -> int:
    return -size % ALIGNMENT


class Codec:
    def __init__(self, may_pickle: bool) -> None:
        self.may_pickle = may_pickle

    def encode(self, sample: Sample) -> tuple[bytes, list[Array]]:
        """The pair, and the arrays as bytes with the padding between them."""
        inline, places, parts, offset = dict(sample), [], [], 0
        for name, value in sample.items():
            if type(value) is np.ndarray and _plain(value.dtype):
                inline[name] = None
                places.append([name, value.dtype.str, list(value.shape), offset])
                parts += [np.ascontiguousarray(value).reshape(-1).view(np.uint8), np.zeros(padding(value.nbytes), "u1")]
                offset += value.nbytes + padding(value.nbytes)
        return self._pack([inline, places]), parts

    def decode(self, pair: memoryview, memory: Array, start: int) -> Sample:
        """The sample. Its arrays, which begin at `start`, are views of `memory`."""
        sample, places = self._unpack(pair)
        for name, dtype, shape, offset in places:
            sample[name] = np.ndarray(shape, _dtype(dtype), memory, start + offset)
        return sample  # type: ignore[no-any-return]

    def _pack(self, value: Any) -> bytes:
        return bytes(msgpack.packb(value, default=self._extension, strict_types=True, unicode_errors="surrogatepass"))

    def _unpack(self, data: Any) -> Any:
        return msgpack.unpackb(data, ext_hook=self._extended, strict_map_key=False, unicode_errors="surrogatepass")

    def _extension(self, value: Any) -> Any:
        if type(value) is tuple:
            return msgpack.ExtType(int(_Kind.TUPLE), self._pack(list(value)))
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and _plain(value.dtype):
            array, kind = np.asarray(value), _Kind.SCALAR if isinstance(value, np.generic) else _Kind.ARRAY
            return msgpack.ExtType(int(kind), self._pack([array.dtype.str, list(array.shape), array.tobytes()]))
        if not self.may_pickle:
            raise ConfigError(
                f"A cache on disk holds arrays, numbers, text, bytes, lists and dicts, but no {type(value).__name__}. "
                "Put cache before the step that makes it, or leave out path."
            )
        try:
            return msgpack.ExtType(int(_Kind.PICKLE), pickle.dumps(value, protocol=5))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ConfigError(f"cache cannot keep a {type(value).__name__} ({error}). Fields must pickle.") from None

    def _extended(self, kind: int, data: bytes) -> Any:
        if kind == _Kind.TUPLE:
            return tuple(self._unpack(data))
        if kind == _Kind.PICKLE and self.may_pickle:
            return pickle.loads(data)
        if kind not in (_Kind.SCALAR, _Kind.ARRAY):
            raise ValueError(f"extension type {kind}")
        dtype, shape, content = msgpack.unpackb(data)
        values = np.frombuffer(content, _dtype(dtype))
        return values[0] if kind == _Kind.SCALAR else values.reshape(shape).copy()


def _plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcmMSU"


@lru_cache(maxsize=256)
def _dtype(text: str) -> np.dtype[Any]:
    if not _plain(dtype := np.dtype(text)):
        raise ValueError(f"dtype {text}")
    return dtype
