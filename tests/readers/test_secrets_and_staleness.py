import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from feedline.readers import DataError, FileReader
from support import config_of, numbers, read, run_feedline, values

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SIGNED = "https://me:hunter2@example.invalid/a.png?X-Signature=hunter2&b=1"
KEPT = {"cache": {"path": "kept"}}


def test_no_message_or_page_shows_a_urls_secrets(caplog):
    class Signed(FileReader):
        def __len__(self):
            return 3

        def origin(self, index):
            return SIGNED

        def read(self, index):
            if index == 1:
                raise DataError(f"{SIGNED!r} is bad.")
            return {"x": index}

    with pytest.raises(DataError) as raised:
        read(config_of(Signed))
    read(config_of(Signed, on_error="skip"))
    Path("a.yml").write_text(json.dumps(config_of("memory", data={"path": [SIGNED], "label": [SIGNED]})))
    run_feedline("preview", "-c", "a.yml")
    traced = run_feedline("trace", "-c", "a.yml", "--step", "0").stdout
    for text in (str(raised.value), caplog.text, Path("preview.html").read_text("utf-8"), traced):
        assert "example.invalid/a.png" in text and "hunter2" not in text


def from_a_computed_path(sample):
    return {"x": Path(f"side/{sample['x']}.txt").read_text()}


def by_opencv(sample, root):
    return {"x": int(cv2.imread(f"{root}/{sample['x']}.png").max())}


def test_a_disk_cache_notices_the_files_that_steps_read():
    Path("side").mkdir()
    for value in (7, 100):
        Path("side/0.txt").write_text(str(value))
        cv2.imwrite("side/0.png", np.full((value, 2), value, np.uint8))
        for _ in range(2):
            assert values(read(numbers(1, from_a_computed_path, KEPT))) == [str(value)]
            assert values(read(numbers(1, {"map": {"function": by_opencv, "options": {"root": "side"}}}, KEPT))) == [
                value
            ]


def test_a_disk_cache_notices_a_module_that_a_function_imports(monkeypatch, tmp_path):
    def scaled(sample):
        from my_units import FACTOR

        return {"x": FACTOR}

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for factor in (10, 1000):
        Path("my_units.py").write_text(f"FACTOR = {factor}\n")
        assert values(read(numbers(1, scaled, KEPT))) == [factor]
        del sys.modules["my_units"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX rights")
@pytest.mark.parametrize(("shared", "rights"), [(False, 0o600), (True, 0o644)])
def test_a_disk_cache_is_private_unless_it_is_shared(shared, rights):
    before = os.umask(0o022)
    try:
        read(numbers(1, {"cache": {"path": "kept", "shared": shared}}))
    finally:
        os.umask(before)
    assert [file.stat().st_mode & 0o777 for file in Path("kept").iterdir()] == [rights]


@pytest.mark.parametrize("named", ["a.h5", ["a.h5"], {"scan": "a.h5"}])
def test_a_cache_notices_a_file_that_the_sample_names_and_only_c_code_opens(named):
    h5py = pytest.importorskip("h5py")

    def load(sample):
        value = sample["file"]
        name = value["scan"] if isinstance(value, dict) else value[0] if isinstance(value, list) else value
        with h5py.File(name) as file:
            return {"x": file["x"][()].sum()}

    for count in (1, 1000):
        with h5py.File("a.h5", "w") as file:
            file["x"] = np.ones(count, np.int64)
        assert values(read(config_of("memory", load, KEPT, data=[{"file": named}]))) == [count]
