"""The values, shards and damage of Parquet and Arrow files."""

import datetime
import json
import math
import uuid
from decimal import Decimal

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.readers.files.arrow import Arrow, Parquet, ParquetWriter
from feedline.registry import check_reader, reader_main
from support import config_of, encoded, needs, picture, read

pytestmark = needs("pyarrow")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def write(path, table, form="parquet", rows=2):
    table = table if isinstance(table, pa.Table) else pa.table(table)
    path.parent.mkdir(exist_ok=True)
    if form == "parquet":
        pq.write_table(table, path, row_group_size=rows, write_page_checksum=True)
        return path
    options = pa.ipc.IpcWriteOptions(compression="zstd" if "packed" in form else None)
    with (pa.ipc.new_stream if "stream" in form else pa.ipc.new_file)(path, table.schema, options=options) as writer:
        writer.write_table(table, rows)
    return path


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


def kinds():
    moment = datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.timezone.utc)
    return {
        "id": pa.array([2**63 - 1, None, 2**53 + 1, 4, 5]),
        "unsigned": pa.array([2**64 - 1, 0, 1, 2, 3], pa.uint64()),
        "flag": [True, False, None, True, True],
        "price": [Decimal("1.10"), Decimal("12345678901234567.89"), None, Decimal(0), Decimal(1)],
        "coded": pa.array(["a", "b", None, "a", "é"]).dictionary_encode(),
        "large": pa.array(["", "x", "y", None, "z"], pa.large_string()),
        "blob": [b"\0", b"", None, b"a", b"b"],
        "a.b": [1, 2, 3, 4, 5],
        "a": [{"b": 1, "c": [0.5]}, None, {"b": None, "c": []}, {"b": 2, "c": None}, {"b": 3, "c": [1.5]}],
        "even": pa.array([[1, 2], [3, 4], [-1, 300], [70_000, 0], [2**40, 1]]),
        "ragged": pa.array([[1, 2], [3, 4], [], None, [5, None]], pa.list_(pa.int32())),
        "fixed": pa.array([[n, 0.5] for n in range(5)], pa.list_(pa.float32(), 2)),
        "boxes": [[[1, 2], [3, 4]], [[5, 6], [7, 8]], [], [[1], [2, 3]], [[9, 9]]],
        "words": [["a"], [], None, ["b", None], ["c"]],
        "map": pa.array([[("k", 1)]] * 5, pa.map_(pa.string(), pa.int8())),
        "when": [moment] * 5,
        "day": [moment.date()] * 5,
        "nothing": pa.nulls(5),
    }


@pytest.mark.parametrize("form", ["parquet", "file", "stream", "packed file", "packed stream"])
def test_every_kind_of_column_has_its_exact_values(form, tmp_path):
    table, kind = pa.table(kinds()), Parquet if form == "parquet" else Arrow
    path = write(tmp_path / "t", table, form)
    reader = kind(path)
    assert plain(list(reader)) == plain([reader.read(n) for n in range(5)]) == table.to_pylist()
    first = reader.read(0)
    assert [first[name].dtype for name in ("even", "ragged", "fixed")] == [np.int64, np.int32, np.float32]
    assert first["boxes"].shape == (2, 2) and first["even"].flags.writeable
    assert [str(reader.spec[name]) for name in ("id", "a.b", "fixed")] == ["object ()", "int64 ()", "float32 (2)"]
    for name in table.column_names:
        assert plain(list(kind(path, columns=[name]))) == table.select([name]).to_pylist()
        assert plain(reader.read_field(name)) == table[name].to_pylist()
    if form in ("parquet", "packed file", "stream"):
        check_reader(config_of(kind, "shuffle", path=path), workers=[2])


