import os
import pickle
import re
import sys
import unicodedata

import pytest

from feedline.readers import ConfigError, DataError, LabelList
from feedline.registry import check_reader, reader_main
from support import ROOT, config_of, digests, read, run_python, write_label_list

SAMPLES = [("a.jpg", "hello"), ("my pic.jpg", "two words"), ("crop/图.jpg", "中文 é"), ("café.jpg", "a\u2028b\x0cc")]
CLEAN = "".join(f"{name}\t{label}\n" for name, label in SAMPLES)
EXPECTED = [{"image": name.encode(), "label": label} for name, label in SAMPLES]


@pytest.fixture
def listed(tmp_path):
    """Makes the config of a list with this content. Each image file holds its own name."""
    (tmp_path / "crop").mkdir()
    for name, _ in SAMPLES:
        (tmp_path / name).write_bytes(name.encode())

    def config(content, *steps, **options):
        (tmp_path / "list.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return config_of("label_list", *steps, **{"path": tmp_path / "list.txt", "root": tmp_path, **options})

    return config


def labels_and_notes(config):
    reader = reader_main(config, "train")
    return [sample["label"] for sample in reader], reader.notes


SAME = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRLF converted twice": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("words\n", "words\r"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n\t\n") + "  ",
    "no final newline": CLEAN[:-1],
    "Notepad's UTF-16": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-le"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "files with marks, joined": "".join("\ufeff" + line + "\n" for line in CLEAN.split("\n")[:-1]),
    "backslashes": CLEAN.replace("/", "\\"),
    "dot entries": CLEAN.replace("crop/", ".\\crop\\").replace("a.jpg", "./a.jpg"),
    "a slash before the entry": CLEAN.replace("crop/", "/crop/"),
    "spaces around entries": " " + CLEAN.replace("\t", " \t"),
    "an empty last column": CLEAN.replace("\n", "\t\n"),
    "decomposed names": CLEAN.replace("café", unicodedata.normalize("NFD", "café")),
}


@pytest.mark.parametrize("way", SAME)
def test_a_list_saved_another_way_gives_the_same_samples(listed, way):
    assert read(listed(SAME[way])) == EXPECTED


def test_line_ends_and_marks_do_not_change_the_fingerprint(listed):
    ways = ["BOM", "CRLF", "no final newline", "Notepad's UTF-16"]
    assert len({reader_main(listed(SAME[way]), "train").reader.fingerprint() for way in ways}) == 1


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\r\n"), ("utf-8", "\r"), ("gbk", "\r\n"), ("utf-16", "\r\n")]
)
def test_large_files_are_read_whole_and_their_lines_counted(tmp_path, encoding, line_end):
    """Lines of an odd length, so that the blocks of reading end inside characters and between CR and LF."""
    path, count = tmp_path / "list.txt", 300_000
    path.write_bytes((f"a\t中文{'x' * (len(line_end) % 2)}x{line_end}" * count).encode(encoding))
    reader = LabelList(path, encoding=encoding)
    assert (len(reader), reader.origin(count - 1)) == (count, f"{path}:{count}")
    assert {reader.lists[0][row][:4] for row in range(count)} == {"a\t中文"}
    with path.open("ab") as file:
        file.write(b"\xe4")
    with pytest.raises(DataError, match=f"list.txt:{count + 1}: the bytes"):
        LabelList(path, encoding=encoding)


def test_another_encoding_is_named_with_its_line(listed):
    gbk = CLEAN.replace("\u2028", "").encode("gbk")
    with pytest.raises(DataError, match=r"list.txt:3: the bytes .* are not utf-8. Set `encoding`"):
        read(listed(gbk))
    assert read(listed(gbk, encoding="gbk"))[:3] == EXPECTED[:3]


