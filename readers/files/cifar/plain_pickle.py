"""Reads a pickled dict of plain values and integer arrays, and runs nothing that the file names."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ...engine import Array
from ...errors import DataError


def load_plain_pickle(data: bytes, name: str) -> dict[str, Any]:
    """The dict in a Python 2 or 3 pickle, with its keys as text."""
    offset = 0
    try:
        # The unpickler allocates by the lengths and memo slots that a file claims. This pass allocates by neither.
        for count, (opcode, argument, position) in enumerate(pickletools.genops(data)):
            offset = position or 0
            if opcode.name.endswith("PUT") and argument > count + 1:  # type: ignore[operator]
                raise ValueError(f"memo slot {argument}")
        loaded = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        return {_text(key): value.built if isinstance(value, _Pending) else value for key, value in loaded.items()}
    except _Refused as error:
        raise DataError(f"{name}: the pickle asks to run {error}, which is refused. Use the original data.") from None
    except Exception as error:
        raise DataError(
            f"{name}: not a pickled dict, or damaged; it was read up to offset {offset} ({error!r:.100}). "
            "Download it again."
        ) from None


class _Refused(Exception):
    pass


class _Pending:
    """Stands in for an array or a dtype, because NumPy's own constructors trust the state that they are given."""

    __slots__ = ("build", "built")

    def __init__(self, build: Callable[..., Any]) -> None:
        self.build = build

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.built = self.build(*state)


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str.__str__(value)


def _dtype(code: Any, order: Any) -> np.dtype[Any]:
    if not re.fullmatch(r"[<>|=][iu][1248]", text := _text(order) + _text(code)):
        raise ValueError(f"an array of dtype {text}")
    return np.dtype(text)


def _array(data: bytes, dtype: _Pending, shape: tuple[int, ...], order: Any = "C") -> Array:
    return np.frombuffer(data, dtype.built).reshape(shape, order=order)


def _restored(_: int, shape: tuple[int, ...], dtype: _Pending, fortran: bool, data: bytes) -> Array:
    return _array(data, dtype, shape, "F" if fortran else "C")


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": lambda: None,
    "numpy.dtype": lambda code, *_: _Pending(lambda _, order, *__: _dtype(code, order)),
    "numpy.core.multiarray._reconstruct": lambda *_: _Pending(_restored),
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype, ()).item(),
    "numpy.core.numeric._frombuffer": _array,
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),  # Python 3's bytes in protocol 2.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if stand_in is None:
            raise _Refused(repr(f"{module}.{name}"[:100]))
        return lambda *arguments: stand_in(*arguments)  # A new object, since a pickle can set its attributes.
