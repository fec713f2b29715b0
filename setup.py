"""Builds the optional kernels. Everything else is declared in setup.cfg."""

import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

# The stable ABI has had buffers since 3.11. On 3.10, and without the GIL, the build is for that Python alone.
stable = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
kernels = Extension(
    "feedline.readers.kernels._native",
    sources=sorted(glob("readers/kernels/src/*.c")),
    depends=sorted(glob("readers/kernels/src/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if stable else [],
    # A multiplication that is contracted with an addition rounds differently from OpenCV's.
    extra_compile_args=["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"],
    py_limited_api=stable,
    optional=True,
)
setup(ext_modules=[kernels], options={"bdist_wheel": {"py_limited_api": "cp311"}} if stable else {})