def test_a_stream_may_change_its_dictionary(tmp_path):
    batches = [pa.record_batch({"t": pa.array(words).dictionary_encode()}) for words in (["a", "b"], ["c"], ["c", "d"])]
    with pa.ipc.new_stream(tmp_path / "t.arrow", batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    assert [Arrow(tmp_path).read(n)["t"] for n in (4, 2, 0)] == ["d", "c", "a"]


@pytest.mark.parametrize(("kind", "form"), [(Parquet, "parquet"), (Arrow, "stream")])
def test_tensors_keep_their_shape_and_uuids_their_type(kind, form, tmp_path):
    tensors, keys = np.arange(18).reshape(3, 2, 3), [uuid.UUID(int=n) for n in range(3)]
    columns = {
        "x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors),
        "key": pa.array([key.bytes for key in keys], pa.uuid()),
    }
    [batch] = read(config_of(kind, {"batch": 3}, path=write(tmp_path / "t", columns, form)))
    assert np.array_equal(batch["x"], tensors) and batch["key"] == keys
    turned = {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors.transpose(0, 2, 1))}
    with pytest.raises(DataError, match="transposed"):
        kind(write(tmp_path / "u", turned, form))


def test_missing_values(tmp_path):
    path = write(tmp_path / "t.parquet", {"x": [0.5, None], "n": [1, None], "t": ["a", None], "l": [[0.5, None], None]})
    first, second = Parquet(path)
    assert math.isnan(second["x"]) and math.isnan(first["l"][1])
    [batch] = read(config_of(Parquet, {"batch": 2}, path=path, fill={"x": 0, "n": -1, "t": "", "l": [0, 0]}))
    assert (batch["x"].tolist(), batch["n"].tolist(), batch["t"]) == ([0.5, 0], [1, -1], ["a", ""])


@pytest.mark.parametrize("form", ["parquet", "stream"])
def test_shards_are_matched_by_name_and_widened(form, tmp_path, caplog):
    kind, suffix = (Parquet, "parquet") if form == "parquet" else (Arrow, "arrow")
    small = {"n": pa.array([1], pa.int32()), "t": pa.nulls(1), "l": pa.array([[1]], pa.list_(pa.int8())), "x": [2]}
    write(tmp_path / f"0.{suffix}", small, form)
    write(tmp_path / f"1.{suffix}", {"x": [0.5], "l": [[300]], "t": ["a"], "n": [2**60 + 1], "new": ["b"]}, form)
    write(tmp_path / f"2.{suffix}", {"n": pa.array([], pa.string())}, form)
    for clutter in ("_SUCCESS", f".0.{suffix}.crc", f"_temporary/0.{suffix}"):
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_text("")
    for path in (tmp_path, tmp_path / "*"):
        samples = list(kind(path))
        assert plain(samples) == [
            {"n": 1, "t": None, "l": [1], "x": 2.0, "new": None},
            {"n": 2**60 + 1, "t": "a", "l": [300], "x": 0.5, "new": "b"},
        ]
    assert (samples[0]["n"].dtype, samples[0]["l"].dtype) == (np.int64, np.int64)
    assert "has no column 'new'" in caplog.text


def test_members_of_structs_are_matched_by_name(tmp_path):
    write(tmp_path / "0.parquet", {"m": [{"a": 1, "b": 2}], "l": [[{"a": 1, "b": 2}]]})
    write(tmp_path / "1.parquet", {"m": [{"b": 4, "c": "x", "a": 3}], "l": [[{"b": 4, "a": 3}]]})
    assert plain(list(Parquet(tmp_path))) == [
        {"m": {"a": 1, "b": 2, "c": None}, "l": [{"a": 1, "b": 2}]},
        {"m": {"a": 3, "b": 4, "c": "x"}, "l": [{"a": 3, "b": 4}]},
    ]


def test_the_caches_of_datasets_are_no_shards(tmp_path):
    for name in ("pets-train.arrow", "cache-0123456789abcdef.arrow", "cache-0123456789abcdef_00000_of_00002.arrow"):
        write(tmp_path / name, {"n": [1]}, "stream")
    assert len(Arrow(tmp_path)) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, "1"), ("a", b"a"), ([1], 1), (2**53 + 1, 0.5), ([2**53 + 1], [0.5]), (Decimal("0.1"), 0.5), (True, 2)],
)
def test_a_clash_names_both_files_unless_the_column_is_left_out(one, other, tmp_path):
    write(tmp_path / "one.parquet", {"n": [0], "x": [one]})
    write(tmp_path / "other.parquet", {"n": [1], "x": [other]})
    with pytest.raises(DataError, match=r"'x' is .*one\.parquet, but .*other\.parquet"):
        Parquet(tmp_path)
    assert list(Parquet(tmp_path, columns=["n"])) == [{"n": 0}, {"n": 1}]


