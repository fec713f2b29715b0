import bz2
import gzip
import hashlib
import lzma
import os
import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, ReaderError, TFRecord, TFRecordWriter
from feedline.readers.files.tfrecord import framing
from feedline.readers.files.tfrecord import reader as reader_module
from feedline.readers.files.tfrecord.example import parse_example, serialize_example
from feedline.readers.files.tfrecord.lockstep import parse_examples
from feedline.readers.storage.offsets import cached_offsets
from feedline.registry import reader_main
from feedline.registry.conformance import check_reader
from records import assert_same, integers, rows_of, write_all
from support import config_of, read

#: A record of `numbered` takes this many bytes.
SIZE = 30


def numbered(path, numbers, **options):
    write_all(TFRecordWriter(path, **options), [{"x": x} for x in numbers])
    return path


def xs(rows):
    return [int(row["x"][0]) for row in rows]


@pytest.fixture(params=[None, "gzip"])
def abc(request, tmp_path):
    for name, numbers in {"c": range(20, 24), "a": range(5), "b": range(10, 13)}.items():
        numbered(tmp_path / f"{name}.tfrecord", numbers, compression=request.param)
    return str(tmp_path / "*.tfrecord")


def test_the_bytes_are_those_of_the_format(tmp_path):
    write_all(TFRecordWriter(tmp_path / "a"), [{}, {"a": 1}])
    data = (tmp_path / "a").read_bytes()
    assert data[:16].hex() == "000000000000000029039807d8ea82a2"
    assert data[28:-4].hex() == "0a0c0a0a0a016112051a030a0101"


def test_a_record_yields_what_it_holds(tmp_path):
    row = {"one": "é", "several": [b"a", b""], "none": [], "flag": True, "steps": [[1, 2], np.arange(1)], "x": 0.5}
    write_all(TFRecordWriter(tmp_path / "a"), [row])
    expected = {"one": "é".encode(), "several": [b"a", b""], "none": [], "flag": np.int64([1]), "x": np.float32([0.5])}
    assert_same(rows_of("tfrecord", tmp_path / "a"), [{**expected, "steps": [np.int64([1, 2]), np.int64([0])]}])


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        zlib.compress,
        bz2.compress,
        lzma.compress,
        lambda data: gzip.compress(data[:40]) + gzip.compress(data[40:]),
        lambda data: (packer := zlib.compressobj(wbits=9)).compress(data) + packer.flush(),
    ],
)
def test_compression_is_detected_by_content(pack, tmp_path):
    path = numbered(tmp_path / "plain.tfrecord", range(50))
    path.write_bytes(pack(path.read_bytes()))
    assert xs(rows_of("tfrecord", path)) == list(range(50))
    with pytest.raises(TypeError, match="length is unknown"):
        len(TFRecord(path))


def test_a_length_that_looks_like_gzip_is_a_length(tmp_path):
    write_all(TFRecordWriter(tmp_path / "a"), [{"x": bytes(0x088B1F - 23)}])
    assert (tmp_path / "a").read_bytes()[:3] == b"\x1f\x8b\x08"
    assert len(TFRecord(tmp_path / "a")) == 1


def test_files_are_dealt_to_shards(abc):
    shards = [xs(rows_of("tfrecord", abc, shard_by="files", num_shards=2, shard_id=s)) for s in range(2)]
    assert shards == [[0, 1, 2, 3, 4, 20, 21, 22, 23], [10, 11, 12]]
    with pytest.raises(ConfigError, match="3 files are too few for 4 shards"):
        TFRecord(abc, shard_by="files", num_shards=4, shard_id=0)


def test_equal_shards_wrap_round(abc, monkeypatch):
    shards = [xs(rows_of("tfrecord", abc, shard_by="rows", num_shards=5, shard_id=s)) for s in range(5)]
    assert shards == [[0, 1, 2], [3, 4, 10], [11, 12, 20], [21, 22, 23], [0, 1, 2]]
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "5")
    assert xs(rows_of("tfrecord", abc, shard_by="rows", num_samples=2)) == [11, 12]


