"""The disk changes under a cache that is in use."""

import errno
import os
import shutil

import cv2
import numpy as np
import pytest

from feedline import reader_main
from feedline import readers as r
from support import values


def cached(folder, first=0, **options):
    rows = r.Memory({"x": np.arange(first, first + 20).repeat(500).reshape(20, 500)})
    return r.ReaderHolder(r.Cache(rows, folder, check_data=False, **options))


@pytest.mark.parametrize("size", [0, 30, 100, 9000])
def test_a_file_that_is_cut_short_fills_again_and_spares_kept_samples(size, tmp_path):
    with cached(tmp_path) as reader:
        expected, kept = values(reader), list(reader)
        [file] = tmp_path.iterdir()
        whole = file.stat().st_size
        os.truncate(file, size)
        assert values(kept) == values(reader) == values(reader) == expected
        assert file.stat().st_size >= whole


def test_another_cache_copied_over_it_is_not_served(tmp_path):
    values(cached(tmp_path / "other", first=100))
    with cached(tmp_path / "own") as reader:
        expected = values(reader)
        shutil.copyfile(next((tmp_path / "other").iterdir()), next((tmp_path / "own").iterdir()))
        assert values(reader) == expected


@pytest.mark.parametrize("call", ["pwrite", "pwritev"])
def test_a_full_disk_costs_none_of_max_gb(call, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with cached(tmp_path, max_gb=100e-6) as reader:  # The samples take 83,000 bytes.
        with monkeypatch.context() as patch:
            patch.setattr(os, call, full)
            expected = values(reader)
            assert sum(reader.notes.values()) == 20
        assert (values(reader), reader.notes) == (expected, {})


@pytest.mark.parametrize("zipped", [False, True])
def test_a_corrected_mask_is_read_again(zipped, tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    cv2.imwrite(str(tmp_path / "images/a.png"), np.zeros((8, 8, 3), np.uint8))
    for class_id in (1, 2):
        cv2.imwrite(str(tmp_path / "masks/a.png"), np.full((8, 8), class_id, np.uint8))
        masks = shutil.make_archive(tmp_path / "masks", "zip", tmp_path / "masks") if zipped else tmp_path / "masks"
        steps = ["decode_image", {"decode_mask": {"root": masks}}, {"cache": {"path": tmp_path / "kept"}}]
        section = {"reader_function": "image_folder", "path": tmp_path / "images", "decorators": steps}
        [sample] = reader_main({"TrainReader": section}, "train")
        assert np.unique(sample["mask"]).tolist() == [class_id]


def test_a_picture_that_a_function_reads_with_opencv_is_read_again_once_changed(tmp_path, monkeypatch):
    def level(sample):
        return {"x": cv2.imread(f"{sample['x']}.png")[0, 0, 0]}

    monkeypatch.chdir(tmp_path)
    imread = cv2.imread
    for value in (1, 2):
        cv2.imwrite("0.png", np.full((value, 8), value, np.uint8))
        assert values(r.ReaderHolder(r.Cache(r.Map(r.Memory({"x": [0]}), level), "kept"))) == [value]
    assert cv2.imread is imread
