import itertools
import os
import signal
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from feedline.readers import (
    LMDB,
    ConfigError,
    DataError,
    LMDBWriter,
    MindRecord,
    MindRecordWriter,
    ReaderError,
    TFRecord,
    TFRecordWriter,
)
from records import FIXTURES, SCHEMA, SMALL_PAGES, as_features, assert_same, outcome, rows_of, stored_rows, write_all
from support import ROOT, run_python

OCR = {"image": "bytes", "label": "string"}
ROW = {"image": b"pixels", "label": "word"}
WRITTEN = FIXTURES / "written"
each_format = pytest.mark.parametrize("kind", ["tfrecord", "mindrecord", "lmdb"])


def writer_of(kind, path, **options):
    if kind == "lmdb":
        return LMDBWriter(path, **options)
    return {"tfrecord": TFRecordWriter, "mindrecord": MindRecordWriter}[kind](path, OCR, **options)


def run_writer(source, kind, folder, **options):
    start = f"import os, sys\nsys.path[:0] = {[str(ROOT / 'tests'), os.path.dirname(__file__)]}\n"
    start += f"from test_writers import *\nwriter = writer_of({kind!r}, 'a', overwrite=True, **{options})\n"
    return run_python("-c", start + source, cwd=folder)


def visible_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and ".feedline-partial-" not in str(path)]


@each_format
def test_existing_data_is_replaced_only_with_overwrite_and_only_at_the_end(kind, tmp_path):
    path = tmp_path / "a"
    late = writer_of(kind, path)
    write_all(writer_of(kind, path), [ROW])
    for attempt in (lambda: writer_of(kind, path), late.close):
        with pytest.raises(ConfigError, match=r"already exists.*overwrite"):
            attempt()
    with writer_of(kind, path, overwrite=True) as writer:
        writer.write(ROW)
        writer.write(ROW)
        assert len(rows_of(kind, path)) == 1
    assert len(rows_of(kind, path)) == 2
    assert not list(tmp_path.rglob(".*"))
    with pytest.raises(ReaderError, match="closed"):
        writer.write(ROW)


@pytest.mark.parametrize(("kind", "reader"), [("tfrecord", TFRecord), ("mindrecord", MindRecord), ("lmdb", LMDB)])
def test_a_reader_notices_a_new_file_of_the_same_size_and_ignores_touch(kind, reader, tmp_path):
    rows = [{**ROW, "image": b"long enough"}, ROW]
    write_all(writer_of(kind, tmp_path / "a"), rows)
    for path in visible_files(tmp_path):
        os.utime(path, (1, 1))
    old = reader(tmp_path / "a")
    for path in visible_files(tmp_path):
        path.touch()
    assert len(list(old)) == 2
    old.close()
    write_all(writer_of(kind, tmp_path / "a", overwrite=True), rows[::-1])
    with pytest.raises(ReaderError, match="was replaced"):
        list(old)


@each_format
def test_a_failed_or_forgotten_write_leaves_nothing(kind, tmp_path):
    with pytest.raises(KeyError), writer_of(kind, tmp_path / "new") as writer:
        writer.write(ROW)
        raise KeyError
    with pytest.raises(ReaderError, match="Nothing was written"):
        writer.close()
    writer_of(kind, tmp_path / "new").write(ROW)
    assert not os.listdir(tmp_path)


@each_format
def test_a_killed_write_leaves_nothing_that_looks_complete(kind, tmp_path):
    source = "for _ in range(20):\n    writer.write({**ROW, 'image': bytes(1 << 20)})\nos.kill(os.getpid(), 9)"
    assert run_writer(source, kind, tmp_path).returncode == -signal.SIGKILL
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.part")) > 1 << 23
    assert not visible_files(tmp_path)
    assert isinstance(outcome(kind, tmp_path / "a"), ConfigError)
    write_all(writer_of(kind, tmp_path / "a"), [ROW])
    assert len(rows_of(kind, tmp_path / "a")) == 1


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("renames", range(8))
def test_a_set_that_is_interrupted_while_it_is_published_keeps_the_old_one(renames, tmp_path, monkeypatch):
    write_all(writer_of("mindrecord", tmp_path / "a", num_shards=2, **SMALL_PAGES), [ROW] * 2)
    before, replace, calls = contents(tmp_path), os.replace, itertools.count()

    def interrupted(*paths):
        if next(calls) == renames:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_all(writer_of("mindrecord", tmp_path / "a", num_shards=2, overwrite=True), [ROW] * 4)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", [1, 4, 7])
def test_a_set_that_is_killed_while_it_is_published_is_no_mixture_and_can_be_restored(renames, tmp_path):
    write_all(writer_of("mindrecord", tmp_path / "a", num_shards=2, **SMALL_PAGES), [ROW] * 2)
    before = contents(tmp_path)
    source = f"""
allowed = iter([os.replace] * {renames})
os.replace = lambda *paths: next(allowed, lambda *_: os.kill(os.getpid(), 9))(*paths)
write_all(writer, [ROW] * 4)
"""
    assert run_writer(source, "mindrecord", tmp_path, num_shards=2).returncode == -signal.SIGKILL
    assert all(isinstance(outcome("mindrecord", tmp_path / name), ConfigError) for name in ("a0", "a1"))
    for path in list(tmp_path.glob(".feedline-replaced-*/*")):
        path.replace(tmp_path / path.name)
    assert {name: (tmp_path / name).read_bytes() for name in before} == before


