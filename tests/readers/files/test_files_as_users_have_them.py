import contextlib
import gzip
import io
import os
import struct
import tarfile

import lmdb
import pytest

from feedline import readers as r
from feedline.readers.files.tfrecord import framing
from records import rows_of, write_tar

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write(name, content=""):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_lmdb(name, labels, count, first=1, **options):
    with lmdb.open(name, **options) as database, database.begin(write=True) as transaction:
        transaction.put(b"num-samples", b"%d" % count)
        for number, label in enumerate(labels, first):
            transaction.put(b"image-%09d" % number, b"pixels")
            transaction.put(b"label-%09d" % number, label)


# Lists, dictionaries and patterns


@pytest.mark.parametrize(
    ("line", "delimiter", "label"),
    [
        ('a.png, "3,50"', ",", "3,50"),
        ('"a.png" ;  "a; ""b""" ', ";", 'a; "b"'),
        ('a.png\t " x "', r"\t", " x "),
        ('a.png, 5" disk', ",", ' 5" disk'),
        ('a.png,"a, ""b"", c"', ",", 'a, "b", c'),
        ('a.png "a b"', " ", "a b"),
    ],
)
def test_spaces_around_quotes(line, delimiter, label):
    write("a.png")
    write("list", line)
    assert [sample["label"] for sample in r.LabelList("list", delimiter=delimiter, quoted=True)] == [label]


@pytest.mark.parametrize("entry", ['["a.png", "b.png"]', "['a.png']"])
def test_several_images_on_a_line_are_named(entry):
    write("list", f"{entry}\tword")
    with pytest.raises(r.DataError, match="list of several images"):
        list(r.LabelList("list"))


@pytest.mark.parametrize(
    ("line", "advice"),
    [("a.png;3,50", 'set delimiter: ";"'), (",", "path is empty"), ('"3,50","a.png"', "path must come first")],
)
def test_a_missing_image_may_be_a_line_of_another_form(line, advice):
    write("list", line)
    with pytest.raises(r.DataError, match=advice):
        list(r.LabelList("list", delimiter=",", quoted=True))


def test_a_compressed_list_is_called_that():
    write("list", gzip.compress(b"a.png\tword"))
    with pytest.raises(r.DataError, match="compressed with gzip"):
        r.LabelList("list")


@pytest.mark.parametrize("pattern", ["s [v2]/x/*.txt", "s [v2]/*/[a1]*.txt", "s [v2]/**/*.txt", "*/x/1 [a]*"])
def test_brackets_in_names(pattern):
    write("s [v2]/x/1 [a].txt", "a.png\tright")
    write("s 2/x/1 b.txt", "a.png\twrong")
    assert r.LabelList(pattern).read_field("label") == ["right"]


def test_a_folder_that_cannot_be_listed_is_refused(monkeypatch):
    def scandir(path, real=os.scandir):
        if "locked" in str(path):
            raise PermissionError(13, "Permission denied")
        return real(path)

    for folder in ("open", "locked"):
        write(f"set/{folder}/list.txt", "a.png\tword")
    monkeypatch.setattr(os, "scandir", scandir)
    for reader, path in ((r.LabelList, "set/*/*.txt"), (r.ImageFolder, "set"), (r.CSV, "set")):
        with pytest.raises(r.ConfigError, match=r"locked.? cannot be listed"):
            reader(path)


def test_a_huge_file_is_no_dictionary_and_no_list_of_classes():
    write("set/cat/a.png")
    write("huge")
    os.truncate("huge", 1 << 30)
    with pytest.raises(r.ConfigError, match="over 64 MiB, too much for a dictionary"):
        r.EncodeText(r.Memory({"label": ["a"]}), dictionary="huge")
    with pytest.raises(r.ConfigError, match="too much for a list of classes"):
        r.ImageFolder("set", classes="huge")


@pytest.mark.parametrize(("space", "warns"), [("\u3000", False), ("\u00a0", True)])
def test_the_ideographic_space_is_an_ordinary_character(space, warns, caplog):
    write("keys", f"a\n{space}\n")
    r.EncodeText(r.Memory({"label": ["a"]}), dictionary="keys")
    assert bool(caplog.text) == warns


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_stored_label_loses_its_mark_and_nothing_else(encoding, tmp_path):
    label = "é\r\n".encode(encoding)
    write_lmdb("set", [label], 1)
    shard = write_tar(tmp_path / "a.tar", [("0.txt", label), ("0.cls", "3".encode(encoding))])
    assert r.LMDB("set").read(0)["label"] == "é\r\n"
    assert list(r.WebDataset(shard)) == [{"__key__": "0", "txt": "é\r\n", "cls": 3}]
    assert list(r.EncodeClass(r.Memory({"label": [label]}), ["a", "é\r\n"])) == [{"label": 1}]


# Classes


@pytest.mark.parametrize(("name", "as_read"), [("007", 7), ("no", False), ("1_0", 10)])
def test_a_class_that_yaml_has_changed_is_explained(name, as_read):
    write(f"set/{name}/a.png")
    with pytest.raises(r.ConfigError, match=f'quotes in `classes`, as "{name}"'):
        r.ImageFolder("set", classes=[as_read])
    with pytest.raises(r.DataError, match="in quotes"):
        list(r.EncodeClass(r.Memory({"label": [name]}), [as_read]))


