import os
import time

import pytest

from feedline import readers as r
from feedline.readers.storage.block_cache import BlockCache
from feedline.scripts.cli import main


@pytest.fixture
def listed(tmp_path, monkeypatch, capsys):
    """Fills a cache of each kind, and gives a function from arguments to the kinds that are shown."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    with r.TFRecordWriter(tmp_path / "data") as writer:
        writer.write({"x": 1})
    list(r.Cache(r.TFRecord(tmp_path / "data"), tmp_path / "kept"))
    BlockCache().put("0" * 32 + "-0", bytes(50_000))

    def run(*arguments):
        assert main(["cache", *map(str, arguments)]) == 0
        return sorted(line.split()[0] for line in capsys.readouterr().out.splitlines()[1:-1])

    return run


def test_it_lists_every_kind_and_selects(listed, tmp_path):
    assert listed() == listed() == ["offsets", "remote", "samples"]
    assert listed("--kind", "remote") == ["remote"]
    assert listed(tmp_path / "kept") == ["samples"]


def test_it_shows_size_and_last_use(listed, capsys):
    main(["cache", "--kind", "remote"])
    _, size, day, *_ = capsys.readouterr().out.splitlines()[1].split()
    assert 50 <= float(size.removesuffix("kB")) < 200
    assert day.startswith(time.strftime("%Y-"))


def test_reading_counts_as_use(listed, tmp_path):
    [file] = (tmp_path / "kept").iterdir()
    os.utime(file, (time.time() - 40 * 86400,) * 2)
    assert listed("--unused-for", 30) == ["samples"]
    list(r.Cache(r.TFRecord(tmp_path / "data"), tmp_path / "kept"))
    assert listed("--unused-for", 30, "--remove") == []
    assert file.exists()


def test_it_removes_only_what_feedline_wrote(listed, tmp_path):
    [file] = (tmp_path / "kept").iterdir()
    mine = [tmp_path / "kept" / name for name in ("notes.txt", "model.v1.cache", "backup.v1.cache")]
    mine += [tmp_path / "home/feedline" / name for name in (f"offsets/{'a' * 32}.txt", "remote-v1/0/notes.txt")]
    for path in mine:
        path.write_bytes(file.read_bytes() if "backup" in path.name else b"mine")
    assert listed("--remove") == ["offsets", "remote", "samples"]
    assert not file.exists()
    assert listed() == []
    assert all(path.exists() for path in mine)
    assert len(list(r.Cache(r.TFRecord(tmp_path / "data"), tmp_path / "kept"))) == 1


def test_a_wrong_folder_is_named(tmp_path, capsys):
    assert main(["cache", str(tmp_path / "nowhere"), "--remove"]) == 1
    assert "nowhere is no folder" in capsys.readouterr().err
