"""pyarrow, imported when it is first needed."""

from typing import Any

from ...host.imports import optional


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
