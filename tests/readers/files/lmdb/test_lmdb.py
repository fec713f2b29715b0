import os
import re
import shutil
import subprocess
import sys

import lmdb
import numpy as np
import pytest

from feedline.readers import LMDB, ConfigError, DataError, LMDBWriter, ReaderError
from feedline.registry import reader_main
from feedline.registry.conformance import check_reader
from records import outcome, rows_of, write_all
from support import config_of


def labelled(path, labels):
    write_all(LMDBWriter(path), [{"image": label.encode() * 3, "label": label} for label in labels])
    return path


def labels_of(rows):
    return "".join(row["label"] for row in rows)


def test_the_library_reads_the_ocr_layout(tmp_path):
    with lmdb.open(str(labelled(tmp_path / "a", "é")), readonly=True) as environment, environment.begin() as view:
        stored = dict(view.cursor())
    assert stored == {b"num-samples": b"1", b"image-000000001": "ééé".encode(), b"label-000000001": "é".encode()}


def test_a_tree_is_read_in_order_or_in_turns(tmp_path):
    for name, labels in {"b/y": "12", "a": "abcd", "b/x": "", "c": "X", ".hidden": "!"}.items():
        labelled(tmp_path / name, labels)
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert labels_of(LMDB(tmp_path)) == "abcd12X"
    assert labels_of(LMDB(tmp_path, interleave=True)) == "a1Xb2cd"
    assert labels_of(LMDB([tmp_path / "c", tmp_path / "b/y/data.mdb"])) == "X12"
    check_reader(config_of("lmdb", "shuffle", {"batch": {"batch_size": 2}}, path=tmp_path), workers=[2])


def test_two_readers_and_their_workers_share_a_path_and_write_nothing(tmp_path):
    path = labelled(tmp_path / "a", "abcde")
    here = LMDB(path)
    assert labels_of(here) == "abcde"
    config = config_of("lmdb", path=path, num_workers=2)
    with reader_main(config, "train") as one, reader_main(config, "train") as other:
        assert labels_of(one) == labels_of(other) == labels_of(here) == "abcde"
    assert os.listdir(path) == ["data.mdb"]


def test_a_read_only_folder_is_read(tmp_path):
    # Root ignores permissions, except as nobody in a user namespace.
    prefix = ["unshare", "--user"] if os.geteuid() == 0 else []
    if prefix and (not shutil.which("unshare") or subprocess.run([*prefix, "true"], timeout=20).returncode):
        pytest.skip("root cannot give up its rights here")
    path = labelled(tmp_path / "a", "abc")
    source = """
import os
from feedline.registry import reader_main
assert not os.access(".", os.W_OK) and not os.access("data.mdb", os.W_OK)
for workers in (0, 2):
    section = {"reader_function": "lmdb", "path": ".", "num_workers": workers}
    with reader_main({"TrainReader": section}, "train") as rows:
        print("".join(row["label"] for row in rows))
"""
    (path / "data.mdb").chmod(0o444)
    path.chmod(0o555)
    try:
        command = [*prefix, sys.executable, "-c", source]
        result = subprocess.run(command, cwd=path, capture_output=True, text=True, timeout=60)
    finally:
        path.chmod(0o755)
    assert result.stdout == "abc\nabc\n", result.stderr


def test_a_file_may_end_before_its_free_pages(tmp_path):
    """LMDB never writes a page that one transaction takes and frees."""
    short = 0
    for seed in range(10):
        rng, path = np.random.default_rng(seed), labelled(tmp_path / str(seed), "abc")
        with lmdb.open(str(path), sync=False) as environment:
            for count in rng.integers(1, 300, 4):
                with environment.begin(write=True) as transaction:
                    for n in range(count):
                        transaction.put(b"scratch%d" % n, bytes(int(rng.integers(1, 9000))))
                    for n in range(count):
                        transaction.delete(b"scratch%d" % n)
            short += environment.info()["last_pgno"] * environment.stat()["psize"] >= (path / "data.mdb").stat().st_size
        assert labels_of(LMDB(path)) == "abc"
    assert short


def test_a_glob_passes_over_the_lock_file_and_an_open_database_is_not_called_damaged(tmp_path):
    with lmdb.open(str(labelled(tmp_path, "abc"))):
        result = outcome("lmdb", tmp_path)
    assert "open elsewhere" in str(result) or labels_of(result) == "abc"  # Older versions of the library allow it.
    assert labels_of(LMDB(tmp_path / "*.mdb")) == "abc"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        (b"num-samples", None, "num-samples is missing.*image-000000001"),
        (b"num-samples", b"99999999999", "num-samples is b'99999999999', among 7 keys"),
        (b"label-000000002", None, "record 2: the key label-000000002 is missing"),
        (b"label-000000003", b"\xff", "record 3: .* not UTF-8"),
    ],
)
def test_another_layout_is_explained(key, value, message, tmp_path):
    path = labelled(tmp_path / "a", "abc")
    with lmdb.open(str(path)) as environment, environment.begin(write=True) as transaction:
        transaction.put(key, value) if value else transaction.delete(key)
    with pytest.raises(DataError, match=message):
        rows_of("lmdb", path)


def test_a_cut_database_and_an_empty_folder_are_explained(tmp_path):
    with pytest.raises(ConfigError, match=r"no data\.mdb"):
        LMDB(tmp_path)
    file = labelled(tmp_path / "a", ["x" * 5000] * 20) / "data.mdb"
    reader = LMDB(file)
    os.truncate(file, half := file.stat().st_size // 2)
    with pytest.raises(ReaderError, match="changed size"):
        list(reader)
    with pytest.raises(DataError, match=f"ends at offset {half}"):
        LMDB(file)


def test_a_deep_tree_that_was_edited_passes_the_check_and_a_wild_offset_does_not(tmp_path):
    rng, rows = np.random.default_rng(0), {}
    with lmdb.open(str(tmp_path), map_size=1 << 28, sync=False, max_dbs=1) as environment:
        environment.open_db(b"another table")
        for numbers in (range(1, 1501), rng.integers(1, 1501, 500).tolist()):
            with environment.begin(write=True) as transaction:
                transaction.put(b"num-samples", b"1500")
                for n in numbers:
                    rows[n] = rng.bytes(rng.integers(3000))
                    transaction.put(b"image-%09d" % n, rows[n])
                    transaction.put(b"label-%09d" % n, b"<%d>" % n)
        size = environment.stat()["psize"]
    assert [row["image"] for row in LMDB(tmp_path)] == list(rows.values())
    data = (tmp_path / "data.mdb").read_bytes()
    node = b"\x0f\0label-000000700"  # Before its key's length come its value's length, and flags.
    (tmp_path / "bad.mdb").write_bytes(data.replace(b"\x05\0\0\0\0\0" + node, b"\x05\0\0\x7f\0\0" + node))
    with pytest.raises(DataError, match=r"bad\.mdb: the page at offset \d+ is damaged") as caught:
        LMDB(tmp_path / "bad.mdb")
    assert node in data[int(re.search(r"offset (\d+)", str(caught.value))[1]) :][:size]
