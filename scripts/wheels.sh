#!/usr/bin/env bash
# Builds manylinux wheels of the last commit for x86-64 and aarch64, into dist/ or the given folder.
# It needs 64-bit Linux and Python 3.11 or later, and no compiler. Debian's own Python has no headers for
# the other machine, so choose one from pyenv or conda with PYTHON.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dist=$(realpath -m "${1:-$checkout/dist}") work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
unset FEEDLINE_KERNELS
"${PYTHON:-python3}" -m venv "$work/venv"
export PATH="$work/venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet "setuptools>=68" wheel ziglang abi3audit
for machine in x86_64 aarch64; do
    mkdir "$work/$machine"
    git -C "$checkout" archive HEAD | tar -x -C "$work/$machine"
    FEEDLINE_TARGET=$machine-linux-gnu.2.17 pip wheel --quiet --no-deps --no-build-isolation \
        --wheel-dir "$work/$machine/dist" "$work/$machine"
    wheel=$(python -m wheel tags --remove --platform-tag "manylinux2014_$machine.manylinux_2_17_$machine" \
        "$work/$machine"/dist/*.whl)
    wheel=$work/$machine/dist/$wheel
    python -m zipfile --list "$wheel" | grep _native.abi3.so >/dev/null ||
        { echo "$wheel lacks the kernels for the stable ABI. Build with Python 3.11 or later." >&2 && exit 1; }
    abi3audit --strict "$wheel"
    mkdir -p "$dist"
    mv --verbose "$wheel" "$dist"
done