def test_files_are_shuffled_each_epoch_and_their_rows_are_not(abc):
    with reader_main(config_of("tfrecord", path=abc, shuffle_files=True), "train") as reader:
        epochs = [xs(reader) for _ in range(8)]
    assert len(set(map(tuple, epochs))) > 2
    for epoch in epochs:
        files = list(dict.fromkeys(x // 10 for x in epoch))
        assert epoch == [10 * file + row for file in files for row in range((5, 3, 4)[file])]
    options = {"shuffle_files": True, "shard_by": "rows", "num_shards": 3}
    assert [x for s in range(3) for x in xs(rows_of("tfrecord", abc, shard_id=s, **options))] == epochs[0]


def test_it_keeps_the_guarantees(abc):
    steps = {"shuffle": {"buffer_size": 5}}, {"batch": {"batch_size": 8}}
    check_reader(config_of("tfrecord", *steps, path=abc, shuffle_files=True), workers=[2])


def schema_of(rows=0, **columns):
    return {"numRows": rows, "columns": columns}


@pytest.mark.parametrize("count", [1, 40], ids=["one by one", "together"])
@pytest.mark.parametrize(
    ("stored", "column", "expected"),
    [
        (300, {"type": "int8", "rank": 0}, np.int8(44)),
        ([1, 2], {"type": "float32", "rank": 0}, np.float32([1, 2])),
        ([-1.9, 1.9], {"type": "int32", "rank": 1}, np.int32([-1, 1])),
        (list(range(6)), {"type": "int64", "rank": 1, "shape": [-1, 3]}, np.arange(6).reshape(2, 3)),
        ("é", {"type": "string", "rank": 0}, "é"),
        (b"ab", {"type": "uint8", "rank": 0}, np.uint8([97, 98])),
        ([b"a", b"bc"], {"type": "uint8", "rank": 1, "shape": [-1, 3]}, np.uint8([[97, 32, 32], [98, 99, 32]])),
    ],
)
def test_a_schema_gives_types_and_shapes(stored, column, expected, count, tmp_path):
    write_all(TFRecordWriter(tmp_path / "a"), [{"x": stored, "other": 1}] * count)
    config = config_of("tfrecord", {"batch": {"batch_size": count}}, path=tmp_path / "a", schema=schema_of(x=column))
    config["TrainReader"]["wrap"] = True
    with reader_main(config, "train") as reader:
        assert_same(list(reader), [{"x": [expected] * count if expected is stored else np.stack([expected] * count)}])
        assert len(reader.spec["x"].shape) == 1 + np.ndim(expected)


@pytest.mark.parametrize(("stored", "kind"), [(50256, "int16"), (-1, "uint32"), (70000.0, "float16"), (3e9, "int32")])
def test_a_number_that_the_schemas_type_cannot_hold_is_a_bad_sample(stored, kind, tmp_path):
    write_all(TFRecordWriter(tmp_path / "a"), [{"x": stored if n == 20 else type(stored)(n)} for n in range(40)])
    options = {"path": tmp_path / "a", "schema": schema_of(x={"type": kind, "rank": 0})}
    with pytest.raises(DataError, match=rf"record 20 .*which {kind} cannot hold.*wrap: true"):
        list(TFRecord(**options))
    with reader_main(config_of("tfrecord", {"batch": 40}, on_error="skip", **options), "train") as reader:
        assert [batch["x"].tolist() for batch in reader] == [[n for n in range(40) if n != 20]]


def test_num_samples_replaces_num_rows(tmp_path):
    path, x = numbered(tmp_path / "a", range(9)), {"type": "int64", "rank": 1}
    cases = [(3, None), (0, None), (20, None), (3, 5), (3, 50)]
    assert [len(TFRecord(path, schema=schema_of(rows, x=x), num_samples=n)) for rows, n in cases] == [3, 9, 9, 5, 9]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": ["y"]}, DataError, "record 0 at offset 0: the record has no feature 'y'"),
        ({"columns": ["y"], "schema": schema_of(x={"type": "int8"})}, ConfigError, "a column cannot be 'y'"),
        ({"schema": schema_of(x={"type": "int8", "shape": [2]})}, DataError, r"'x' has 1 values.*\[2\]"),
        ({"schema": schema_of(x={"type": "int8", "shape": [-1, -1]})}, ConfigError, "at most one -1"),
        ({"schema": schema_of(x={"type": "string"})}, DataError, "cannot become a string"),
        ({"schema": schema_of(x={"type": "int46"})}, ConfigError, "Did you mean 'int"),
        ({"schema": schema_of(-1, x={"type": "int8"})}, ConfigError, "numRows"),
        ({"schema": "absent.json"}, ConfigError, r"absent\.json"),
        ({"num_shards": 2, "shard_id": 0}, ConfigError, "need shard_by"),
        ({"max_record_bytes": 10}, DataError, "takes 30 bytes, and max_record_bytes is 10"),
    ],
)
def test_what_does_not_fit_is_explained(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        rows_of("tfrecord", numbered(tmp_path / "a", range(20)), **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["indexed", "stream"])
@pytest.mark.parametrize("at", [0, 7, 9, 20, 28], ids=["length", "its top", "its CRC", "data", "the data's CRC"])
def test_a_flipped_bit_is_placed_and_can_be_skipped(at, pack, tmp_path):
    path = numbered(tmp_path / "bad.tfrecord", range(40))
    data = bytearray(path.read_bytes())
    data[17 * SIZE + at] ^= 0x40
    path.write_bytes(pack(data))
    with pytest.raises(DataError, match=rf"bad\.tfrecord record 17 at offset {17 * SIZE}\b"):
        rows_of("tfrecord", path)
    assert xs(rows_of("tfrecord", path, on_error="skip")) == [*range(17), *range(18, 40)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["indexed", "stream"])
@pytest.mark.parametrize("tail", [b"\x0e\0\0", framing.framed(bytes(9))[:-1], "2**62"])
def test_a_cut_or_a_hostile_length_is_placed(tail, pack, tmp_path):
    if isinstance(tail, str):
        tail = framing.framed(struct.pack("<Q", 2**62))[framing.HEAD :] + bytes(99)  # A length with a sound CRC.
    path = numbered(tmp_path / "a", range(5))
    path.write_bytes(pack(path.read_bytes() + tail))
    with pytest.raises(DataError, match=f"record 5 at offset {5 * SIZE}.*cut short"):
        rows_of("tfrecord", path)


def test_the_index_is_kept_outside_and_rebuilt_when_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = numbered(tmp_path / "data/a", range(4))
    assert len(TFRecord(path)) == 4
    assert os.listdir(path.parent) == ["a"]
    [entry] = (tmp_path / "cache/feedline/offsets").iterdir()
    built = entry.stat().st_ino
    assert (len(TFRecord(path)), entry.stat().st_ino) == (4, built)
    entry.write_bytes(entry.read_bytes()[:-16])
    assert len(TFRecord(path)) == 4
    write_all(TFRecordWriter(path, overwrite=True), [{"x": b"y" * 31}] * 2)
    assert path.stat().st_size == 4 * SIZE
    assert len(TFRecord(path)) == 2


def test_an_unwritable_cache_only_warns(tmp_path, monkeypatch, caplog):
    path = numbered(tmp_path / "a", range(4))
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert len(TFRecord(path)) == 4
    assert "XDG_CACHE_HOME" in caplog.text


def test_a_stored_index_of_version_1_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    file = SimpleNamespace(path="memory://a", name="a", remote=True, version="1")
    cached_offsets(file, "tar", 2, list)
    table = bytes.fromhex("0000000000000000 1e00000000000000 1e00000000000000 ffffffffffffffff")
    [entry] = tmp_path.rglob("*.tar")
    entry.write_bytes(b"feedline offsets 1\n" + hashlib.sha256(b"1" + table).digest() + table)
    assert cached_offsets(file, "tar", 2, list).tolist() == [[0, 30], [30, -1]]


def test_a_file_that_shrinks_under_a_reader_is_an_error(tmp_path):
    path = numbered(tmp_path / "a", range(1000))
    with reader_main(config_of("tfrecord", path=path), "train") as reader:
        assert len(list(reader)) == 1000
        os.truncate(path, 100)
        with pytest.raises(ReaderError, match="changed size"):
            list(reader)


def like_messages(rng):
    """Examples with the same features, in any order."""
    makers = [
        lambda n: integers(rng, n),
        lambda n: rng.integers(1 << int(rng.integers(1, 30)), size=n),
        lambda n: np.frombuffer(rng.bytes(4 * n), np.float32),
        lambda n: [rng.bytes(n)],
    ]
    names = rng.choice(["", "a", "b", "ab", "é", "n" * 200], rng.integers(1, 5), replace=False).tolist()
    features = [(name, makers[rng.integers(4)], rng.choice([-1, 0, 1, 3, 130])) for name in names]
    orders = [rng.permutation(len(names)) for _ in range(rng.choice([1, 9]))]
    return [
        serialize_example(
            {name: make(rng.integers(40) if n < 0 else n) for name, make, n in (features[at] for at in order)}, {}
        )
        for order in (orders[row % len(orders)] for row in range(9))
    ]


def agrees_with_protobuf(messages):
    """False if the fast path declines."""
    stacked = parse_examples(*framing.unframed_together(list(map(framing.framed, messages))))
    for row, message in enumerate(messages if stacked is not None else ()):
        found = {}
        for name, (values, counts) in stacked.items():
            own = values[counts[:row].sum() :][: counts[row]]
            found[name] = own if isinstance(own, list) or own.dtype.kind == "f" else own.astype(np.int64)
        features, lists = parse_example(message)
        assert not lists
        assert_same([found], [features])
    return stacked is not None


def test_the_fast_path_equals_protobuf_or_declines():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(150):
        messages = like_messages(rng)
        accepted += agrees_with_protobuf(messages)
        for _ in range(8):
            changed = bytearray(messages[0])
            at = rng.integers(min(len(changed), rng.choice([16, 9999])))
            changed[at] = rng.choice([0, 1, 0x0A, 0x12, 0x1A, 0x80, 0xFF, changed[at] ^ 1, changed[at] ^ 0x80])
            agrees_with_protobuf([bytes(changed)] * 3)
            agrees_with_protobuf([*messages[1:], bytes(changed)])
    assert accepted > 50


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("0a0d 0a0b 0a0161 1206 1a04 0801 0802", [1, 2]),
        ("0a0c 0a0a 0a0161 1205 1a03 0a0101  0a0c 0a0a 0a0161 1205 1a03 0a0102", [2]),
        ("0a18 0a0a 0a0161 1205 1a03 0a0101  0a0a 0a0161 1205 1a03 0a0102", [2]),
        ("0a0f 0a0d 0a0161 1208 1a06 0a0101 0a0102", [1, 2]),
        ("0a0c 0a0a 1205 1a03 0a0107 0a0161", [7]),
    ],
    ids=["a tag for each value", "merged", "the last entry wins", "two packed runs", "the name last"],
)
def test_unusual_encodings(message, expected, tmp_path):
    (tmp_path / "a").write_bytes(framing.framed(bytes.fromhex(message)) * 40)
    assert [row["a"].tolist() for row in rows_of("tfrecord", tmp_path / "a")] == [expected] * 40


