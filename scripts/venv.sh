# Sourced by demo.sh, test.sh and .ci/run: makes and enters a venv that has this checkout installed.
# PYTHON chooses the interpreter, and FEEDLINE_VENV the folder.
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${FEEDLINE_VENV:-$checkout/.venv}

enter_venv() { # [extras]
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    export PATH="$venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
    local stamp="$venv/installed${1:+-$1}" sources=("$checkout"/setup.* "$checkout"/readers/kernels/src/*)
    if ! cat "${sources[@]}" | cmp -s - "$stamp"; then
        echo "Installing feedline into $venv" >&2
        pip install --quiet --editable "$checkout${1:+[$1]}"
        if ! python -c "import cv2" 2>/dev/null; then # No libGL, as on most servers.
            pip uninstall --quiet --yes opencv-python
            pip install --quiet --force-reinstall --no-deps opencv-python-headless
        fi
        cat "${sources[@]}" > "$stamp"
    fi
}
