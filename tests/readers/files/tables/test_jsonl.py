"""JSON lines, plain and compressed."""

import bz2
import contextlib
import gzip
import json
import math

import numpy as np
import pytest

from feedline.readers import JSONL, ConfigError, DataError
from feedline.registry import check_reader, reader_main
from support import config_of, needs, read

RECORDS = [{"n": 1, "t": "a\u2028b\x85c"}, {"n": 2, "t": "2024-01-02"}, {"n": 3, "t": "007"}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def zstd(data):
    import zstandard

    return zstandard.compress(data[:20]) + zstandard.compress(data[20:])


PACKERS = [pytest.param(gzip.compress, id="gz"), pytest.param(zstd, id="zst", marks=needs("zstandard", "backports"))]


@pytest.fixture
def opened(tmp_path):
    def make(content, name="t.jsonl", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return JSONL(tmp_path / name, **options)

    return make


@pytest.mark.parametrize("pack", [pytest.param(bytes, id="plain"), *PACKERS])
@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES).encode(),
        ("\ufeff" + "\r\n\r\n \r\n".join(LINES) + "\r\n").encode(),
        "\r".join(LINES).encode(),
        "\n\ufeff".join(LINES).encode(),
        "\n".join(LINES).encode("utf-16"),
        json.dumps(RECORDS).encode(),
        json.dumps(RECORDS, indent=2).encode(),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
        ("\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n") + "\r\n").encode(),
    ],
    ids=["clean", "windows", "mac", "joined", "utf-16", "array", "indented array", "indented objects", "CRLF array"],
)
def test_each_form_gives_the_clean_samples(content, pack, opened):
    reader = opened(pack(content))
    assert (list(reader), reader.indexed) == (RECORDS, pack is bytes)


def test_a_record_of_an_array_keeps_its_line(opened):
    assert opened(json.dumps(RECORDS, indent=2)).origin(2).endswith("t.jsonl:10")
    with pytest.raises(DataError, match=r"one JSON array.*line 3"):
        opened('[\n{"a": 1},\n{"a": }\n]')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"role": "user"}, {"role": "bot"}]\n[{"role": "user"}]\n', "more follows the array: line 1"),
        ('[\n{"a": 1},\n{"a": 2},\n', "cut short"),
        ('[{"a": 1}', "cut short"),
    ],
)
def test_only_one_whole_array_stands_for_its_items(content, cause, opened):
    with pytest.raises(DataError, match=cause):
        opened(content)


def test_an_arrays_text_is_kept(opened):
    assert list(opened('[{"t": "a\nb \\ud83d é"}]')) == [{"t": "a\nb \ud83d é"}]


def test_a_folders_descriptions_are_no_samples(opened, tmp_path, caplog):
    opened('{"features": 1}', "dataset_info.json")
    opened('[{"n": 1}]', "rows.json")
    assert list(JSONL(tmp_path)) == [{"n": 1}] and not caplog.text
    opened('{"n": 2}', "rows.jsonl")
    with pytest.raises(ConfigError, match=r"rows\.json holds records too"):
        JSONL(tmp_path)
    opened('{"about": "pets"}', "rows.json")
    assert list(JSONL(tmp_path)) == [{"n": 2}]
    assert len(JSONL(tmp_path / "rows*")) == 2


@pytest.mark.parametrize("name", ["{}/0.jsonl", "{}.jsonl", "pets_{}.jsonl", "{}-00000-of-00001.jsonl"])
def test_a_folder_with_several_splits_is_refused(name, tmp_path):
    for split, refused in (("train", False), ("contest", "-of-" in name), ("test", True)):
        (tmp_path / name.format(split)).parent.mkdir(exist_ok=True)
        (tmp_path / name.format(split)).write_text('{"n": 1}')
        with pytest.raises(ConfigError, match="several splits") if refused else contextlib.nullcontext():
            JSONL(tmp_path)
    assert len(JSONL(tmp_path / "*")) == 3


def test_folders_of_spark(tmp_path):
    for folder in ("year=2023", "year=2024", "_temporary/0/year=2024"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "part-0.json").write_text('{"t": "a"}\n')
    for path in (tmp_path, tmp_path / "**/*.json"):
        assert list(JSONL(path)) == [{"t": "a", "year": 2023}, {"t": "a", "year": 2024}]
    assert JSONL(tmp_path).read_field("year") == [2023, 2024]


def test_what_pandas_leaves(opened):
    assert list(opened('{"t": "a", "l": NaN}\n{"t": NaN, "l": true}')) == [
        {"t": "a", "l": None},
        {"t": None, "l": True},
    ]
    for table in ('{"t": {"0": "a", "1": "b"}}', '{"0": {"t": "a"}}', '{"columns": ["t"], "data": [["a"]]}'):
        with pytest.raises(DataError, match="whole table"):
            opened(table)


def test_lines_that_only_parse_together_or_nest_too_deep_are_bad(tmp_path):
    deep = '{"a":' * 101 + "1" + "}" * 101
    for bad in ('{"a": [{}\n{}]}\n{"a": []},{"a": []}', deep):
        (tmp_path / "a.jsonl").write_text('{"a": []}\n' * 4 + bad)
        assert len(read(config_of("jsonl", path=tmp_path / "a.jsonl", on_error="skip"))) == 4


def test_damaged_bzip2_is_named(opened):
    packed = bytearray(bz2.compress(lines({"n": n} for n in range(100))))
    packed[40] ^= 0xFF
    with pytest.raises(DataError, match=r"t\.jsonl.*damaged"):
        opened(bytes(packed))