def test_token_rows_never_reach_protobuf(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).integers(30_000, size=(512, 2, 128))
    write_all(TFRecordWriter(tmp_path / "a"), [{"ids": ids, "mask": mask % 2} for ids, mask in rows])
    with reader_main(config_of("tfrecord", {"batch": {"batch_size": 256}}, path=tmp_path / "a"), "train") as reader:
        list(reader)  # The first rows are loaded in small pieces, to learn their size.
        monkeypatch.delattr(reader_module, "parse_example")
        assert_same(list(reader), [{"ids": half[:, 0], "mask": half[:, 1] % 2} for half in np.split(rows, 2)])


@pytest.mark.parametrize("odd", [[7, 8], [-1, 2], [1, 2, 3], [1 << 31, 0]])
def test_parsing_straight_into_int32_equals_the_cast(odd, tmp_path):
    rows = [[n, 70_000 * n] for n in range(20)] + [odd]
    with TFRecordWriter(tmp_path / "a") as writer:
        for row in rows:
            writer.write({"ids": row, "weight": [1.5]})
    samples = read(config_of("tfrecord", {"cast": "int32"}, path=tmp_path / "a", on_error="skip"))
    assert [sample["ids"].tolist() for sample in samples] == [row for row in rows if row[0] < 1 << 31]
    assert {value.dtype.name for sample in samples for value in sample.values()} == {"int32"}
