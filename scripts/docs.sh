#!/usr/bin/env bash
# Builds the manual into build/site. `scripts/docs.sh serve` shows it, with search, at http://127.0.0.1:8000.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"
enter_venv docs
cd "$checkout"
exec mkdocs "${@:-build}"
