"""Seeded round trips through each format, and what becomes of a file that is then cut or corrupted."""

import os
import pickle

import numpy as np
import pytest

from feedline.readers import Field, LMDBWriter, MindRecordWriter, ReaderError, TFRecordWriter
from feedline.readers.files.lmdb import reader as lmdb_module
from feedline.readers.files.mindrecord import writer as mindrecord_writer
from feedline.registry import reader_main
from records import (
    SCHEMA,
    SMALL_PAGES,
    as_features,
    assert_same,
    cifar_batch,
    damaged,
    outcome,
    random_rows,
    rows_of,
    write_all,
    write_cifar10,
    write_tar,
)
from support import config_of, needs

SEEDS = range(4)
#: Raise it for a longer search.
TRIALS = int(os.environ.get("FEEDLINE_DAMAGE_TRIALS", "100"))


def ocr_rows(count, seed=0):
    return [{"image": row["data"], "label": row["text"]} for row in random_rows(count, seed, most_bytes=5000)]


def members(rows):
    return [
        pair for n, row in enumerate(rows) for pair in ((f"{n}.jpg", row["image"]), (f"{n}.txt", row["label"].encode()))
    ]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
@pytest.mark.parametrize("seed", SEEDS)
def test_tfrecord_round_trip(seed, compression, tmp_path):
    rows = random_rows(100, seed)
    write_all(TFRecordWriter(tmp_path / "a", SCHEMA if seed % 2 else None, compression), rows)
    assert_same(rows_of("tfrecord", tmp_path / "a"), list(map(as_features, rows)))


@pytest.mark.parametrize("seed", SEEDS)
def test_sequence_example_round_trip(seed, tmp_path):
    rows = [
        {"n": np.int64([n]), "steps": [step["pairs"].ravel() for step in random_rows(n % 4, seed + n)]}
        for n in range(20)
    ]
    write_all(TFRecordWriter(tmp_path / "a", {"n": Field("int64", [1]), "steps": Field("int64", lod_level=2)}), rows)
    assert_same(rows_of("tfrecord", tmp_path / "a"), rows)


@pytest.mark.parametrize("seed", range(12))
def test_mindrecord_round_trip(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(mindrecord_writer, "BUFFER_BYTES", 50_000)
    rng = np.random.default_rng(seed)
    names = rng.choice(list(SCHEMA), (1, 2, 4, 10)[seed % 4], replace=False).tolist()
    rows = [{name: row[name] for name in names} for row in random_rows(150, seed, most_bytes=3000)]
    shards = int(rng.integers(1, 4))
    schema = {name: SCHEMA[name] for name in names}
    write_all(MindRecordWriter(tmp_path / "a", schema, num_shards=shards, **SMALL_PAGES), rows)
    expected = [row for shard in range(shards) for row in rows[shard::shards]]
    assert_same(rows_of("mindrecord", str(tmp_path / "a*")), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_lmdb_and_tar_round_trips(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_module, "BUFFER_BYTES", 50_000)
    rows = ocr_rows(400, seed)
    write_all(LMDBWriter(tmp_path / "a"), rows)
    assert_same(rows_of("lmdb", tmp_path / "a"), rows)
    write_tar(tmp_path / "a.tar", members(rows[:50]), "w:gz" if seed % 2 else "w")
    assert_same(rows_of("webdataset", tmp_path / "a.tar", columns={"image": "jpg", "label": "txt"}), rows[:50])


def sound_file(kind, folder):
    reader, _, variant = kind.partition(" ")
    path = folder / "a"
    if reader == "tfrecord":
        write_all(TFRecordWriter(path, SCHEMA, variant or None), random_rows(12))
    elif reader == "mindrecord":
        write_all(MindRecordWriter(path, SCHEMA, **SMALL_PAGES), random_rows(12))
    elif reader == "lmdb":
        write_all(LMDBWriter(path), [{"image": bytes(len(row["image"])), "label": "x"} for row in ocr_rows(30)])
        path /= "data.mdb"
    elif reader == "webdataset":
        write_tar(path, members([{"image": b"pixels", "label": "x"}] * 8), f"w:{variant}")
    else:
        write_cifar10(path, binary=variant == "binary")
        path = min(path.iterdir())
        if variant == "archive":
            return reader, write_tar(folder / "a.tar.gz", [(path.name, path.read_bytes())], "w:gz")
        if not variant:  # Black, so that the damage falls on the pickle.
            path.write_bytes(cifar_batch(np.zeros((2, 32, 32, 3), np.uint8), labels=[1, 2]))
    return reader, path


@pytest.mark.parametrize(
    "kind",
    [
        *("tfrecord", "tfrecord gzip", "tfrecord zlib", "mindrecord", "lmdb"),
        *("webdataset", "webdataset gz", "cifar10", "cifar10 binary", "cifar10 archive"),
    ],
)
def test_random_damage_gives_only_reader_errors(kind, tmp_path):
    reader, path = sound_file(kind, tmp_path)
    data, sound, rng, errors = path.read_bytes(), rows_of(reader, path), np.random.default_rng(0), 0
    for trial in range(TRIALS):
        copy = path.with_name(f"{trial}-{path.name}")
        copy.write_bytes(damaged(data, rng))
        result = outcome(reader, copy, **({"on_error": "skip"} if trial % 4 == 0 and reader != "tfrecord" else {}))
        if isinstance(result, ReaderError):
            errors += 1
            assert copy.name in str(result) or trial % 4 == 0
        elif reader == "tfrecord":  # Its CRCs let nothing wrong through, but a cut between records leaves no trace.
            assert_same(result, sound[: len(result)])
        copy.unlink()
    assert errors > 5


@pytest.mark.parametrize("kind", ["tfrecord", "tfrecord gzip", "mindrecord", "lmdb", "webdataset", "cifar10"])
def test_a_reader_in_use_can_be_sent_to_a_worker_that_is_not_forked(kind, tmp_path):
    name, path = sound_file(kind, tmp_path)
    with reader_main(config_of(name, path=path), "train") as holder:
        rows = list(holder)
        assert_same(list(pickle.loads(pickle.dumps(holder.reader))), rows)


@needs("fsspec")
def test_a_mindrecord_set_and_a_cifar_archive_are_read_by_url(tmp_path):
    import fsspec

    rows, url = random_rows(40), f"memory://{tmp_path.name}"
    write_all(MindRecordWriter(tmp_path / "m", SCHEMA, num_shards=2, **SMALL_PAGES), rows)
    _, archive = sound_file("cifar10 archive", tmp_path)
    for path in (tmp_path / "m0", tmp_path / "m1", archive):
        fsspec.filesystem("memory").pipe(f"{url}/{path.name}", path.read_bytes())
    assert_same(rows_of("mindrecord", f"{url}/m1"), rows[::2] + rows[1::2])
    assert_same(rows_of("cifar10", f"{url}/{archive.name}"), rows_of("cifar10", archive))
