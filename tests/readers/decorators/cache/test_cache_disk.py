"""The disk changes under a cache that is in use."""

import errno
import os
import shutil

import numpy as np
import pytest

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
