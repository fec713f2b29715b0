import gzip
import os
import pickle
import struct

import numpy as np
import pytest

from feedline.readers import Cifar10, Cifar10ToMR, Cifar100, Cifar100ToMR, ConfigError, DataError, MindRecord
from feedline.registry.conformance import check_reader
from records import cifar_batch, cifar_images, rows_of, write_cifar10, write_cifar100, write_tar
from support import SHARED, config_of, needs_shared, read


def images_of(rows, field="image"):
    return np.stack([row[field] for row in rows])


def decoded(path):
    return rows_of("mindrecord", path, {"rename": {"columns": {"data": "image"}}}, "decode_image")


@pytest.mark.parametrize("form", ["folder", "its parent", "archive"])
@pytest.mark.parametrize("binary", [False, True])
def test_every_version_gives_the_same_pixels(binary, form, tmp_path):
    path = tmp_path / "cifar-10-batches"
    images = write_cifar10(path, binary)
    if form == "archive":
        members = [(f"{path.name}/{file.name}", file.read_bytes()) for file in sorted(path.iterdir(), reverse=True)]
        path = write_tar(tmp_path / "c.tar.gz", members, "w:gz")
    config = config_of("cifar10", path=tmp_path if form == "its parent" else path)
    train, test = read(config), read({"EvalReader": config["TrainReader"]}, "eval")
    assert [row["label"] for row in train] == list(range(10))
    np.testing.assert_array_equal(images_of(train + test), images)
    np.testing.assert_array_equal(images_of(Cifar10(path, "all")), images)


@pytest.mark.parametrize("binary", [False, True])
def test_cifar100_has_two_labels(binary, tmp_path):
    images = write_cifar100(tmp_path, binary)
    rows = list(Cifar100(tmp_path, "test"))
    assert [(row["coarse_label"], row["fine_label"]) for row in rows] == [(4, 94), (5, 95)]
    np.testing.assert_array_equal(images_of(rows), images[4:])
    check_reader(config_of("cifar100", "shuffle", {"batch": {"batch_size": 3}}, path=tmp_path), workers=[2])


def python2_batch(image):
    """As cPickle wrote the original, with its strings as bytes."""
    planes = image.transpose(2, 0, 1).tobytes()
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff"
        b"K\x00tb\x89T" + struct.pack("<i", len(planes)) + planes + b"tbU\x06labels]K\x07au."
    )


@pytest.mark.parametrize("protocol", ["Python 2", 2, 3, 4, 5])
def test_every_pickle_protocol(protocol, tmp_path):
    images = cifar_images(1)
    data = python2_batch(images[0]) if protocol == "Python 2" else cifar_batch(images, False, protocol, labels=[7])
    (tmp_path / "data_batch_1").write_bytes(data)
    [row] = Cifar10(tmp_path)
    assert row["label"] == 7
    np.testing.assert_array_equal(row["image"], images[0])


def test_a_pickle_runs_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(DataError, match=r"data_batch_1: the pickle asks to run '\w+\.mkdir'"):
        Cifar10(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "data", "error", "message"),
    [
        ("data_batch_4", b"", ConfigError, "lacks data_batch_3"),
        ("data_batch_2", b"\x80\x04\x8e" + struct.pack("<Q", 2**40), DataError, "data_batch_2: not a pickled dict"),
        ("data_batch_2", pickle.dumps({"data": np.array([None])}), DataError, "dtype"),
        ("data_batch_2", cifar_batch(cifar_images(1), fine_labels=[1]), DataError, "cifar10 or cifar100"),
        ("data_batch_2", cifar_batch(cifar_images(1), labels=[1, 2]), DataError, "differ in number"),
        ("data_batch_2.bin", bytes(4000), DataError, "record 1 at offset 3073"),
    ],
    ids=["a gap", "a hostile length", "objects", "CIFAR-100", "more labels", "cut"],
)
def test_bad_batches_are_explained(name, data, error, message, tmp_path):
    write_cifar10(tmp_path, binary=name.endswith(".bin"))
    (tmp_path / name).write_bytes(data)
    with pytest.raises(error, match=message):
        Cifar10(tmp_path)


@pytest.mark.parametrize("form", ["folder", "archive"])
def test_files_of_the_real_size_must_be_five(form, tmp_path):
    write_cifar10(path := tmp_path / "c", binary=True)
    os.truncate(path / "data_batch_1.bin", 10_000 * 3073)
    assert len(Cifar10(path / "data_batch_*")) == 10_006
    if form == "archive":
        path = write_tar(tmp_path / "c.tar", [(file.name, file.read_bytes()) for file in path.iterdir()])
    with pytest.raises(ConfigError, match="lacks data_batch_3"):
        Cifar10(path)
    assert len(Cifar10(path, "test")) == 3


def test_cifar10_becomes_mindrecord_with_the_right_colours(tmp_path):
    images = write_cifar10(tmp_path / "source")
    Cifar10ToMR(tmp_path / "source", tmp_path / "out/c").transform(["label"])
    assert sorted(os.listdir(tmp_path / "out")) == ["c", "c.db", "c_test", "c_test.db"]
    rows = decoded(tmp_path / "out/c") + decoded(tmp_path / "out/c_test")
    assert [(row["id"], row["label"]) for row in rows] == [(n, n) for n in (*range(10), *range(3))]
    assert np.abs(images_of(rows).astype(int) - images).mean() < 2
    assert next(iter(MindRecord(tmp_path / "out/c")))["data"].startswith(b"\xff\xd8")


def test_cifar100_becomes_mindrecord(tmp_path):
    write_cifar100(tmp_path)
    Cifar100ToMR(tmp_path, tmp_path / "c").transform(["fine_label"])
    rows = MindRecord(tmp_path / "c_test", ["id", "coarse_label", "fine_label"])
    assert [list(row.values()) for row in rows] == [[0, 4, 94], [1, 5, 95]]


@needs_shared
def test_the_conversion_agrees_with_mindspores(tmp_path):
    public = SHARED / "fixtures/public"
    packed = public / "mindrecord/cifar10/cifar10.mindrecord.gz"
    (tmp_path / "theirs").write_bytes(gzip.decompress(packed.read_bytes()))
    Cifar10ToMR(public / "cifar/testCifar10Data", tmp_path / "ours").transform()
    assert MindRecord(tmp_path / "ours").spec == MindRecord(tmp_path / "theirs").spec
    ours, theirs = decoded(tmp_path / "ours"), decoded(tmp_path / "theirs")
    for field in ("id", "label", "image"):
        np.testing.assert_array_equal(images_of(ours, field), images_of(theirs, field))


@pytest.mark.parametrize(
    ("removed", "existing", "fields", "message"),
    [
        ("data_batch_*", None, None, r"has no data_batch_\*"),
        ("test_batch", None, None, "has no test_batch"),
        (None, "c", None, "c already exists"),
        (None, "c_test.db", None, r"c_test\.db already exists"),
        (None, None, ["lable"], "index field cannot be 'lable'"),
        (None, None, ["data"], "'data' is a blob"),
    ],
)
def test_each_mistake_in_a_conversion_has_its_error(removed, existing, fields, message, tmp_path):
    write_cifar10(tmp_path / "source")
    for path in (tmp_path / "source").glob(removed or "nothing"):
        path.unlink()
    if existing:
        (tmp_path / existing).write_text("mine")
    before = sorted(os.listdir(tmp_path))
    with pytest.raises(ConfigError, match=message):
        Cifar10ToMR(tmp_path / "source", tmp_path / "c").transform(fields)
    assert sorted(os.listdir(tmp_path)) == before