def test_utf16_without_a_mark(listed):
    with pytest.raises(DataError, match=r"list.txt:1: a NUL byte.*UTF-16 without a mark. Set `encoding`"):
        read(listed(CLEAN.encode("utf-16-le")))
    assert read(listed(CLEAN.encode("utf-16-le"), encoding="utf-16-le")) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_an_unknown_encoding(listed, encoding):
    with pytest.raises(ConfigError, match="not a text encoding"):
        read(listed(CLEAN, encoding=encoding))


def test_the_locale_does_not_matter(listed, tmp_path):
    listed(CLEAN)
    code = "from feedline.readers import LabelList; print(ascii(list(LabelList('list.txt'))))"
    ascii_locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_python("-c", code, cwd=tmp_path, env=ascii_locale).stdout.strip() == ascii(EXPECTED)


@pytest.mark.parametrize(("mark", "name"), [(" ", "spaces"), (",", "commas"), (";", "semicolons")])
def test_another_delimiter_is_shown_and_the_option_named(listed, mark, name):
    content = f"\nmy pic.jpg\ttwo words\na.jpg{mark}hello{mark}you\n"
    shown = f"list.txt:3: no tab between path and label in 'a.jpg{mark}hello{mark}you'. If {name} separate them"
    with pytest.raises(DataError, match=f'{shown}, set delimiter: "{mark}"'):
        read(listed(content))
    assert labels_and_notes(listed(content.replace("\t", mark).replace("my pic", "a"), delimiter=mark))[0] == [
        "two words",
        f"hello{mark}you",
    ]


def test_a_line_with_a_tab_is_never_split_on_spaces(listed):
    assert read(listed(" a.jpg    hello\nmy pic.jpg\ttwo words\n", delimiter=" ")) == EXPECTED[:2]


def test_a_tab_written_as_an_escape(listed):
    assert read(listed(CLEAN, delimiter="\\t")) == EXPECTED


def test_roots_and_absolute_entries(listed, tmp_path, monkeypatch):
    assert read(listed(CLEAN, root=f"{tmp_path}/")) == EXPECTED
    assert read(listed(f"{tmp_path}/a.jpg\thello", root="/elsewhere")) == EXPECTED[:1]
    monkeypatch.chdir(tmp_path)
    assert read(listed(CLEAN, root="")) == EXPECTED


@pytest.mark.parametrize("entry", ["gone.jpg", "crop", "a.jpg/1.jpg", "", "x" * 190])
def test_a_missing_file_shows_root_entry_and_joined_path(listed, tmp_path, entry):
    with pytest.raises(DataError) as error:
        read(listed(f"{CLEAN}{entry}\tlabel\n"))
    root, joined = str(tmp_path), f"{tmp_path}{os.sep}{entry}"
    assert f"list.txt:5: no image file at {joined!r} (root {root!r}, entry '{entry}')" in str(error.value)
    assert error.value.reason == "missing file"


@pytest.mark.parametrize("mark", ["\t", ",", ", ", ";", "|", " "])
@pytest.mark.parametrize("top", ["", "path\tlabel\n", "Training set\n\nfile\ttext\n", "# exported\n"])
def test_delimiters_and_headers_are_found(listed, top, mark):
    assert read(listed((top + CLEAN).replace("\t", mark))) == EXPECTED


def test_skip_lines_overrules_the_search(listed):
    with pytest.raises(DataError, match=r"list.txt:2: .*title or header, set skip_lines: 2"):
        read(listed("\npath\tlabel\n" + CLEAN, skip_lines=0))
    assert read(listed(CLEAN, skip_lines=1)) == EXPECTED[1:]


def test_more_columns_need_a_clear_label(listed):
    for options in ({}, {"delimiter": ",", "skip_lines": 1}):
        assert labels_and_notes(listed("file,label,fold\na.jpg,x,1\na.jpg,y,2\n", **options))[0] == ["x", "y"]
    for content in ("file\twidth\tlabel\na.jpg\t3\tx\n", "a.jpg,3,50\na.jpg,4,20\n"):
        with pytest.raises(ConfigError, match="more than two columns"):
            read(listed(content))
    with pytest.raises(DataError, match=r"list.txt:5: the line has 3 columns where others have 2"):
        read(listed(CLEAN + "a.jpg\tNew\tYork\n"))
    assert read(listed(CLEAN + "a.jpg\tNew\tYork\n", extra_columns="ignore"))[4]["label"] == "New"


