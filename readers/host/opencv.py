"""OpenCV, imported at first use: it is slow to load, and its import changes environment variables."""

import importlib
from typing import Any

from .imports import MissingLibraryError


def load_opencv() -> Any:
    """Steps call this when they are built, so that errors come early and forked workers inherit the library."""
    try:
        return importlib.import_module("cv2")
    except ImportError as error:
        if ".so" in str(error):  # libGL, or another library that only OpenCV's windows need.
            raise MissingLibraryError(
                f"OpenCV cannot load ({error}). Switch to its build without windows: "
                "pip uninstall -y opencv-python && pip install --force-reinstall opencv-python-headless"
            ) from None
        raise MissingLibraryError(f"OpenCV cannot be imported ({error}). Run: pip install opencv-python") from None


class _LazyOpenCV:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = vars(self)[name] = getattr(load_opencv(), name)
        return value


cv2: Any = _LazyOpenCV()
