import json
import os
import sqlite3
import struct
from contextlib import closing

import msgpack
import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, Field, MindRecord, MindRecordWriter
from feedline.registry.conformance import check_reader
from records import FIXTURES, SCHEMA, SMALL_PAGES, assert_same, random_rows, rows_of, write_all
from support import config_of, run_python


def numbered(path, count=7, **options):
    write_all(MindRecordWriter(path, {"x": "int64"}, **SMALL_PAGES, **options), [{"x": x} for x in range(count)])
    return path


def xs(path, **options):
    return [row["x"] for row in rows_of("mindrecord", path, **options)]


def header_of(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


def overwrite(path, offset, data):
    with open(path, "rb+") as file:
        file.seek(offset)
        file.write(data)


def page_bytes(path, kind):
    header, data = header_of(path), path.read_bytes()[SMALL_PAGES["header_size"] :]
    pages = [page for page in header["page"] if page["page_type"] == kind]
    return b"".join(data[page["page_id"] * header["page_size"] :][: page["page_size"]] for page in pages)


@pytest.mark.parametrize("name", ["bert_like/bert", "blobs_only/blobs_only", "one_int_array/one_int_array"])
def test_rows_are_written_byte_for_byte_as_mindspore_writes_them(name, tmp_path):
    theirs = FIXTURES / f"mindrecord/{name}.mindrecord"
    [schema] = header_of(theirs)["schema"]
    write_all(
        MindRecordWriter(tmp_path / "a", schema["schema"], description="generated", **SMALL_PAGES), MindRecord(theirs)
    )
    assert header_of(tmp_path / "a")["schema"] == [schema]
    for kind in ("RAW_DATA", "BLOB_DATA"):
        assert page_bytes(tmp_path / "a", kind) == page_bytes(theirs, kind)


def test_the_index_points_at_every_row(tmp_path):
    rows = [{"text": "é" * 9 * n, "data": bytes([n]) * 1500, "n": n} for n in range(120)]
    schema = {"text": "string", "data": "bytes", "n": "int32"}
    write_all(MindRecordWriter(tmp_path / "a", schema, ["n", "text"], **SMALL_PAGES), rows)
    data = (tmp_path / "a").read_bytes()[1 << 14 :]
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("SELECT NAME FROM SHARD_NAME").fetchall() == [("a",)]
        index = database.execute("SELECT * FROM INDEXES ORDER BY ROW_ID").fetchall()
    assert len({entry[1] for entry in index}) > 2
    for row, (number, raw, a, b, _, blob, c, d, *values) in zip(rows, index, strict=True):
        assert msgpack.unpackb(data[raw << 15 :][a + 8 : b]) == {"n": number, "text": row["text"]}
        assert data[blob << 15 :][c + 8 : d] == row["data"]
        assert values == [0, row["n"], 0, row["text"]]


def test_columns_are_selected_and_the_spec_is_the_schema(tmp_path):
    rows = random_rows(20)
    write_all(MindRecordWriter(tmp_path / "a", SCHEMA, **SMALL_PAGES), rows)
    assert MindRecord(tmp_path / "a", ["text", "pairs"]).spec == {"text": Field(str), "pairs": Field("int64", [-1, 2])}
    for columns in (["text", "pairs"], ["label"], ["data"]):
        assert_same(list(MindRecord(tmp_path / "a", columns)), [{name: row[name] for name in columns} for row in rows])
    with pytest.raises(ConfigError, match="Did you mean 'label'"):
        MindRecord(tmp_path / "a", ["lable"])
    batch = {"batch": {"batch_size": 6, "pad": ["ids", "pairs", "series"]}}
    check_reader(config_of("mindrecord", "shuffle", batch, path=tmp_path / "a"), workers=[2])


def test_a_path_opens_the_set_and_a_list_its_files(tmp_path):
    numbered(tmp_path / "a", num_shards=3)
    assert xs(tmp_path / "a1") == xs(str(tmp_path / "a*")) == [0, 3, 6, 1, 4, 2, 5]
    assert xs([tmp_path / "a2", tmp_path / "a1"]) == [2, 5, 1, 4]


def test_shards_may_be_empty_and_are_numbered_with_equal_digits(tmp_path):
    numbered(tmp_path / "a", 2, num_shards=11)
    assert sorted(os.listdir(tmp_path)) == [f"a{n:02}{suffix}" for n in range(11) for suffix in ("", ".db")]
    assert xs(tmp_path / "a10") == [0, 1]


def test_a_renamed_set_is_read(tmp_path):
    numbered(tmp_path / "a", 4, num_shards=2)
    for number in range(2):
        (tmp_path / f"a{number}").rename(tmp_path / f"part-{number}.mr")
    assert xs(tmp_path / "part-1.mr") == [0, 2, 1, 3]
    assert xs(numbered(tmp_path / "one", 2).rename(tmp_path / "other")) == [0, 1]


def test_a_missing_or_foreign_shard_is_named(tmp_path):
    numbered(tmp_path / "a", num_shards=3)
    (tmp_path / "a1").unlink()
    for path in (tmp_path / "a0", str(tmp_path / "a*")):
        with pytest.raises(ConfigError, match=r"one of 3 shards, and shard 1, .*a1, is missing"):
            MindRecord(path)
    numbered(tmp_path / "a1", overwrite=True)
    with pytest.raises(ConfigError, match="a1, is of another set"):
        MindRecord(tmp_path / "a0")
    with pytest.raises(ConfigError, match=r"differs from .*a0 in schema"):
        MindRecord([tmp_path / "a0", FIXTURES / "mindrecord/bert_like/bert.mindrecord"])


@pytest.mark.parametrize(("old", "new"), [(4, 2), (1, 2), (2, 1), (11, 2)])
def test_overwriting_removes_the_old_set_and_nothing_else(old, new, tmp_path):
    numbered(tmp_path / "a", num_shards=old)
    numbered(tmp_path / "a7")
    numbered(tmp_path / "a8", num_shards=2)
    with pytest.raises(ConfigError, match="already exists"):
        numbered(tmp_path / "a", num_shards=new)
    numbered(tmp_path / "a", 2, num_shards=new, overwrite=True)
    names = [*(["a0", "a1"] if new == 2 else ["a"]), "a7", "a80", "a81"]
    assert sorted(os.listdir(tmp_path)) == [name + suffix for name in names for suffix in ("", ".db")]
    assert xs(tmp_path / names[0]) == [0, 1]


def test_more_shards_than_descriptors(tmp_path):
    source = """
import resource
from feedline.readers import MindRecord, MindRecordWriter
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
with MindRecordWriter("a", {"x": "int64"}, num_shards=150, header_size=1 << 14, page_size=1 << 15) as writer:
    for x in range(150):
        writer.write({"x": x})
print(sum(row["x"] for row in MindRecord("a000")))
"""
    result = run_python("-c", source, cwd=tmp_path)
    assert result.stdout == f"{sum(range(150))}\n", result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(version="4.0"), "version is '4.0'"),
        (lambda header: header.pop("page"), "lacks 'page'"),
        (lambda header: header["schema"][0]["schema"]["x"].update(type="number"), "unknown type 'number'"),
        (lambda header: header["page"][1].update(end_row_id=2**30), "pages disagree"),
        (lambda header: header["page"][1].update(page_size=2**40), f"page_size is {2**40}"),
        (lambda header: header["page"].pop(), "no blob page"),
    ],
)
def test_an_unusable_header_is_refused(change, message, tmp_path):
    header = header_of(path := numbered(tmp_path / "a.mr"))
    change(header)
    overwrite(path, 0, struct.pack("<Q", len(text := json.dumps(header).encode())) + text)
    with pytest.raises(DataError, match=rf"a\.mr: .*{message}"):
        MindRecord(path)


