#!/usr/bin/env bash
# Runs ruff on all code, and import-linter and mypy on the source, with the tools that are on PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
ruff check .
ruff format --check .
python .ci/class_checks.py
# The other two need the folders to lie where they are installed: below `feedline`.
checkout=$PWD linked=$(mktemp -d)
trap 'rm -r "$linked"' EXIT
ln -s "$checkout" "$linked/feedline"
cd "$linked"
lint-imports "$checkout/setup.cfg" --no-cache --no-logo
mypy --config-file "$checkout/pyproject.toml" --cache-dir "${MYPY_CACHE_DIR:-$checkout/.mypy_cache}" \
    -p feedline.readers -p feedline.registry -p feedline.scripts
