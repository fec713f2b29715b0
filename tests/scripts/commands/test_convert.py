import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from feedline.readers import Cifar10ToMR, LMDBWriter, TFRecordWriter
from feedline.registry import load_config
from feedline.scripts.cli import main
from records import FIXTURES, rows_of, write_all, write_cifar10, write_cifar100, write_tar
from support import ROOT, config_of, encoded, picture, read, write_label_list

LABELS = ["one", "二", "three", "four", "five"]


@pytest.fixture(autouse=True)
def in_a_folder_of_words(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_label_list(tmp_path, LABELS)
    configure()


def configure(*steps, source="label_list", **keys):
    with open("c.yml", "w", encoding="utf-8") as file:
        json.dump(config_of(source, *steps, **(keys or {"path": "labels.txt"})), file)


def convert(line):
    return main(["convert", *line.split()])


@pytest.mark.parametrize("steps", [[], [{"batch": {"batch_size": 2}}, {"multiprocess": {"num_workers": 2}}]])
@pytest.mark.parametrize("kind", ["lmdb", "tfrecord", "mindrecord"])
def test_a_label_list_becomes_each_format(kind, steps, capsys):
    configure(*steps)
    assert convert(f"-c c.yml --to {kind} out") == 0
    assert capsys.readouterr().out == "Wrote 5 samples to out\n"
    labels = [label.encode() if kind == "tfrecord" else label for label in LABELS]
    expected = [{"image": encoded(picture(seed=n)), "label": label} for n, label in enumerate(labels)]
    assert rows_of(kind, "out") == expected
    assert convert(f"-c c.yml --to {kind} out") == 1
    assert "already exists" in capsys.readouterr().err
    assert convert(f"-c c.yml --to {kind} out --overwrite") == 0


def test_decoded_images_and_numbers_are_kept_exactly(tmp_path):
    images = write_cifar10(tmp_path / "cifar")[:10]
    configure(source="cifar10", path="cifar")
    for kind in ("lmdb", "mindrecord"):
        assert convert(f"-c c.yml --to {kind} {kind}") == 0
        rows = rows_of(kind, kind, *["decode_image"] * (kind == "lmdb"))
        np.testing.assert_array_equal([row["image"] for row in rows], images)
        assert [int(row["label"]) for row in rows] == list(range(10))


def test_tfrecord_labels_become_lmdb_text(capsys):
    write_all(TFRecordWriter("t"), [{"image": b"", "label": label} for label in ("é", 7, b"\xff")])
    configure(source="tfrecord", path="t")
    assert convert("-c c.yml --to lmdb out") == 1
    assert "Row 2" in capsys.readouterr().err
    assert convert("-c c.yml --to lmdb out -o TrainReader.num_samples=2") == 0
    assert [row["label"] for row in rows_of("lmdb", "out")] == ["é", "7"]


def test_a_length_that_changes_late_fits_and_the_options_apply():
    lengths = [3] * 40 + [5]
    write_all(TFRecordWriter("ids"), [{"ids": np.arange(n)} for n in lengths])
    configure(source="tfrecord", path="ids")
    assert convert("-c c.yml --to mindrecord m --shards 2") == 0
    assert [len(row["ids"]) for row in rows_of("mindrecord", ["m0"])] == lengths[::2]
    assert convert("-c c.yml --to tfrecord t --compression gzip") == 0
    with open("t", "rb") as file:
        assert file.read(2) == b"\x1f\x8b"


def test_a_bad_sample_stops_it_unless_it_is_skipped(capsys):
    os.remove("3.png")
    assert convert("-c c.yml --to lmdb out") == 1
    assert "labels.txt:4" in capsys.readouterr().err
    assert not os.path.exists("out")
    assert convert("-c c.yml --to lmdb out -o TrainReader.on_error=skip") == 0
    assert "Wrote 4 samples to out; 1 bad" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "write", "label"), [("cifar10", write_cifar10, "label"), ("cifar100", write_cifar100, "fine_label")]
)
def test_cifar(kind, write, label, tmp_path):
    count = len(write(tmp_path / "source"))
    assert convert(f"{kind} source out --index {label} --index id") == 0
    assert len(rows_of("mindrecord", ["out", "out_test"], columns=[label])) == count


@pytest.mark.parametrize(
    ("steps", "line", "message"),
    [
        ([], "-c c.yml out", "--to parquet|mindrecord|tfrecord|lmdb"),
        ([], "cifar-10 . out", "Did you mean 'cifar10'"),
        ([], "cifar10 labels.txt out", "folder or its .tar.gz"),
        ([], "-c c.yml --to lmdb out --shards 2", "--shards applies only"),
        ([], "-c c.yml --to lmdb labels.txt", "is a file, and a folder is needed"),
        ([], "-c c.yml --to tfrecord .", "is a folder"),
        ([], "-c c.yml --to mindrecord out --index image", "'image' is a blob"),
        ([], "-c c.yml --to mindrecord out -o TrainReader.reader_function=tfrecord TrainReader.path=e", "no samples"),
        (["repeat"], "-c c.yml --to lmdb out", "never ends"),
        ([{"rename": {"columns": {"label": "text"}}}], "-c c.yml --to lmdb out", "the samples have ['image', 'text']"),
        (["decode_image", "normalize"], "-c c.yml --to lmdb out", "this one is float32"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(steps, line, message, capsys):
    configure(*steps)
    write_all(TFRecordWriter("e"), [])
    before = sorted(os.listdir())
    assert convert(line) == 1
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == before


def test_a_terminal_gets_a_progress_bar():
    import fcntl
    import pty
    import termios

    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        command = [sys.executable, "-m", "feedline.scripts.cli", "convert", "-c", "c.yml", "--to", "lmdb", "out"]
        subprocess.run(command, stderr=stderr, check=True, timeout=100)
        os.write(terminal, b"\n")
        assert b"0/5" in shown.read(9999)


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs/formats").glob("*.yml")))
def test_the_example_configs_run(name, tmp_path):
    data, image = tmp_path / "data", encoded(picture())
    write_cifar10(tmp_path / "cifar")
    if name == "tfrecord":
        data = FIXTURES / "tfrecord/bert_like"
    elif name == "mindrecord":
        Cifar10ToMR("cifar", data).transform()
    elif name == "lmdb":
        write_all(LMDBWriter(data), [{"image": image, "label": label} for label in LABELS])
    elif name == "cifar100":
        write_cifar100(data)
    else:
        data.mkdir()
        write_tar(data / "train-0.tar", [pair for n in range(4) for pair in ((f"{n}.png", image), (f"{n}.cls", b"1"))])
    batch = read(load_config(ROOT / f"configs/formats/{name}.yml", [f"Global.data={data}", "Global.batch_size=4"]))[0]
    assert len(batch) >= 2
    assert {len(column) for column in batch.values()} == {4}
