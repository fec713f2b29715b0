"""OpenCV, imported at first use: it is slow to load, and its import changes environment variables."""

import importlib
import sys
from typing import Any

from .imports import MissingLibraryError

_threads_to_switch_off = False


def switch_off_threads() -> None:
    """Now, or when OpenCV is first used: a worker that was not forked has yet to import it."""
    global _threads_to_switch_off
    _threads_to_switch_off = "cv2" not in sys.modules
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)  # 1 hangs after a fork.


def load_opencv() -> Any:
    """Steps call this when they are built, so that errors come early and forked workers inherit the library."""
    try:
        module = importlib.import_module("cv2")
    except ImportError as error:
        if ".so" in str(error):  # libGL, or another library that only OpenCV's windows need.
            raise MissingLibraryError(
                f"OpenCV cannot load ({error}). Switch to its build without windows: "
                "pip uninstall -y opencv-python && pip install --force-reinstall opencv-python-headless"
            ) from None
        raise MissingLibraryError(f"OpenCV cannot be imported ({error}). Run: pip install opencv-python") from None
    if _threads_to_switch_off:
        switch_off_threads()
    return module


class _LazyOpenCV:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = vars(self)[name] = getattr(load_opencv(), name)
        return value


cv2: Any = _LazyOpenCV()