def test_another_letter_case_is_found(listed):
    assert read(listed("A.JPG\thello\nCROP\\图.Jpg\t中文 é\n")) == EXPECTED[::2]


def test_a_wrong_root_is_never_skipped(listed, tmp_path):
    (tmp_path / "mount").mkdir()
    many = "".join(f"{number}.jpg\tx\n" for number in range(20))
    for root, cause in (("gone", "is no folder"), ("mount", "is empty"), ("crop", "none of 15 files")):
        with pytest.raises(ConfigError, match=cause):
            read(listed(many, root=tmp_path / root, on_error="skip"))


def test_pointers_of_git_lfs_are_named(listed, tmp_path):
    (tmp_path / "a.jpg").write_text(pointer := "version https://git-lfs.github.com/spec/v1\nsize 5\n")
    for content in (pointer, CLEAN):
        with pytest.raises(ConfigError, match="git lfs pull"):
            read(listed(content, on_error="skip"))


def test_a_label_may_be_empty_or_an_empty_list(listed):
    assert labels_and_notes(listed("a.jpg\t\na.jpg\t[]\n")) == (["", "[]"], {})


def test_two_tabs_do_not_make_an_empty_label(listed):
    with pytest.raises(DataError, match=r"list.txt:1: the label's column is empty in 'a.jpg\\t\\thello'"):
        read(listed("a.jpg\t\thello\n"))


def test_further_columns_are_counted(listed):
    assert labels_and_notes(listed("a.jpg\thello\t0.9\n")) == (["hello"], {"columns after the label ignored": 1})


def test_spaces_around_labels_are_counted_or_stripped(listed):
    content = "a.jpg\thello \na.jpg\t\xa0you\na.jpg\tall\n"
    labels, notes = labels_and_notes(listed(content))
    assert labels == ["hello ", "\xa0you", "all"]
    assert notes == {"spaces around a label kept (strip: true removes them)": 2}
    assert labels_and_notes(listed(content, strip=True)) == (["hello", "you", "all"], {})


def test_a_spreadsheets_quotes_are_counted_or_removed(listed):
    content = 'a.jpg\t"say ""hi"""\na.jpg\t5" disk\n'
    assert labels_and_notes(listed(content))[1] == {"quotes around a label kept (quoted: true removes them)": 1}
    assert labels_and_notes(listed(content, quoted=True)) == (['say "hi"', '5" disk'], {})
    with pytest.raises(DataError, match="Set quoted: true"):
        read(listed('"a.jpg","x, y"\n', delimiter=",", quoted=False))
    assert labels_and_notes(
        listed(
            '"a.jpg","x, y"\n',
        )
    ) == (["x, y"], {})
    with pytest.raises(DataError, match=r"list.txt:1: cannot undo the quotes"):
        read(listed('a.jpg\t"two\nlines"\n', quoted=True))


@pytest.mark.parametrize("label", ["cat", "1.5", "1_0", "", "9" * 20])
def test_class_numbers_are_whole_numbers(listed, label):
    assert labels_and_notes(listed("a.jpg\t 07 \na.jpg\t-1\n", label_type="int")) == ([7, -1], {})
    with pytest.raises(DataError, match=r"list.txt:1: the label .* is no whole number"):
        read(listed(f"a.jpg\t{label}\n", label_type="int"))


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_the_line_limit_is_inclusive_and_adjustable(listed, end):
    content = "a.jpg\tshort\n\na.jpg\t" + "x" * 94 + end
    assert len(read(listed(content, max_line_bytes=100))) == 2
    with pytest.raises(DataError, match=r"list.txt:3: the line is longer than max_line_bytes \(99\)"):
        read(listed(content, max_line_bytes=99))


