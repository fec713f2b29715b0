"""Compressed shards give one stream, whoever inflates them."""

import gzip
import json
import tempfile

import pytest

from feedline import readers as r
from feedline.readers.storage.block_store import BlockStore
from feedline.registry import reader_main
from records import write_tar
from support import config_of, digests, read


@pytest.fixture(params=["jsonl", "tfrecord", "webdataset"])
def config(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    for shard in range(6):
        path, numbers = tmp_path / f"{shard}.gz", range(40 * shard, 40 * shard + 40)
        if request.param == "jsonl":
            path.write_bytes(gzip.compress("".join(json.dumps({"cls": n}) + "\n\n" for n in numbers).encode()))
        elif request.param == "webdataset":
            write_tar(path, [(f"{n}.cls", b"%d" % n) for n in numbers], "w:gz")
        else:
            with r.TFRecordWriter(path, compression="gzip") as writer:
                for n in numbers:
                    writer.write({"cls": n})
    (tmp_path / "3.gz").write_bytes((tmp_path / "3.gz").read_bytes()[:-30])
    steps = {"shuffle": {"buffer_size": 8}}, {"batch": 7}
    fixed = {"path": tmp_path / "*.gz", "shuffle_files": True, "on_error": "skip"}
    return lambda **options: config_of(request.param, *steps, **fixed, **options)


@pytest.fixture
def opened(monkeypatch):
    """The shards that this process inflates."""
    shards = []
    for cls in (r.JSONL, r.TFRecord, r.WebDataset):
        real = cls._shard_records
        monkeypatch.setattr(cls, "_shard_records", lambda self, n, real=real: shards.append(n) or real(self, n))
    return shards


def test_workers_inflate_the_shards_and_the_stream_stays(config, opened, tmp_path):
    expected = reader_main(config(cache_mb=0), "train")
    epochs = [digests(expected) for _ in range(2)]
    with reader_main(config(num_workers=2), "train") as reader:
        opened.clear()
        assert [digests(reader) for _ in range(2)] == epochs
        assert not opened and reader.bad_samples == expected.bad_samples
    assert not list((tmp_path / "tmp").glob("feedline-blocks-*"))


def test_a_resumed_pass_opens_no_shard_that_is_done(config, opened):
    with reader_main(config(), "train") as reader:
        for _ in range(26):
            reader.read_next()
        state, rest = reader.state_dict(), digests(iter(reader.read_next, None))
    with reader_main(config(), "train") as reader:
        opened.clear()
        reader.load_state_dict(state)
        assert digests(reader) == rest != [] and 0 < len(opened) <= 3


def test_a_full_temporary_folder_only_costs_time(config, monkeypatch):
    def full(self, path, pieces):
        raise self._no_room("no space")

    expected = digests(read(config()))
    monkeypatch.setattr(BlockStore, "_write", full)
    assert digests(read(config())) == expected
