"""Builds the optional kernels. Everything else is declared in setup.cfg."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

# Set by scripts/wheels.sh: the system to build for, as zig names it.
TARGET = os.environ.get("FEEDLINE_TARGET")
# The stable ABI has had buffers since 3.11. On 3.10, and without the GIL, the build is for that Python alone.
STABLE = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
# The ziglang package has wheels for these, and the kernels need 64 bits.
HAS_ZIG = (
    sys.platform in ("linux", "darwin", "win32")
    and platform.machine().lower() in ("x86_64", "amd64", "aarch64", "arm64")
    and sys.maxsize > 2**32
)


def has_compiler() -> bool:
    if sys.platform == "win32":  # Microsoft's lacks the extensions that the kernels use.
        return False
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    try:
        return subprocess.run([*compiler, "--version"], capture_output=True).returncode == 0
    except OSError:
        return False


class BuildWithZig(build_ext):
    def build_extension(self, kernels: Extension) -> None:
        output = self.get_ext_fullpath(kernels.name)
        os.makedirs(os.path.dirname(output), exist_ok=True)
        # zig would tune the code to this CPU, and pip keeps the wheel for others.
        command = [sys.executable, "-m", "ziglang", "cc", "-shared", "-s", "-mcpu=baseline", "-DNDEBUG"]
        command += [*kernels.extra_compile_args, *kernels.sources]
        command += [f"-D{name}={value}" for name, value in kernels.define_macros]
        command += [f"-I{folder}" for folder in self.include_dirs]
        if TARGET:
            command += ["-target", TARGET]
        elif sys.platform == "win32":
            library = "python3" if STABLE else f"python{sysconfig.get_config_var('py_version_nodot')}"
            command += [os.path.join(sys.base_prefix, "libs", f"{library}.lib")]
        elif sys.platform == "darwin":
            command += ["-undefined", "dynamic_lookup"]
        else:
            command += ["-idirafter", "/usr/include"]  # Debian keeps a part of Python's headers there.
        # Built apart, since on Windows other files appear beside it.
        os.makedirs(self.build_temp, exist_ok=True)
        built = os.path.join(self.build_temp, os.path.basename(output))
        if subprocess.run([*command, "-o", built]).returncode:
            raise CompileError("zig could not build the kernels")
        self.copy_file(built, output)


kernels = Extension(
    "feedline.readers.kernels._native",
    sources=sorted(glob("readers/kernels/src/*.c")),
    depends=sorted(glob("readers/kernels/src/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE else [],
    # A multiplication that is contracted with an addition rounds differently from OpenCV's.
    extra_compile_args=["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"],
    py_limited_api=STABLE,
    optional=not TARGET,
)
wanted = os.environ.get("FEEDLINE_KERNELS", "").lower() != "off"
with_zig = wanted and (TARGET or (HAS_ZIG and not has_compiler()))
setup(
    ext_modules=[kernels] if wanted else [],
    setup_requires=["ziglang>=0.13"] if with_zig else [],
    cmdclass={"build_ext": BuildWithZig} if with_zig else {},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE else {},
)
