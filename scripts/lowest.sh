#!/usr/bin/env bash
# Runs pytest, with these arguments, on Python 3.10 and the lowest versions that setup.cfg allows. It needs uv.
# EXTRAS chooses the optional libraries. The heavy ones are left out by default: torch alone is several GB.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${FEEDLINE_VENV:-.venv-lowest}
unset PYTHONDONTWRITEBYTECODE # uv compiles nothing, so each process of the tests would.
uv venv --quiet --seed --clear --python "${PYTHON:-3.10}" "$venv"
uv pip install --quiet --python "$venv" --resolution lowest-direct \
    --editable ".[test,${EXTRAS:-pillow,remote,arrow,zstd,text,coco}]"
"$venv/bin/pytest" -q -n "${FEEDLINE_TEST_JOBS:-2}" "$@"
