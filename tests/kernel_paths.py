"""Running the same thing with and without the compiled kernels."""

import importlib.util
import os
import platform
from contextlib import contextmanager

import pytest

from feedline.readers import kernels

BUILT = importlib.util.find_spec("feedline.readers.kernels._native") is not None
#: CI must have built them, so there the tests run and fail.
needs_kernels = pytest.mark.skipif(
    not BUILT and not os.environ.get("FEEDLINE_REQUIRE_EXTRAS"), reason="needs the compiled kernels"
)
#: Elsewhere OpenCV's resize rounds differently, so the kernels leave resizing to it.
ON_X86 = platform.machine() in ("x86_64", "AMD64")
COMPILED = ("on", "portable")


@contextmanager
def kernels_set(setting):
    kernels.choose(setting)
    try:
        assert kernels.enabled == (setting != "off"), kernels.path_in_use()
        yield
    finally:
        kernels.choose(os.environ.get(kernels.VARIABLE, ""))
