import pytest

from feedline.readers import ConfigError, DataError
from feedline.readers.decorators.read_file import ReadFile
from feedline.registry import check_reader, reader_main
from support import config_of, needs, read


def config(entries, *steps, on_error="raise", **options):
    return config_of("memory", {ReadFile: options}, *steps, data={"image": entries}, on_error=on_error)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "img").mkdir()
    for number in range(4):
        (tmp_path / f"img/{number}.png").write_bytes(b"%d" % number)
    return tmp_path


def test_paths_as_people_write_them(root, monkeypatch):
    entries = ["img/0.png", "img\\1.png", " ./img/2.png", str(root / "img/3.png")]
    monkeypatch.chdir(root.parent)
    with reader_main(config(entries, {"batch": 4}, root=root.name), "train") as reader:
        monkeypatch.chdir(root / "img")
        assert reader.read_next()["image"] == [b"0", b"1", b"2", b"3"]
    assert read(config([2, "3"], root=root / "img", suffix=".png")) == [{"image": b"2"}, {"image": b"3"}]
    check_reader(config(entries, "shuffle", {"batch": 2}, root=root), workers=[2])


@needs("fsspec")
def test_a_remote_root(root):
    assert read(config(["1.png", "./2.png"], root=f"{(root / 'img').as_uri()}/")) == [{"image": b"1"}, {"image": b"2"}]


@pytest.mark.parametrize("entry", ["img/9.png", "img/1", "img", "", None, "a\0", "x" * 5000])
def test_a_missing_file_is_a_bad_sample(entry, root):
    with pytest.raises(DataError, match=r"sample 1: .*'image'"):
        read(config(["img/0.png", entry], root=root))
    assert read(config(["img/0.png", entry], root=root, on_error="skip")) == [{"image": b"0"}]


def test_a_field_that_holds_no_paths_is_a_wrong_config():
    with pytest.raises(ConfigError, match="bytes already"):
        read(config([b"\x89PNG"]))
