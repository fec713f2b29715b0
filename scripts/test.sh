#!/usr/bin/env bash
# Sets everything up, then runs pytest with these arguments.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"
enter_venv test
cd "$checkout"
pytest -q -n "${FEEDLINE_TEST_JOBS:-2}" "$@"