def test_a_cut_file_and_a_hostile_header_length_are_refused(tmp_path):
    os.truncate(path := numbered(tmp_path / "a"), 49_200)
    with pytest.raises(DataError, match=r"cut short: it ends at offset 49200.* record 0"):
        MindRecord(path)
    overwrite(path, 0, struct.pack("<Q", 2**60))
    with pytest.raises(DataError, match=f"claims {2**60} bytes"):
        MindRecord(path)


@pytest.mark.parametrize(
    ("at", "lost"), [(7, range(4, 8)), (8, [4]), (12, [4])], ids=["the row's length", "its count", "its widths"]
)
def test_a_damaged_row_is_placed_and_can_be_skipped(at, lost, tmp_path):
    rows = [{"ids": np.full(6000, n, np.int32)} for n in range(12)]
    write_all(MindRecordWriter(tmp_path / "a", {"ids": Field("int32", [-1])}, **SMALL_PAGES), rows)
    second_group = (1 << 14) + (2 << 15)
    overwrite(tmp_path / "a", second_group + at, b"\x7f")
    with pytest.raises(DataError, match=f"a record 4 at offset {second_group}: .*damaged"):
        rows_of("mindrecord", tmp_path / "a")
    assert_same(rows_of("mindrecord", tmp_path / "a", on_error="skip"), [rows[n] for n in range(12) if n not in lost])


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ({"a b": "int32"}, {}, "letters, digits and _"),
        ({"a": "uint8"}, {}, "cannot hold 'a'"),
        ({"a": Field("int32", [-1, -1])}, {}, "at most one free"),
        ({"a": Field(str, [2])}, {}, "cannot hold 'a'"),
        (SCHEMA, {"index_fields": ["lable"]}, "Did you mean 'label'"),
        (SCHEMA, {"index_fields": ["ids"]}, "'ids' is a blob"),
        ({"a": "int32", "A": "int32"}, {}, "differ in more than case"),
        (SCHEMA, {"num_shards": 1001}, "1,000 at most"),
        (SCHEMA, {"page_size": 100}, "page_size"),
    ],
)
def test_what_mindspore_could_not_read_is_refused(schema, options, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        MindRecordWriter(tmp_path / "a", schema, **options)
    assert not os.listdir(tmp_path)


def test_what_outgrows_a_page_or_the_header_is_refused(tmp_path):
    writer = MindRecordWriter(tmp_path / "a", {"x": "bytes", "y": "float32"}, ["y"], **SMALL_PAGES)
    with pytest.raises(DataError, match="page_size is 32,768"):
        writer.write({"x": bytes(1 << 15), "y": 0})
    with pytest.raises(DataError, match="NaN"):
        writer.write({"x": b"", "y": np.nan})
    with pytest.raises(ConfigError, match="header_size is 16,384"):
        write_all(writer, [{"x": bytes(20_000), "y": 0}] * 200)
    assert not os.listdir(tmp_path)
