import os
import pickle
import zipfile

import pytest

from feedline import readers as r
from feedline.registry import check_reader
from support import config_of, needs, read

FILES = {
    "train/cat/1.png": b"one",
    "train/cat.old/5.png": b"five",
    "train/dög/2.png": b"two" * 100,
    "train/dög/.hidden.png": b"",
    "__MACOSX/train/cat/._1.png": b"",
    "lists/a.txt": "cat\\1.PNG\tcat\ndög/2.png\tdog\n".encode(),
    "tables/a.csv": b"image,n\ncat/1.png,1\n",
    "tables/more/b.csv": "image,n\ndög/2.png,2\n".encode(),
}


def pack(path, files=FILES, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize(
    "build",
    [
        lambda top: r.ImageFolder(f"{top}/train"),
        lambda top: r.ImageFolder(f"{top}/train/", classes=f"{top}/train"),
        lambda top: r.ImageFolder(f"{top}/train/cat/1.png"),
        lambda top: r.LabelList(f"{top}/lists/*.txt", f"{top}/train"),
        lambda top: r.ReadFile(r.CSV(f"{top}/tables"), f"{top}/lists/../train"),
        lambda top: r.CSV(f"{top}/**/*.csv"),
    ],
)
def test_an_archive_gives_what_its_unpacked_folder_does(build, method, tmp_path):
    zipfile.ZipFile(pack(tmp_path / "set.zip", method=method)).extractall(tmp_path / "set")

    def rows(reader):
        return [{**row, "path": os.path.basename(row.get("path", ""))} for row in reader]

    zipped = build(tmp_path / "set.zip")
    assert rows(zipped) == rows(pickle.loads(pickle.dumps(zipped))) == rows(build(tmp_path / "set")) != []
    assert zipped.fingerprint() == build(tmp_path / "set").fingerprint()


def test_the_archive_itself_is_a_folder_and_workers_read_it(tmp_path):
    path = pack(tmp_path / "a.ZIP", {"cat\\1.png": b"1", "dog\\2.png": b"2"})  # As PowerShell writes names.
    assert [(row["image"], row["label"]) for row in r.ImageFolder(path)] == [(b"1", 0), (b"2", 1)]
    check_reader(config_of("image_folder", "shuffle", path=path), workers=[2])


@needs("pyarrow")
def test_parquet_in_an_archive(tmp_path):
    with r.ParquetWriter(tmp_path / "a.parquet") as writer:
        writer.write({"n": 7})
    assert list(r.Parquet(pack(tmp_path / "a.zip", {"a.parquet": (tmp_path / "a.parquet").read_bytes()}))) == [{"n": 7}]


def test_damage_costs_one_sample_and_a_lost_archive_none(tmp_path):
    path = pack(tmp_path / "a.zip", {"1.png": b"first", "2.png": b"second"}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"first", b"furst"))
    assert [row["image"] for row in read(config_of("image_folder", path=path, on_error="skip"))] == [b"second"]
    reader = r.OnError(r.ImageFolder(path), "skip", 1)
    if os.name == "posix":
        path.unlink()
        with pytest.raises(r.ReaderError, match="is gone"):
            list(reader)


def test_archives_that_cannot_be_read(tmp_path):
    with pytest.raises(r.ConfigError, match="not by deflate"):
        list(r.ImageFolder(pack(tmp_path / "a.zip", {"1.png": b"1"}, zipfile.ZIP_LZMA)))
    (tmp_path / "b.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:-10])
    with pytest.raises(r.ConfigError, match="cut short"):
        r.ImageFolder(tmp_path / "b.zip/train")
