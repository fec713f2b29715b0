import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from support import ROOT, run_python

FOLDERS = ("readers", "registry", "scripts", "configs")


def test_importing_changes_no_global_state_and_loads_nothing_heavy():
    source = """
import logging, os, random, signal, sys, threading
import numpy as np

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    generators = random.getstate(), np.random.get_state()[1].tolist()
    return handlers, generators, dict(os.environ), sys.path[:], logging.root.handlers[:], threading.active_count()

before = state()
import feedline.readers, feedline.registry
assert state() == before
heavy = {"cv2", "torch", "ray", "fsspec", "PIL", "lmdb", "google.protobuf", "msgpack", "pyclipper", "multiprocess"}
heavy.add("google_crc32c")
print(sorted(heavy & sys.modules.keys()))
"""
    result = run_python("-c", source)
    assert result.stdout == "[]\n", result.stderr


def test_the_help_lists_the_commands_and_imports_no_step():
    result = run_python("-X", "importtime", "-m", "feedline", "--help")
    assert "Read one epoch" in result.stdout
    assert "feedline.scripts.cli" in result.stderr and "feedline.readers" not in result.stderr


def test_a_missing_libgl_gets_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    result = run_python("-m", "feedline.scripts.cli", "demo", cwd=tmp_path)
    assert "libGL" in result.stderr
    assert "pip install --force-reinstall opencv-python-headless" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "checkout"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", "*.so", ".*"))
    for name in ("__init__.py", "__main__.py", "py.typed", "setup.cfg", "setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def pip(*arguments):
    result = run_python("-m", "pip", *arguments, "--no-deps", "--no-build-isolation", "--no-index", timeout=280)
    assert result.returncode == 0, result.stderr


def wheel_of(checkout):
    pip("wheel", checkout, "--wheel-dir", checkout / "dist")
    [wheel] = (checkout / "dist").iterdir()
    expected = {
        f"feedline/{path.relative_to(checkout).as_posix()}"
        for f in FOLDERS
        for path in (checkout / f).rglob("*")
        if path.is_file() and path.suffix not in (".sh", ".c", ".h")
    }
    assert expected - set(zipfile.ZipFile(wheel).namelist()) == set()
    return wheel


def git_url_of(checkout):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        subprocess.run(["git", *command.split()], cwd=checkout, check=True, capture_output=True, timeout=60)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize(("compiler", "asks"), [("true", False), ("no-compiler", True), ("false", True)])
def test_the_build_asks_for_zig_only_where_no_compiler_works(compiler, asks, checkout, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.delenv("FEEDLINE_KERNELS", raising=False)
    source = "from setuptools import build_meta; print(build_meta.get_requires_for_build_wheel())"
    last_line = run_python("-c", source, cwd=checkout).stdout.splitlines()[-1]
    assert ("ziglang" in last_line) == (asks or sys.platform == "win32")


@pytest.mark.slow
@pytest.mark.timeout(400)  # It compiles the kernels.
@pytest.mark.parametrize("package", [wheel_of, git_url_of])
def test_the_installed_demo_runs_beside_the_users_own_modules(package, checkout, tmp_path, monkeypatch):
    compiles = package is git_url_of and importlib.util.find_spec("ziglang")
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("FEEDLINE_KERNELS", "on" if compiles else "off")
    target, home = tmp_path / "installed", tmp_path / "home"
    pip("install", package(checkout), "--target", target)
    monkeypatch.delenv("FEEDLINE_KERNELS")
    home.mkdir()
    for folder in FOLDERS:
        (home / f"{folder}.py").write_text("raise SystemExit('shadowed')")
    # -S keeps the editable install out, and PYTHONPATH brings the dependencies back.
    path = os.pathsep.join(map(str, [home, target, sysconfig.get_path("purelib")]))
    command = [sys.executable, "-S", target / "bin/feedline", "demo", "--words", "64"]
    environment = {**os.environ, "PYTHONPATH": path}
    result = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert "64 samples in 2 batches" in result.stdout
    assert ("through compiled kernels" if compiles else "the kernels were not built") in result.stdout
    names = "from feedline import __version__, load_config, reader_main, register; print('feedline', __version__)"
    shown = [
        subprocess.check_output([sys.executable, "-S", *arguments], cwd=home, env=environment, text=True, timeout=100)
        for arguments in (["-c", names], ["-m", "feedline", "--version"])
    ]
    assert shown[0] == shown[1] and f"version = {shown[0].split()[1]}\n" in (ROOT / "setup.cfg").read_text()
