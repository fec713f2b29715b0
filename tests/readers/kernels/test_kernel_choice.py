"""Which path runs, how users learn it, and the kernels for small reads."""

import os
import threading

import numpy as np
import pytest

from feedline.readers import ConfigError, kernels
from feedline.readers.kernels import jpeg, render
from feedline.readers.kernels.files import slices
from feedline.readers.storage.locations import read_bytes
from kernel_paths import ON_X86, kernels_set, needs_kernels
from support import config_of, digests, encoded, picture, read, run_feedline

EITHER = ["off", pytest.param("on", marks=needs_kernels)]


@pytest.mark.parametrize(
    ("setting", "said"),
    [("0", "plain Python (FEEDLINE_KERNELS"), pytest.param("", "compiled kernels (", marks=needs_kernels)],
)
@pytest.mark.parametrize("command", [["run"], ["profile", "-n", "2"]], ids=lambda command: command[0])
def test_the_commands_say_which_path_is_in_use(command, setting, said, tmp_path):
    (tmp_path / "a.yml").write_text("TrainReader: {reader_function: memory, data: {x: [1, 2, 3]}}")
    result = run_feedline(*command, "-c", tmp_path / "a.yml", env={**os.environ, kernels.VARIABLE: setting})
    assert said in result.stdout, result.stderr


def test_a_mistyped_setting_is_refused():
    with pytest.raises(ConfigError, match=r"FEEDLINE_KERNELS cannot be 'of'\. Did you mean 'off'"):
        kernels.choose("of")


@needs_kernels
@pytest.mark.skipif(not ON_X86, reason="the kernels resize on x86 only")
@pytest.mark.parametrize(("module", "trial"), [(jpeg, "_agrees_with_libjpeg"), (render, "_agrees_with_opencv")])
def test_a_kernel_that_disagrees_with_its_library_is_not_used(module, trial, monkeypatch):
    data = [{"image": encoded(picture(), ".jpg")}]
    config = config_of("memory", "decode_image", {"resize": [9, 13]}, "random_horizontal_flip", "normalize", data=data)
    with kernels_set("portable"):
        assert getattr(module, trial)()
        expected, original, calls = digests(read(config)), render.render, []
        monkeypatch.setattr(module, trial, lambda: False)
        monkeypatch.setattr(render, "render", lambda *args: calls.append(args) or original(*args))
        assert digests(read(config)) == expected
    assert {calls[-1][0][0].shape} == {(20, 40, 3) if module is jpeg else (9, 13, 3)}


@pytest.mark.parametrize("setting", EITHER)
def test_small_files_of_any_kind_are_read(setting, tmp_path):
    with kernels_set(setting):
        for size in (0, 1, 2, 70_000):
            (tmp_path / "é").write_bytes(content := os.urandom(size))
            assert read_bytes(str(tmp_path / "é")) == content
        for path, error in [(tmp_path / "none", FileNotFoundError), (tmp_path, (IsADirectoryError, PermissionError))]:
            with pytest.raises(error) as raised:
                read_bytes(str(path))
            assert raised.value.filename == str(path)
        if hasattr(os, "mkfifo"):
            os.mkfifo(tmp_path / "pipe")
            threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True).start()
            assert read_bytes(str(tmp_path / "pipe")) == content


@pytest.mark.parametrize("setting", EITHER)
def test_ranges_are_copied(setting):
    with kernels_set(setting):
        assert slices(b"abcdef", np.array([4, 0, 6, 1]), np.array([2, 3, 0, 1])) == [b"ef", b"abc", b"", b"b"]


@needs_kernels
@pytest.mark.parametrize(("start", "length"), [(-1, 1), (0, -1), (5, 2), (2**62, 2**62)])
def test_a_range_beyond_the_file_is_refused(start, length):
    with kernels_set("on"), pytest.raises(OSError, match="beyond the end"):
        slices(b"abcdef", np.array([start]), np.array([length]))
