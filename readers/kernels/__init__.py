"""The optional compiled kernels. Each gives the bits of the plain path, or declines and leaves the work to that."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from ..errors import require_choice

VARIABLE = "FEEDLINE_KERNELS"
#: In the order of `Color` in src/jpeg.h.
COLORS = ("rgb", "bgr", "gray")

if TYPE_CHECKING:
    from . import _native

    native = _native

#: Whether `native` may be used. Read these as `kernels.enabled`, since `choose` changes them.
enabled = False
#: Whether to decode and resize with it too. Without AVX2 the libraries are faster at both.
for_pixels = False
_path = ""


def choose(setting: str) -> None:
    """Set the path for this process, as the variable does: on, off or portable."""
    global enabled, for_pixels, _path
    setting = {"": "on", "1": "on", "true": "on", "0": "off", "false": "off"}.get(setting.lower(), setting.lower())
    require_choice(f"The environment variable {VARIABLE}", setting, ("on", "off", "portable"))
    enabled = for_pixels = False
    if setting == "off":
        _path = f"plain Python ({VARIABLE} switches the compiled kernels off)"
        return
    try:
        module: Any = importlib.import_module("._native", __name__)
    except ModuleNotFoundError:
        _path = "plain Python (the kernels were not built; `pip install --verbose` shows why)"
    except ImportError as error:
        _path = f"plain Python (the kernels cannot be loaded: {error})"
    else:
        globals()["native"] = module
        vectors = module.choose_instructions(setting == "on")
        enabled, for_pixels = True, vectors or setting == "portable"
        _path = f"compiled kernels ({'AVX2' if vectors else 'portable C'})"


def path_in_use() -> str:
    """For the commands' reports."""
    return _path


choose(os.environ.get(VARIABLE, ""))
