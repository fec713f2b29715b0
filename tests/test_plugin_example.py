import json
import os
import shutil

import pytest

from support import ROOT, encoded, needs, picture, run_feedline, run_python

pytestmark = [needs("pip", "setuptools"), pytest.mark.slow]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A copy of the example, and an environment in which it is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples/plugin", folder / "source")
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--disable-pip-version-check"]
    result = run_python("-m", "pip", "install", *offline, "--target", folder / "site", source)
    assert result.returncode == 0, result.stderr
    (source / "feedline_named_images.py").unlink()  # Only the installed one may be found.
    return source, {**os.environ, "PYTHONPATH": str(folder / "site")}


def test_a_config_uses_the_installed_reader_by_name(installed, tmp_path):
    for name in ("1_one", "2_two", "3_three", "nameless"):
        (tmp_path / f"{name}.jpg").write_bytes(encoded(picture(), ".jpg"))
    steps = ["decode_image", {"batch": 2}, {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}]
    section = {"reader_function": "named_images", "path": ".", "on_error": "skip", "decorators": steps}
    (tmp_path / "c.yml").write_text(json.dumps({"TrainReader": section}))
    result = run_feedline("run", "-c", "c.yml", cwd=tmp_path, env=installed[1])
    assert "3 samples in 2 batches, 1 bad" in result.stdout, result.stderr
    assert "nameless.jpg" in result.stderr
    assert "no reader named 'named_images'" in run_feedline("run", "-c", "c.yml", cwd=tmp_path).stderr


def test_the_examples_own_conformance_test_passes(installed):
    source, environment = installed
    assert "1 passed" in run_python("-m", "pytest", "-q", cwd=source, env=environment).stdout
