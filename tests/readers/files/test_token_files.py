import json
import struct
import sys
import tracemalloc

import numpy as np
import pytest

from feedline import reader_main
from feedline import readers as r
from feedline.readers.files.tokens.writer import TokenWriter
from feedline.registry import check_reader
from support import config_of, values


def megatron(path, sequences, documents, dtype="<i4", code=4):
    """As Megatron's format has it, with no help from our writer."""
    lengths = [len(ids) for ids in sequences]
    path.with_suffix(".bin").write_bytes(np.concatenate(sequences).astype(dtype).tobytes())
    offsets = np.cumsum([0, *lengths[:-1]]) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(documents))
    tables = struct.pack(f"<{len(lengths)}i{len(lengths)}q{len(documents)}q", *lengths, *offsets, *documents)
    path.with_suffix(".idx").write_bytes(header + tables)


def rows(path, length=4, **options):
    return values(r.TokenFile(path, length, **options), "input_ids")


def test_each_format_gives_the_same_rows(tmp_path):
    ids, expected = np.arange(50000, 50010), [[50000, 50001, 50002, 50003], [50004, 50005, 50006, 50007]]
    ids.astype("<u2").tofile(tmp_path / "raw.bin")
    np.save(tmp_path / "array.npy", ids.astype(">u4").reshape(2, 5))
    megatron(tmp_path / "pair", [ids[:3], ids[3:]], [0, 1, 2])
    header = np.pad(np.array([20240520, 1, 10], "<i4"), (0, 253))
    (tmp_path / "llmc.bin").write_bytes(header.tobytes() + ids.astype("<u2").tobytes())
    assert rows(tmp_path / "raw.bin", dtype="uint16") == expected
    for name in ("array.npy", "pair", "pair.idx", "pair.*", "llmc.bin"):
        assert rows(tmp_path / name) == expected
    assert rows([tmp_path / "pair.bin", tmp_path / "array.npy"]) == expected * 2
    assert [row[0] for row in rows(tmp_path / "pair", stride=3)] == [50000, 50003, 50006]


@pytest.mark.parametrize("told_by", ["index", "sentences", "end_token"])
def test_segments_and_labels_are_those_of_pack(tmp_path, told_by):
    chance = np.random.default_rng(0)
    documents = [np.append(chance.integers(1, 900, size), 0) for size in chance.integers(1, 6, 1500)]
    sequences = [part for ids in documents for part in (ids[:1], ids[1:])] if told_by == "sentences" else documents
    megatron(tmp_path / "a", sequences, range(0, len(sequences) + 1, 1 + (told_by == "sentences")), "<u2", 8)
    ours = r.TokenFile(tmp_path / "a", 64, segments=True, labels=True, end_token=0 if told_by == "end_token" else None)
    packed = r.Pack(r.Memory([{"input_ids": ids} for ids in documents]), 64, pool=2000, labels=True, drop_last=True)
    for name in ("input_ids", "position_ids", "segment_ids", "labels"):
        assert values(ours, name) == values(packed, name)
    if told_by == "index":
        with TokenWriter(tmp_path / "b", "uint16") as writer:
            for ids in documents:
                writer.write({"input_ids": ids})
        assert all(
            (tmp_path / f"a.{end}").read_bytes() == (tmp_path / f"b.{end}").read_bytes() for end in ("bin", "idx")
        )


def test_wrong_files_and_options_are_named(tmp_path):
    np.arange(1000, 1009, dtype="<u2").tofile(tmp_path / "odd.bin")
    np.arange(1000, 1008, dtype="<u2").tofile(tmp_path / "train.bin")
    np.save(tmp_path / "val.npy", np.zeros(8, np.float32))
    megatron(tmp_path / "cut", [np.arange(9)], [0, 1])
    (tmp_path / "cut.bin").write_bytes(bytes(32))
    megatron(tmp_path / "whole", [np.arange(9)], [0, 1])
    for name, options, message in [
        ("odd.bin", {}, "Set dtype"),
        ("odd.bin", {"dtype": "int32"}, "Check dtype"),
        ("train.bin", {"dtype": "uint32"}, "Check that dtype"),
        ("train.bin", {"dtype": "uint16", "vocab_size": 1005}, "from token 4.* id 1007"),
        ("train.bin", {"dtype": "uint16", "length": 9}, "too few for a row"),
        ("val.npy", {}, "whole numbers"),
        ("cut", {}, "has 32 bytes, but .* describes 36"),
        ("whole", {"dtype": "uint16"}, "holds int32"),
        ("", {}, "several splits"),
        ("absent", {}, "no such file"),
    ]:
        with pytest.raises(r.ReaderError, match=message):
            rows(tmp_path / name, **options)
    with pytest.raises(r.DataError, match="70000"), TokenWriter(tmp_path / "narrow", "uint16") as writer:
        writer.write({"input_ids": [1, 70000]})
    assert not list(tmp_path.glob("narrow*"))


def test_conformance(tmp_path):
    megatron(tmp_path / "a", [np.arange(size) for size in range(1, 20)], range(20))
    check_reader(config_of("token_file", "shuffle", {"batch": 4}, path=str(tmp_path / "a"), length=8, labels=True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_a_mixture_of_a_trillion_tokens_jumps_to_any_step_in_little_memory(tmp_path):
    for number in range(4):
        with open(tmp_path / f"{number}.bin", "wb") as file:
            file.truncate(500 * 10**9)
    readers = [
        {"reader_function": "token_file", "path": tmp_path / f"{n}.bin", "dtype": "uint16", "length": 2048}
        for n in range(4)
    ]
    steps = [
        "repeat",
        {"shard": {"num_shards": 512, "shard_id": 3}},
        {"batch": {"global_batch_size": 2048}},
        {"take": 200_000},
    ]
    config = config_of("mix", *steps, readers=readers, weights=[5, 3, 1, 1])
    tracemalloc.start()
    with reader_main(config, "train") as reader:
        assert reader.batch_at(199_999)["input_ids"].shape == (4, 2048)
        assert len(set(reader.origins_at(199_999))) == 4
        assert len(json.dumps(reader.state_dict())) < 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20


def test_many_rows_at_once_are_those_read_alone(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4000, dtype=">i2"))
    [batch] = r.Batch(r.TokenFile(tmp_path / "a.npy", 10, stride=7), 1000)
    assert batch["input_ids"].tolist() == [list(range(first, first + 10)) for first in range(0, 3991, 7)]


@pytest.mark.oracle
def test_megatron_reads_our_files_and_we_read_its_own(tmp_path):
    theirs = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    documents = [list(range(size, 2 * size)) for size in range(1, 9)]
    with TokenWriter(tmp_path / "ours", "uint16") as writer:
        for ids in documents:
            writer.write({"input_ids": ids})
    opened = theirs.IndexedDataset(str(tmp_path / "ours"))  # Its arrays are valid only while it lives.
    assert [ids.tolist() for ids in opened[:]] == documents
    builder = theirs.IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), np.int32)
    for ids in documents:
        builder.add_document(np.array(ids), [1, len(ids) - 1])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for name in ("input_ids", "segment_ids"):
        ours, other = (values(r.TokenFile(tmp_path / part, 6, segments=True), name) for part in ("ours", "theirs"))
        assert ours == other