def test_an_endless_line_is_refused_before_the_rest_is_read(listed):
    with pytest.raises(DataError, match="longer than max_line_bytes"):
        read(listed(b"x" * (17 << 20) + b"\xff"))


@pytest.mark.parametrize("content", ["", "\ufeff", "\r\n \r\n"])
def test_a_list_without_lines(listed, content):
    with pytest.raises(DataError, match="has no lines"):
        read(listed(content))


def test_a_folder_is_no_list(tmp_path):
    with pytest.raises(ConfigError, match="cannot read the label list"):
        LabelList(tmp_path)


@pytest.mark.parametrize("options", [{}, {"with_path": True, "strip": True}, {"quoted": True}, {"root": "."}])
def test_the_fast_path_equals_read(listed, tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    odd = ["a.jpg\t x \n", "crop\\图.jpg\ty\n", f"{tmp_path}/a.jpg\tz\n", "gone.jpg\tq\n", "a.jpg\n", "a.jpg\t1\t2\n"]
    content = "".join(CLEAN * 20 + line for line in odd)
    config = listed(content, {"batch": 8}, on_error="replace", path=[tmp_path / "list.txt"] * 2, **options)

    def outcome():
        reader = reader_main(config, "train")
        return digests(reader), reader.notes, reader.bad_samples

    single_reads, slow_read = [], LabelList.read
    monkeypatch.setattr(LabelList, "read", lambda self, index: single_reads.append(index) or slow_read(self, index))
    fast = outcome()
    assert 0 < len(single_reads) < content.count("\n") / 2
    monkeypatch.setattr(LabelList, "read_columns", lambda *_: None)
    assert outcome() == fast


def test_a_subclass_that_overrides_read_is_obeyed(listed, tmp_path):
    class Shouted(LabelList):
        def read(self, index):
            return {"label": super().read(index)["label"].upper()}

    listed("a.jpg\thello\n")
    assert list(Shouted(tmp_path / "list.txt", tmp_path)) == [{"label": "HELLO"}]


def test_labels_without_images(listed, tmp_path):
    listed("gone.jpg\t3\n\nno label\ngone.jpg\tx\n")
    assert LabelList(tmp_path / "list.txt").read_field("label") == ["3", None, "x"]
    assert LabelList(tmp_path / "list.txt", label_type="int").read_field("label") == [3, None, None]
    assert LabelList(tmp_path / "list.txt").read_field("image") is None


def test_a_messy_list_conforms_and_pickles(listed, tmp_path):
    check_reader(listed(SAME["blank lines"] + "\ngone.jpg\tx\n", "shuffle", on_error="replace"))
    assert pickle.loads(pickle.dumps(LabelList(tmp_path / "list.txt", tmp_path))).read(2) == EXPECTED[2]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_share_a_long_list():
    options = ["--millions", 0.5, "--kinds", "chinese-crlf", "--samples", 20_000]
    result = run_python(ROOT / "benchmarks" / "label_list_scale.py", *options)
    cells = result.stdout.splitlines()[-1].split("|")
    file_megabytes, worker_megabytes = float(cells[3]), float(cells[6])
    assert file_megabytes > 25
    assert worker_megabytes < 20


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("a\t0.png", "The path must come first, and then the label."),
        ("1.png\ta", "Correct the line or `root`."),
        ("file\ttext", "If it is a title or header, set skip_lines: 1."),
    ],
)
def test_a_missing_files_advice_fits_the_line(tmp_path, line, ending):
    path = write_label_list(tmp_path, ["a"])
    path.write_text(line)
    with pytest.raises(DataError, match=re.escape(ending) + "$"):
        read(config_of("label_list", path=path, root=tmp_path))
