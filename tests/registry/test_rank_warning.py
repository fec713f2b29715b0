import pytest

from feedline.readers import TFRecordWriter
from support import config_of, read


@pytest.mark.parametrize(("shard_by", "count"), [(None, 4), ("rows", 2)])
def test_a_reader_that_shards_itself_draws_no_warning(tmp_path, monkeypatch, caplog, shard_by, count):
    with TFRecordWriter(tmp_path / "rows.tfrecord") as writer:
        for x in range(4):
            writer.write({"x": x})
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert len(read(config_of("tfrecord", path=tmp_path / "rows.tfrecord", shard_by=shard_by))) == count
    assert ("will train on the same samples" in caplog.text) == (shard_by is None)
    assert "never read" not in caplog.text
    read(config_of("tfrecord", "shard", path=tmp_path / "rows.tfrecord", shard_by=shard_by))
    assert ("both split the data 2 ways" in caplog.text) == (shard_by is not None)
