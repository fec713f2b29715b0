#!/usr/bin/env bash
# Sets up a Windows CPython under Wine, and runs pytest there on this checkout, with these arguments.
# It needs wine (Debian: apt-get install wine wine64) and micromamba. FEEDLINE_WINE chooses the folder for it all.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/venv.sh"
home=${FEEDLINE_WINE:-$checkout/.venv-wine} version=3.11
packages=$home/python/Lib/site-packages
for program in wine micromamba; do
    command -v $program >/dev/null || { echo "$0 needs $program. Install it first." >&2 && exit 1; }
done
# With Wine's own ucrtbase, or as Windows 7, importing the libraries crashes.
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"
# Wine turns file names into Windows' by the locale. Without bytecode, each worker would compile NumPy again.
export LC_ALL=C.UTF-8 PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONDONTWRITEBYTECODE PYTHONPATH FEEDLINE_REQUIRE_EXTRAS
python=${PYTHON:-python3}

if [ ! -f "$home/ready" ]; then
    echo "Setting Wine up in $home" >&2
    mkdir -p "$home"
    wine winecfg -v win10 2>"$home/wine.log" &
    [ -f "$home/python/python.exe" ] ||
        micromamba create --quiet --yes --prefix "$home/python" --platform win-64 --channel conda-forge "python=$version"
    wait $!
    touch "$home/ready"
fi

# pip judges a requirement's platform by this machine, so colorama, which only Windows needs, is named here.
requirements=$("$python" - "$checkout/setup.cfg" <<'PYTHON'
import configparser, sys
(setup := configparser.ConfigParser()).read(sys.argv[1])
extras = [setup["options.extras_require"][name] for name in ("test", "arrow", "zstd")]
print(setup["options"]["install_requires"], *extras, "colorama", "psutil", sep="\n")
PYTHON
)
if [ "$requirements" != "$(cat "$home/requirements.txt" 2>/dev/null)" ]; then
    echo "$requirements" >"$home/wanted.txt"
    "$python" -m pip install --quiet --no-compile --no-warn-conflicts --upgrade --target "$packages" \
        --platform win_amd64 --python-version $version --only-binary :all: --requirement "$home/wanted.txt"
    mv "$home/wanted.txt" "$home/requirements.txt"
fi
# The checkout is the package, under a link outside it. Its kernels, if built, are Linux's, so the portable code runs.
links=$(mktemp -d)
trap 'rm -r "$links"' EXIT
ln -s "$checkout" "$links/feedline"
mkdir "$links/feedline.dist-info"
sed -En '1,/^$/s/^(name|version) = /\u\1: /p' "$checkout/setup.cfg" >"$links/feedline.dist-info/METADATA"
echo "Z:$links" >"$packages/feedline.pth"

cd "$checkout"
# Each stat would ask Wine's drive manager for a serial number, which makes starting a worker much slower.
WINEDLLOVERRIDES+=";mountmgr.sys,winedevice.exe="
# Wine's Python cannot use every kind of terminal or file as its streams, but pipes always serve.
wine "$home/python/python.exe" -m pytest -q -rs -o cache_dir="Z:$home/pytest" "$@" </dev/null 2>&1 | cat
