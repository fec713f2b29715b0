"""Feeds training jobs from YAML configs. The base classes and the steps are in `feedline.readers`."""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["__version__", "check_reader", "load_config", "reader_main", "register"]

if TYPE_CHECKING:
    from .registry import check_reader, load_config, reader_main, register

    __version__: str
else:

    def __getattr__(name: str) -> Any:
        """Imports on first use, so that a worker which needs only `feedline.readers` starts sooner."""
        if name == "__version__":
            return importlib.import_module(".readers.host.imports", __name__).installed_version() or "0+unknown"
        if name in __all__:
            return getattr(importlib.import_module(".registry", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