def test_folders_that_partition_the_rows_give_columns(tmp_path):
    for folder in ("year=2023", "year=2024"):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / "kind=a%20b" / "0.parquet", {"n": [1]})
    assert list(Parquet(tmp_path)) == [{"n": 1, "year": year, "kind": "a b"} for year in (2023, 2024)]
    assert list(Parquet(tmp_path / "year=2024", columns=["kind"])) == [{"kind": "a b"}]


def test_an_image_column_goes_into_decode_image(tmp_path):
    (tmp_path / "1.png").write_bytes(encoded(picture(seed=1)))
    images = [
        {"bytes": encoded(picture()), "path": "x"},
        {"bytes": None, "path": "1.png"},
        {"bytes": None, "path": "2"},
    ]
    features = {"label": {"_type": "ClassLabel", "names": ["cat", "dog"]}, "image": {"_type": "Image"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path = write(tmp_path / "t.parquet", pa.table({"image": images, "label": [1, 0, 0]}, metadata=metadata))
    assert Parquet(path).class_names == {"label": ["cat", "dog"]}
    with reader_main(config_of(Parquet, "decode_image", path=path), "train") as reader:
        for seed in (0, 1):
            assert np.array_equal(reader.read_next()["image"], picture(seed=seed))
        with pytest.raises(DataError, match=r"t\.parquet row 2: .*only names the file '2'"):
            reader.read_next()


def test_a_saved_data_set_is_read_by_its_list(tmp_path):
    for name, value in (("b.arrow", 0), ("a.arrow", 1), ("cache-1.arrow", 2)):
        write(tmp_path / "train" / name, {"n": [value]}, "stream")
    state = {"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}
    (tmp_path / "train/state.json").write_text(json.dumps(state))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert list(Arrow(tmp_path / "train")) == [{"n": 0}, {"n": 1}]
    with pytest.raises(ConfigError, match="splits train, test"):
        Arrow(tmp_path)


@pytest.mark.parametrize(("kind", "form"), [(Parquet, "parquet"), (Arrow, "file"), (Arrow, "stream")])
def test_a_file_of_another_kind_or_a_cut_one_is_named(kind, form, tmp_path):
    whole = write(tmp_path / "t", {"n": range(50)}, form, 10).read_bytes()
    for content in (
        b"",
        b"a,b\n1,2\n" * 9,
        whole[: len(whole) // 2 + 1],
        b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64,
    ):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match="git lfs pull" if b"lfs" in content else "bad: this is not"):
            kind(tmp_path / "bad")


def test_a_damaged_group_costs_only_its_rows(tmp_path):
    path = write(tmp_path / "t.parquet", {"n": range(30)}, rows=10)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).data_page_offset - 5] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"t\.parquet row 10: .*block 1 cannot be decoded"):
        read(config_of(Parquet, path=path))
    assert [s["n"] for s in read(config_of(Parquet, path=path, on_error="skip"))] == [*range(10), *range(20, 30)]


def test_the_writer_keeps_values_and_widens_for_later_rows(tmp_path):
    rows = [
        {"n": np.int32(1), "t": None, "a": np.ones((2, 3), np.float32), "l": [], "m": {"k": np.arange(2)}},
        {"n": np.int32(2), "t": None, "a": np.ones((1, 3), np.float32), "l": [], "m": {"k": np.arange(1)}},
        {"n": 2**60 + 1, "t": "a", "a": np.ones((1, 1), np.float32), "l": ["x"], "m": None, "new": b"b"},
    ]
    with ParquetWriter(tmp_path / "t.parquet", group_rows=2, class_names={"n": ["a"]}) as writer:
        for row in rows:
            writer.write(row)
        with pytest.raises(DataError, match=r"Row 3 .*'t' is string"):
            writer.write({"t": 1})
    expected = [{"new": None, **plain(row)} for row in rows]
    reader = Parquet(tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == plain(list(reader)) == expected
    assert (reader.read(0)["a"].dtype, reader.class_names) == (np.float32, {"n": ["a"]})
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]