@pytest.mark.parametrize("kind", ["tfrecord", "mindrecord"])
def test_a_file_needs_a_name(kind, tmp_path):
    with pytest.raises(ConfigError, match="names no file"):
        writer_of(kind, f"{tmp_path}/new/")


@each_format
def test_a_full_disk_keeps_the_old_data(kind, tmp_path):
    write_all(writer_of(kind, tmp_path / "a"), [ROW])
    source = """
import resource
from feedline.readers import ReaderError
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
try:
    write_all(writer, [{**ROW, "image": bytes(1000)}] * 200)
except OSError:
    print("refused")
"""
    result = run_writer(source, kind, tmp_path)
    assert result.stdout == "refused\n", result.stderr
    assert len(rows_of(kind, tmp_path / "a")) == 1
    assert not list(tmp_path.rglob(".*"))


@each_format
def test_memory_is_bounded(kind, tmp_path):
    writer = writer_of(kind, tmp_path / "a")
    tracemalloc.start()
    try:
        write_all(writer, ({**ROW, "image": bytes([n]) * (1 << 19)} for n in range(120)))
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()
    assert rows_of(kind, tmp_path / "a")[-1]["image"] == b"w" * (1 << 19)


@each_format
@pytest.mark.parametrize(
    "row", [{"image": b""}, {**ROW, "more": 1}, {**ROW, "image": 7}, {**ROW, "label": "\ud800"}, ()]
)
def test_a_bad_row_is_refused_and_writing_goes_on(row, kind, tmp_path):
    with writer_of(kind, tmp_path / "a") as writer:
        writer.write(ROW)
        with pytest.raises(DataError, match="Row 1 for "):
            writer.write(row)
        writer.write(ROW)
    assert len(rows_of(kind, tmp_path / "a")) == 2


@pytest.mark.parametrize("writer", [TFRecordWriter, MindRecordWriter])
@pytest.mark.parametrize(
    "change",
    [{"label": 2**31}, {"label": 1.5}, {"big": np.uint64(2**63)}, {"big": 2**70}, {"score": 1e300}, {"grid": [1.0]}],
    ids=str,
)
def test_no_value_is_changed_to_fit(change, writer, tmp_path):
    with pytest.raises(DataError, match=f"field '{next(iter(change))}'"):
        write_all(writer(tmp_path / "a", SCHEMA), [{**stored_rows()[1], **change}])


@pytest.mark.parametrize("value", [None, {}, 2**63, [1, 2**63], 2**70, 1e300, 1j, [1, "a"]], ids=repr)
def test_tfrecord_without_a_schema_refuses_what_it_cannot_hold(value, tmp_path):
    with pytest.raises(DataError, match="field 'x'"):
        write_all(TFRecordWriter(tmp_path / "a"), [{"x": value}])


@each_format
def test_no_rows_make_an_empty_data_set(kind, tmp_path):
    write_all(writer_of(kind, tmp_path / "a"), [])
    assert rows_of(kind, tmp_path / "a") == []


def test_the_stored_samples_are_still_read():
    rows = stored_rows()
    for suffix in ("", ".gz", ".zz"):
        assert_same(rows_of("tfrecord", WRITTEN / f"rows.tfrecord{suffix}"), list(map(as_features, rows)))
    assert_same(rows_of("mindrecord", WRITTEN / "rows.mindrecord"), rows)
    assert_same(rows_of("mindrecord", WRITTEN / "set.mindrecord0"), rows[::2] + rows[1::2])
    assert_same(rows_of("lmdb", WRITTEN / "lmdb"), [{"image": row["data"], "label": row["text"]} for row in rows])


def test_the_writers_still_write_the_stored_samples(tmp_path):
    write_all(TFRecordWriter(tmp_path / "rows.tfrecord", SCHEMA), stored_rows())
    write_all(MindRecordWriter(tmp_path / "rows.mindrecord", SCHEMA, **SMALL_PAGES), stored_rows())
    write_all(MindRecordWriter(tmp_path / "set.mindrecord", SCHEMA, num_shards=2, **SMALL_PAGES), stored_rows())
    for name in ("rows.tfrecord", "rows.mindrecord", "set.mindrecord0", "set.mindrecord1"):
        assert (tmp_path / name).read_bytes() == (WRITTEN / name).read_bytes()
    dumps = []
    for folder in (tmp_path, WRITTEN):
        with closing(sqlite3.connect(f"{(folder / 'rows.mindrecord.db').as_uri()}?immutable=1", uri=True)) as database:
            dumps.append(list(database.iterdump()))
    assert dumps[0] == dumps[1]
