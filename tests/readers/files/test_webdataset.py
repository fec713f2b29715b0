import tarfile

import pytest

from feedline.readers import ConfigError, DataError, WebDataset
from feedline.registry.conformance import check_reader
from records import rows_of, write_tar
from support import config_of

#: A sample of `shard` takes this many bytes.
SIZE = 2048


def shard(path, numbers, mode="w"):
    members = [pair for n in numbers for pair in ((f"{n}.jpg", b"pixels"), (f"{n}.cls", b"%d\n" % n))]
    return write_tar(path, members, mode)


def classes(rows):
    return [row["cls"] for row in rows]


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_members_are_grouped_by_key(mode, form, tmp_path):
    long = "v1.0/" + "字" * 60
    names = [f"{long}.JPG", f"{long}.seg.png", "README", "a/._b.txt", "a/b.txt", "a/b.json", "c/b.txt"]
    path = write_tar(tmp_path / "a.tar", [(name, name[-3:].encode()) for name in names], mode, format=form)
    assert rows_of("webdataset", path) == [
        {"__key__": long, "jpg": b"JPG", "seg.png": b"png"},
        {"__key__": "a/b", "txt": "txt", "json": b"son"},
        {"__key__": "c/b", "txt": "txt"},
    ]


def test_columns_select_and_name_members(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("1.jpg", b"j"), ("1.cls", b"3"), ("2.cls", b"4"), ("2.png", b"p")])
    rows = rows_of("webdataset", path, columns={"image": ["jpg", "png"], "label": "cls"})
    assert rows == [{"image": b"j", "label": 3}, {"image": b"p", "label": 4}]
    with pytest.raises(DataError, match=f"record 1 at offset {SIZE}: the sample '2' has no jpg"):
        rows_of("webdataset", path, columns=["jpg"])


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_numbered_shards(mode, tmp_path):
    for n in (8, 9, 10):
        shard(tmp_path / f"s-{n:02}.tar", [n, 10 * n], mode)
    path = str(tmp_path / "s-{08..10}.tar")
    assert classes(WebDataset(path)) == [8, 80, 9, 90, 10, 100]
    check_reader(config_of("webdataset", {"batch": {"batch_size": 4}}, path=path, shuffle_files=True), workers=[2])
    with pytest.raises(ConfigError, match=r"s-11\.tar: no such file"):
        WebDataset(str(tmp_path / "s-{08..11}.tar"))


def test_joined_archives_are_read_through(tmp_path):
    (tmp_path / "c").write_bytes(shard(tmp_path / "a", [1, 2]).read_bytes() + shard(tmp_path / "b", [3]).read_bytes())
    assert classes(WebDataset(tmp_path / "c")) == [1, 2, 3]


def test_a_damaged_header_spoils_only_its_neighbours(tmp_path):
    data = bytearray((path := shard(tmp_path / "a.tar", range(9))).read_bytes())
    data[4 * SIZE + 124] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match=rf"a\.tar record 3 at offset {3 * SIZE}: a header fails"):
        rows_of("webdataset", path)
    assert classes(rows_of("webdataset", path, on_error="skip")) == [0, 1, 2, 5, 6, 7, 8]


@pytest.mark.parametrize("rest", [100, 600, 1024, SIZE], ids=["header", "body", "between members", "between samples"])
def test_a_cut_is_never_a_quiet_end(rest, tmp_path):
    path = shard(tmp_path / "a.tar", range(5))
    path.write_bytes(path.read_bytes()[: 2 * SIZE + rest])
    with pytest.raises(DataError, match="cut short"):
        rows_of("webdataset", path)


def test_bad_members_are_explained(tmp_path):
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("1.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "0.jpg"
        archive.addfile(link)
    hostile = tarfile.TarInfo("1.jpg")
    hostile.size = 2**50
    (tmp_path / "hostile.tar").write_bytes(hostile.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    (tmp_path / "text.tar").write_text("no archive\n" * 200)
    write_tar(tmp_path / "twice.tar", [("1.jpg", b""), ("1.jpg", b"")])
    write_tar(tmp_path / "class.tar", [("1.cls", b"cat")])
    messages = {"link": "is a link", "hostile": "cut short", "text": "not a tar", "twice": "twice", "class": "a whole"}
    for name, message in messages.items():
        with pytest.raises(DataError, match=rf"{name}\.tar.*{message}"):
            rows_of("webdataset", tmp_path / f"{name}.tar")
