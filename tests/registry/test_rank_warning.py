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


def test_shards_of_whole_files_draw_a_warning(tmp_path, caplog):
    for count in (1, 3):
        with TFRecordWriter(tmp_path / f"{count}.tfrecord") as writer:
            for x in range(count):
                writer.write({"x": x})
    read(config_of("tfrecord", path=f"{tmp_path}/*.tfrecord", shard_by="files", num_shards=2, shard_id=0))
    assert "unequal numbers of batches" in caplog.text
