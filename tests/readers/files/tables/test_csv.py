"""CSV files as people and spreadsheets save them."""

import csv
import gzip
import io
import math
import random

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError
from feedline.readers.files.tables import CSV
from feedline.registry import check_reader, reader_main
from support import config_of, read

CLEAN = 'id,label,note\n007,NA,"a, b"\n1e5,null,"two\nlines"\n1234567890123456789,None,"say ""é"""\n'
SAMPLES = [
    {"id": "007", "label": "NA", "note": "a, b"},
    {"id": "1e5", "label": "null", "note": "two\nlines"},
    {"id": "1234567890123456789", "label": "None", "note": 'say "é"'},
]


def saved(**options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **options}).writerows([SAMPLES[0], *(s.values() for s in SAMPLES)])
    return text.getvalue()


@pytest.fixture
def opened(tmp_path):
    def make(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return CSV(tmp_path / name, **options)

    return make


FORMS = {
    "clean": CLEAN,
    "excel": "\ufeff" + saved(delimiter=";", lineterminator="\r\n"),
    "quoted with a mark": "\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "old Mac": saved(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "doubled line ends": saved(lineterminator="\r\r\n"),
    "UTF-16": saved(delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "no last line end": CLEAN.rstrip(),
    "sep": "sep=;\n" + saved(delimiter=";"),
    "title": "My labels\n" + CLEAN,
    "padded title": "Labels, 2024;;\n;;\n" + saved(delimiter=";"),
    "title with a comma": "Labels, 2024\n\n" + CLEAN,
    "comments": "# Exported: today\n# Rows: 3\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("1e5", ',,\n \n"","",""\n1e5') + ",,\n\n",
    "trailing delimiters": saved(quoting=csv.QUOTE_ALL).replace('"\n', '",\n'),
    "spaces after delimiters": saved(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "two files joined": CLEAN.replace("1e5", "\ufeffid,label,note\n1e5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_samples(form, opened):
    assert list(opened(FORMS[form])) == SAMPLES


def test_what_the_csv_module_writes_is_read_back(opened):
    draw = random.Random(0)
    words = ["cat", "3,5", "1.5", "a;b", "x|y", "it's", 'a "b"', "one, two, three", "é", "a\nb", "7", "", "a\r\nb"]
    for _ in range(150):
        width, text = draw.randint(2, 5), io.StringIO()
        names = [f"c{n}" for n in range(width)]
        rows = [[f"{n}.png", *draw.choices(words, k=width - 1)] for n in range(draw.randint(1, 12))]
        csv.writer(text, delimiter=draw.choice(",;\t")).writerows([names, *rows])
        assert list(opened(text.getvalue())) == [dict(zip(names, row, strict=True)) for row in rows], text.getvalue()


@pytest.mark.parametrize(
    ("content", "samples"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        ("Prices\na;b\n1,5;2,5\n3,5;4,5\n", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        ("a\tb\nx\t1,2,3,4\ny\t5,6,7,8\n", [{"a": "x", "b": "1,2,3,4"}, {"a": "y", "b": "5,6,7,8"}]),
        ('text\n"a, b"\nc; d\n""\ntext\n', [{"text": "a, b"}, {"text": "c; d"}, {"text": ""}, {"text": "text"}]),
        (",a,a,a_2\n0,1,2,3\n", [{"column_1": "0", "a": "1", "a_3": "2", "a_2": "3"}]),
        ("a,,c\n0,1,2\n", [{"a": "0", "column_2": "1", "c": "2"}]),
        ("a,b,\n0,1,2\n", [{"a": "0", "b": "1", "column_3": "2"}]),
        ("a,b\n0,1,\n2,3,\n", [{"a": "0", "b": "1"}, {"a": "2", "b": "3"}]),
        ("Size,,Kind\nw,h,k\n1,2,a\n3,4,b\n", [{"w": "1", "h": "2", "k": "a"}, {"w": "3", "h": "4", "k": "b"}]),
        ('a,b\n5" nail, x \n', [{"a": '5" nail', "b": " x "}]),
    ],
)
def test_headers_and_delimiters_are_found(content, samples, opened):
    assert list(opened(content)) == samples


@pytest.mark.parametrize(
    ("content", "message", "options", "first"),
    [
        ("a,b\ncafé,x\n".encode("cp1252"), r"t.csv:2: .*`encoding`", {"encoding": "cp1252"}, {"a": "café", "b": "x"}),
        ("a,b\nc,d\n".encode("utf-16-le"), r"t.csv:1: .*`encoding`", {"encoding": "utf-16-le"}, {"a": "c", "b": "d"}),
        ("a,b;c\n1,2;3\n", "`delimiter`", {"delimiter": ";"}, {"a,b": "1,2", "c": "3"}),
        ("Sales, 2024\na,b,c\n1,2,3\n4,5,6\n", r":1: .*skip_lines", {"skip_lines": 1}, {"a": "1", "b": "2", "c": "3"}),
        ("price\n3,5\n4,5\n5,5\n", "`delimiter`", {"delimiter": ";"}, {"price": "3,5"}),
        ('a\tb\n"x" y\tz\n', r":2: .*quoted: false", {"quoted": False}, {"a": '"x" y', "b": "z"}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_reads_it(content, message, options, first, opened):
    with pytest.raises(DataError, match=message):
        list(opened(content))
    assert opened(content, **options).read(0) == first


def test_what_is_passed_over_is_reported(opened, caplog):
    reader = opened("Title\na,b\ncat,1\n,\n\n cat,2\nTotal,\n")
    assert len(reader) == 3
    for words in ("1 lines above the header", "2 empty rows"):
        assert words in caplog.text
    assert opened("a,b\n cat ,1\n", strip=True).read(0)["a"] == "cat"
    assert opened("x,1\n", names=["a", "b"]).read(0) == {"a": "x", "b": "1"}


@pytest.mark.parametrize("bad", ['2,"open', '"open,x', "2", "2,x,y", '2,"a"b'])
@pytest.mark.parametrize("later", ["y", '"y"', '"y\ny"'])
def test_a_bad_row_is_named_and_swallows_no_other(bad, later, tmp_path):
    (tmp_path / "t.csv").write_text(f'n,t\n1,"x\nx"\n{bad}\n3,z\n4,{later}\n5,z\n')
    with pytest.raises(DataError, match=r"t\.csv:4: "):
        read(config_of(CSV, path=tmp_path / "t.csv"))
    with reader_main(config_of(CSV, path=tmp_path / "t.csv", on_error="skip"), "train") as reader:
        assert [sample["n"] for sample in reader] == ["1", "3", "4", "5"]
        assert sum(reader.bad_samples.values()) == 1


def test_numbers_and_missing_values_only_where_declared(opened):
    content = "ID;x;ok;t;n\n1234567890123456789;1.234,5;TRUE;NA;\n3;NA;false;;2\n"
    types = {"id": "int", "x": "float32", "ok": "bool", "n": "int32"}
    first, second = opened(content, types=types, decimal=",", thousands=".", missing={"x": ["NA"]}, fill={"n": -1})
    assert first == {"id": 1234567890123456789, "x": 1234.5, "ok": True, "t": "NA", "n": -1}
    assert (type(first["x"]), type(first["n"]), second["t"]) == (np.float32, np.int32, "")
    assert math.isnan(second["x"])
    assert opened(content, types={"n": "int"}, missing=["", "NA"], columns=["t", "n"]).read(0) == {"t": None, "n": None}


@pytest.mark.parametrize(
    ("cell", "dtype", "advice"),
    [("3,5", "float", "decimal"), ("", "int", "missing"), ("1.5", "int", "Correct"), ("256", "uint8", "Correct"),
     ("1.000", "int", "thousands"), ("1_0", "float", "Correct"), ("1e60", "float32", "Correct")],
)  # fmt: skip
def test_a_cell_that_is_not_of_its_type_is_a_bad_sample(cell, dtype, advice, opened):
    with pytest.raises(DataError, match=rf"t\.csv:2: the column 'x' .*{advice}"):
        list(opened(f"n;x\n1;{cell}\n", types={"x": dtype}))


@pytest.mark.parametrize(
    ("cell", "decimal", "thousands"), [("1,234,56", ".", ","), ("1.234.5", ",", "."), ("0,125", ".", ",")]
)
def test_a_thousands_mark_counts_only_in_its_place(cell, decimal, thousands, opened):
    with pytest.raises(DataError, match="which is no float"):
        list(opened(f"n;x\n1;{cell}\n", types={"x": "float"}, decimal=decimal, thousands=thousands))


@pytest.mark.parametrize(
    ("content", "rows"), [('n\tt\n1\t"so\n2\tit is"\n', 2), ('n,t\n1,"so\n2,a\n3,b\n4,it is"\n', 4)]
)
def test_two_stray_quotes_need_the_option(content, rows, opened):
    opened('n,t\n1,"Well\nyes, it is"\n2,"a, b, c, d, e"\n')
    assert (len(opened(content, quoted=False)), len(opened(content, quoted=True))) == (rows, 1)
    with pytest.raises(DataError, match=r"t\.csv:2: quotes join lines"):
        opened(content)


@pytest.mark.parametrize("content", ["a.jpg,cat\nb.jpg,dog\n", "5.1;1e-3\n4.9;2\n", "good,pos\nfine,pos\nok,pos\n"])
def test_a_sample_is_not_taken_for_the_header(content, opened):
    with pytest.raises(DataError, match=r"t\.csv:1: .*set `names`"):
        opened(content)
    assert len(opened(content, names=["a", "b"])) == len(opened(content, skip_lines=0)) + 1


@pytest.mark.parametrize("top", ["land,2019,2020", ",0,1", "# land,x,y", "# Lands, in short, again\nland,x,y"])
def test_headers_that_look_like_rows_or_comments(top, opened):
    assert len(opened(f"{top}\na,1.5,2\nb,3,4\nc,5,6\n")) == 3


def test_a_chunk_parsed_at_once_equals_its_rows(tmp_path):
    odd = ["1_0", "3.0", " 7 ", "NA", "1e39", "nan", "300", "٣", '"4', "5,6", '"1\n"', "-0", "9" * 30, "1\n\n"]
    for number, cell in enumerate(odd):
        (tmp_path / f"{number}.csv").write_text(f"t,x\na,1\nb,{cell}\nc,2\n", encoding="utf-8")
        for kind in ("float32", "uint8", "int64", "str"):
            options = {"path": tmp_path / f"{number}.csv", "types": {"x": kind}, "missing": ["NA"], "on_error": "skip"}
            one_by_one = type("Rows", (CSV,), {"read": lambda self, index: CSV.read(self, index)})
            assert repr(read(config_of(CSV, **options))) == repr(read(config_of(one_by_one, **options)))


def test_doubled_line_ends_make_no_title_of_the_header(opened):
    content = "id,age\na,unknown\nb,1\nc,2\nd,3\n"
    assert list(opened(content.replace("\n", "\r\r\n"))) == list(opened(content))


def test_a_header_that_names_repeats_is_no_sample(opened):
    assert list(opened("Image,Label\na.png,cat\n", names=["image", "label"])) == [{"image": "a.png", "label": "cat"}]


def test_cast_reads_text_and_points_to_the_decimal_option(opened, tmp_path):
    opened("n;x\n1234567890123456789;3,5\n")
    [sample] = read(config_of(CSV, {"cast": {"dtype": "int64", "columns": "n"}}, path=tmp_path / "t.csv"))
    assert int(sample["n"]) == 1234567890123456789
    with pytest.raises(DataError, match=r"t\.csv:2: .*decimal"):
        read(config_of(CSV, {"cast": {"dtype": "float32", "columns": "x"}}, path=tmp_path / "t.csv"))


def test_files_are_matched_by_name(opened, tmp_path):
    opened("a,b\n1,2\n", "1.csv")
    opened("B;a\n4;3\n", "2.csv")
    (tmp_path / "3.csv").write_text("")
    assert list(CSV(tmp_path)) == [{"a": "1", "b": "2"}, {"a": "3", "b": "4"}]
    opened("a\n5\n", "4.csv")
    with pytest.raises(DataError, match=r"4\.csv has no column 'b', which .*2\.csv has"):
        CSV(tmp_path)
    assert CSV(tmp_path, columns=["a"]).read_field("a") == ["1", "3", "5"]
    with pytest.raises(ConfigError, match="columns names 'c'"):
        CSV(tmp_path, columns=["c"])


def test_the_index_of_a_large_file_is_kept_for_its_options_and_content(opened, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cell = ("x" * 2000 + "\n") * 600
    assert len(opened(f'a,b\n1,"{cell}"\n2,y\n', max_line_bytes=5000)) > 2
    assert list((tmp_path / "cache").rglob("*.csv2-*"))
    again = CSV(tmp_path / "t.csv")
    assert (again.read(0)["b"], again.origin(1)[-4:]) == (cell, ":603")
    assert len(CSV(tmp_path / "t.csv", names=["p", "q"])) == 3
    assert opened(f'a,b\n"{cell}",1\n').read(0)["b"] == "1"
    with pytest.raises(DataError, match="max_line_bytes"):
        opened("a,b\n" + "x" * 200, max_line_bytes=100)


def test_the_guarantees_hold(tmp_path):
    (tmp_path / "t.csv").write_text("n,t\n" + "".join(f'{n},"a\n{n}"\n' for n in range(40)))
    steps = ["shuffle", {"shard": {"num_shards": 2, "shard_id": 1}}, {"batch": 4}]
    check_reader(config_of(CSV, *steps, path=tmp_path / "t.csv", types={"n": "int64"}), workers=[2])
