#!/usr/bin/env bash
# Sets everything up, then runs `feedline demo` with these arguments.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"
enter_venv
feedline demo "$@"
