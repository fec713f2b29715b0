import pytest

from feedline.readers import ConfigError, TFRecordWriter
from support import config_of, read


def test_the_data_is_dealt_out_exactly_once(tmp_path, monkeypatch):
    with TFRecordWriter(tmp_path / "rows.tfrecord") as writer:
        for x in range(4):
            writer.write({"x": x})
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    path = tmp_path / "rows.tfrecord"
    assert len(read(config_of("tfrecord", path=path, shard_by="rows"))) == 2
    assert len(read(config_of("tfrecord", {"shard": {"num_shards": 1}}, path=path))) == 4
    assert len(read(config_of("tfrecord", "shard", path=path, shard_by="rows", num_shards=2, shard_id=0))) == 1
    with pytest.raises(ConfigError, match="would train on the same samples"):
        read(config_of("tfrecord", path=path))
    for twice in (
        config_of("tfrecord", "shard", path=path, shard_by="rows"),
        config_of("tfrecord", "shard", "shard", path=path),
    ):
        with pytest.raises(ConfigError, match="never be read"):
            read(twice)


def test_shards_of_whole_files_draw_a_warning(tmp_path, caplog):
    for count in (1, 3):
        with TFRecordWriter(tmp_path / f"{count}.tfrecord") as writer:
            for x in range(count):
                writer.write({"x": x})
    read(config_of("tfrecord", path=f"{tmp_path}/*.tfrecord", shard_by="files", num_shards=2, shard_id=0))
    assert "unequal numbers of batches" in caplog.text
