"""Tables as Spark, Delta Lake, pandas and killed writers leave them."""

import json
import os

import numpy as np
import pytest

from feedline import readers as r
from support import config_of, needs, read

pytestmark = needs("pyarrow")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def write(path, rows=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=rows)
    return path


def commit(table, version, *actions):
    (table / "_delta_log").mkdir(exist_ok=True)
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_delta_table_gives_its_latest_rows(tmp_path):
    for number in range(4):  # The last one was never committed.
        write(tmp_path / f"day=a b/{number}.parquet", n=[number])
    files = [{"path": f"day=a%20b/{number}.parquet"} for number in range(3)]
    commit(tmp_path, 0, {"add": files[0]}, {"add": files[1]})
    commit(tmp_path, 1, {"remove": files[0]}, {"add": files[2]})
    paths = [tmp_path, tmp_path / "**/*.parquet", tmp_path / "day=a b"]
    assert [list(r.Parquet(path).read_field("n")) for path in paths] == [[1, 2]] * 3
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    with pytest.raises(r.ConfigError, match="lacks version 0"):
        r.Parquet(tmp_path)
    write(tmp_path / f"_delta_log/{0:020}.checkpoint.parquet", add=[*files[:2], None])
    assert list(r.Parquet(tmp_path).read_field("n")) == [1, 2]
    commit(tmp_path, 2, {"add": {**files[1], "deletionVector": {"cardinality": 1}}}, {"remove": files[1]})
    with pytest.raises(r.ConfigError, match="marks rows as deleted"):
        r.Parquet(tmp_path)


def test_records_in_lists_are_plain_and_tensors_keep_their_shape(tmp_path):
    chat = [{"role": "tool", "arguments": {"days": 3, "hours": [6, 18]}}]
    frames = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))
    clip = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 2], frames)], ["frames"])
    [row] = r.Parquet(write(tmp_path / "a", chat=[chat], clip=clip, __index_level_0__=[5]))
    assert json.loads(json.dumps(row["chat"])) == chat and list(row) == ["chat", "clip"]
    assert row["clip"]["frames"].tolist() == np.arange(8).reshape(2, 2, 2).tolist()


def test_a_stream_without_its_end_mark_and_a_replaced_file(tmp_path):
    for name, first in (("a", 0), ("b", 10)):
        with pa.ipc.new_stream(tmp_path / name, (table := pa.table({"n": [first, first + 1]})).schema) as writer:
            writer.write_table(table, 1)
    reader = r.Arrow(tmp_path / "a")
    os.truncate(tmp_path / "b", (tmp_path / "b").stat().st_size - 8)
    with pytest.raises(r.DataError, match="no end mark"):
        r.Arrow(tmp_path / "b")
    assert list(r.Arrow(tmp_path / "b", end_mark=False)) == [{"n": 10}, {"n": 11}]
    os.replace(tmp_path / "b", tmp_path / "a")
    with pytest.raises(r.ReaderError, match="replaced"):
        list(r.OnError(reader, "skip", 1))


def test_small_rows_that_are_sorted_by_class_are_mixed_as_a_whole(tmp_path):
    path = write(tmp_path / "a", 100, label=np.arange(30_000) // 100)
    [batch] = read(config_of("parquet", "shuffle", {"batch": 256}, {"take": 1}, path=path))
    assert len(set(batch["label"].tolist())) > 150  # A full shuffle gives 172 on average.