# LMDB


@pytest.mark.parametrize(("first", "key"), [(1, "image-000000003"), (0, "image-000000000")])
def test_lmdb_records_outside_the_count_are_named(first, key):
    write_lmdb("set", [b"a", b"b", b"c"], 2, first)
    assert len(r.LMDB("set", trust_count=True)) == 2
    with pytest.raises(r.ConfigError, match=f"{key}, which would never be read"):
        r.LMDB("set")


def test_a_lock_is_passed_over_only_beside_its_database():
    write_lmdb("a-lock", [b"a"], 1, subdir=False)
    assert [sample["label"] for sample in r.LMDB("a*")] == ["a"]


# Tar shards


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize(
    ("names", "apart"),
    [("0.png 1.png 0.cls 1.cls", True), ("0.png 0.cls 1.png 2.png 1.cls", True), ("0.png 1.png 0.png", False)],
)
def test_members_that_lie_apart_are_refused_also_from_a_kept_index(names, apart, mode, tmp_path):
    path = write_tar(tmp_path / "a.tar", [(name, b"1") for name in names.split()], mode)
    for _ in range(2):
        with pytest.raises(r.ConfigError, match="lie apart") if apart else contextlib.nullcontext():
            assert sum(len(row) - 1 for row in rows_of("webdataset", path)) == len(names.split())


def write_links(name, mode, form, members):
    """A member with bytes is a file, and one with text a hard link."""
    with tarfile.open(name, mode, format=form) as archive:
        for member, content in members:
            header = tarfile.TarInfo(member)
            if isinstance(content, str):
                header.type, header.linkname = tarfile.LNKTYPE, content
            else:
                header.size = len(content)
            archive.addfile(header, io.BytesIO(content) if header.size else None)


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_hard_links_give_their_files(mode, form):
    long = "x" * 120 + ".png"
    members = [(long, b"a" * 700), ("blank", b"b"), ("1.cls", b"1"), ("1.png", long), ("2.png", "blank")]
    members += [("3.png", "1.png"), (long, b"c"), ("4.png", long), ("5.png", "absent.png")]
    write_links("a.tar", mode, form, members)
    rows = rows_of("webdataset", "a.tar", on_error="skip")
    assert [row["png"] for row in rows] == [b"a" * 700, b"a" * 700, b"b", b"a" * 700, b"c", b"c"]
    with pytest.raises(r.DataError, match=r"5\.png is a link to absent\.png, which is no plain file"):
        rows_of("webdataset", "a.tar")


def test_metadata_and_dots_in_names(tmp_path):
    path = write_tar(tmp_path / "a.tar", [(name, b"1") for name in ("__a.b__", "__m__/a.cls", "a/__b__/p.1.cls")])
    assert list(r.WebDataset(path)) == [{"__key__": "a/__b__/p", "1.cls": 1}]
    with pytest.raises(r.DataError, match="ends at the first dot"):
        list(r.WebDataset(path, ["cls"]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_metadata_is_never_left_out_in_silence(pack, tmp_path, caplog):
    path = write_tar(tmp_path / "a.tar", [(name, b"1") for name in ("a.cls", "__m__/b.cls", "a.txt", "__m__/c.cls")])
    write("b.tar", pack((tmp_path / path).read_bytes()))
    assert [sample["__key__"] for sample in r.WebDataset("b.tar", read_metadata=True)] == [
        "a",
        "__m__/b",
        "a",
        "__m__/c",
    ]
    assert "read_metadata" not in caplog.text
    assert list(r.WebDataset("b.tar")) == [{"__key__": "a", "cls": 1, "txt": "1"}]
    assert caplog.text.count("set read_metadata: true") == 1


@pytest.mark.parametrize("path", ["{b,a}-{0..1}", "b-{0..1}::a-*", "b-{0,1}::{a-0,a-1}"])
def test_other_ways_to_name_shards(path, tmp_path):
    for name in ("a-0", "a-1", "b-0", "b-1"):
        write_tar(tmp_path / name, [(f"{name}.cls", b"1")])
    assert [sample["__key__"] for sample in r.WebDataset(path)] == ["b-0", "b-1", "a-0", "a-1"]
    with pytest.raises(r.ConfigError, match="give a list"):
        r.TFRecord(path)


@pytest.mark.parametrize("reader", [r.TFRecord, r.WebDataset])
def test_a_huge_record_in_a_compressed_file_is_not_unpacked(reader):
    member = tarfile.TarInfo("0.png")
    member.size = 1 << 32
    header = framing.framed(struct.pack("<Q", member.size))[framing.HEAD :] if reader is r.TFRecord else member.tobuf()
    write("a.gz", gzip.compress(header) + gzip.compress(bytes(1 << 20), 1) * 20)
    for options in ({}, {"shard_by": "rows"}):
        with pytest.raises(r.DataError, match=r"claims 4,294,967,\d+ bytes, and max_record_bytes is"):
            list(reader("a.gz", **options))