def test_the_first_rows_settle_nothing(opened, tmp_path):
    opened(lines([{"n": 1, "x": 1, "ids": [], "gap": None}] * 2500 + [{"n": 2, "x": 0.5, "ids": [0.5], "gap": 7}]))
    opened(lines([{"n": 2**62 + 1, "new": "t"}]), "u.jsonl")
    reader = JSONL(tmp_path)
    first, last = reader.read(0), reader.read(2501)
    assert list(first) == list(last) == ["n", "x", "ids", "gap", "new"]
    assert (type(first["x"]), first["ids"].dtype, first["gap"], first["new"]) == (np.float64, np.float64, None, None)
    assert (int(last["n"]), last["ids"], last["new"]) == (2**62 + 1, None, "t")
    assert math.isnan(last["x"])
    filled = JSONL(tmp_path, fill={"gap": -1, "new": "", "ids": []})
    assert [str(field) for field in filled.spec.values()] == [
        "int64 ()",
        "float64 ()",
        "float64 (?)",
        "int64 ()",
        "str ()",
    ]
    assert filled.read_field("gap")[2499:] == [-1, 7, -1]


@pytest.mark.parametrize(("one", "other"), [(1, "1"), (True, 1), ([1], 1), ({}, "a"), (2**53 + 1, 0.5)])
def test_a_clash_names_the_field_and_both_lines(one, other, opened):
    content = lines([{"n": 0}, {"n": 1, "x": one}, {"n": 2, "x": one}, {"n": 3, "x": other}])
    with pytest.raises(DataError, match="The field 'x'") as raised:
        opened(content)
    assert "t.jsonl:2" in str(raised.value) and "t.jsonl:4" in str(raised.value)
    assert opened(content, columns=["n"]).read(3) == {"n": 3}
    assert opened(content, types={"x": "object"}).read_field("x") == [None, one, one, other]


def test_lists_and_large_numbers_keep_their_values(opened):
    record = {"big": 2**64 - 1, "huge": 2**70, "boxes": [[1, 2], [3, 4]], "ragged": [[1], [2, 3]], "mixed": [0, "a"]}
    [sample] = opened(lines([{**record, "words": ["a"], "meta": {"k": [1]}}]))
    assert (int(sample["big"]), sample["huge"], sample["boxes"].shape) == (2**64 - 1, 2**70, (2, 2))
    assert [row.tolist() for row in sample["ragged"]] == record["ragged"]
    assert (sample["mixed"], sample["words"], sample["meta"]) == ([0, "a"], ["a"], {"k": [1]})


def test_declared_types(opened):
    reader = opened(
        lines([{"n": "1", "t": 1, "ids": [1]}, {"n": 1.5}]), types={"n": "int32", "t": "str", "ids": "uint8"}
    )
    assert (type(reader.read(0)["n"]), reader.read(0)["t"], reader.read(0)["ids"].dtype) == (np.int32, "1", np.uint8)
    with pytest.raises(DataError, match=r"t\.jsonl:2: the field 'n' is 1.5"):
        list(reader)
    with pytest.raises(ConfigError, match="fill gives 'x' for 'n'"):
        opened(lines([{"n": 1}]), fill={"n": "x"})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("bad", [b'{"n": 3, "t": "\xc3', b'{"n": 3', b"[1]", b'{"n": 3}{"n": 4}', b"[" * 100_000])
def test_a_bad_line_is_a_bad_sample(bad, pack, opened, tmp_path):
    with pytest.raises(DataError, match=r"t\.jsonl:4: "):
        list(opened(pack(b'{"n": 1}\n\n{"n": 2}\n' + bad)))
    assert read(config_of("jsonl", path=tmp_path / "t.jsonl", on_error="skip")) == [{"n": 1}, {"n": 2}]


def test_a_file_that_is_not_jsonl_is_refused_when_built(opened):
    with pytest.raises(DataError, match=r"t\.jsonl:1: .*not JSON"):
        opened("a,b\n1,2\n")
    with pytest.raises(DataError, match="`encoding`"):
        opened('{"t": "é"}'.encode("cp1252"))
    assert list(opened('{"t": "é"}'.encode("cp1252"), encoding="cp1252")) == [{"t": "é"}]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_cut_stream_is_reported_and_the_next_file_is_read(pack, opened, tmp_path):
    opened(pack(lines({"n": n * 7919 % 10007} for n in range(3000)))[:-12], "a.jsonl.gz")
    opened(pack(lines([{"n": -1, "t": "x" * 30}])), "b.jsonl.gz")
    with pytest.raises(DataError, match=r"a\.jsonl\.gz:\d+: the compressed data"):
        list(JSONL(tmp_path))
    with reader_main(config_of("jsonl", path=tmp_path, on_error="skip"), "train") as reader:
        assert list(reader)[-1]["n"] == -1
        assert reader.bad_samples == {"damaged file": 1}


def test_a_stream_can_do_without_the_scan(opened):
    content = gzip.compress(lines([{"a": 1}, {"a": "x", "b": [1]}]))
    assert list(opened(content, scan=False)) == [{"a": 1}, {"a": "x", "b": [1]}]
    assert list(opened(content, scan=False, columns=["b"])) == [{"b": None}, {"b": [1]}]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_guarantees_hold(pack, tmp_path):
    for shard in range(4):
        records = ({"n": 10 * shard + n, "ids": [n] * n, "t": "x" if n else None} for n in range(6))
        (tmp_path / f"{shard}.jsonl").write_bytes(pack(lines(records)))
    batch = {"batch": {"batch_size": 4, "pad": ["ids"]}}
    check_reader(config_of("jsonl", "shuffle", batch, path=tmp_path, shuffle_files=pack is not bytes), workers=[2])
