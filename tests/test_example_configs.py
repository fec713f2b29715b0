"""The shipped configs for classification and tokens, on small data of the layout that each describes."""

import pickle

import numpy as np
import pytest

from feedline.readers import TFRecordWriter
from feedline.registry import check_reader, load_config, reader_main
from support import ROOT, digests, encoded, picture, read, values


def shipped(name, data, *overrides):
    return load_config(ROOT / f"configs/{name}.yml", [f"Global.data={data}", "Global.num_workers=1", *overrides])


def layout(batch, *names):
    return [(str(batch[name].dtype), *batch[name].shape) for name in names]


def write_photos(folder, classes, count):
    for number in range(count):
        path = folder / classes[number % len(classes)] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(picture(60 + number, 90, number), ".jpg"))


@pytest.fixture
def cifar(tmp_path):
    for name, count in ("data_batch_1", 130), ("test_batch", 10):
        batch = {b"data": np.full((count, 3072), 255, np.uint8), b"labels": [n % 10 for n in range(count)]}
        (tmp_path / name).write_bytes(pickle.dumps(batch))
    return tmp_path


def test_imagenet(tmp_path):
    write_photos(tmp_path / "train", ["cat", "dog", "eel"], 9)
    write_photos(tmp_path / "val", ["cat", "eel"], 5)
    config = shipped("imagenet", tmp_path, "Global.batch_size=4")
    assert [layout(b, "image", "label") for b in read(config)] == [[("float32", 4, 3, 224, 224), ("int64", 4)]] * 2
    batches = read(config, "eval")
    assert values(batches, "label") == [[0, 0, 0, 2], [2]]
    assert batches[1]["image"].shape == (1, 3, 224, 224)
    check_reader(config, workers=[2])


def test_cifar10(cifar):
    config = shipped("cifar10", cifar)
    [train], [test] = read(config), read(config, "eval")
    assert layout(train, "image", "label") == [("float32", 128, 3, 32, 32), ("int64", 128)]
    black, white = -0.4914 / 0.2470, (1 - 0.4914) / 0.2470
    assert np.unique(train["image"][:, 0]) == pytest.approx([black, white])
    assert np.unique(test["image"][:, 0]) == pytest.approx([white])
    assert test["label"].tolist() == list(range(10))
    check_reader(config, workers=[2])


@pytest.mark.parametrize(("name", "target", "width"), [("squad", "start_positions", 1), ("ner", "label_ids", 16)])
def test_tokens(name, target, width, tmp_path):
    lists = ("input_ids", "input_mask", "segment_ids", "label_ids")
    scalars = ("start_positions", "end_positions", "unique_ids", "is_impossible")
    for split in ("train", "eval"):
        with TFRecordWriter(tmp_path / f"{split}.tfrecord") as writer:
            for row in range(40):
                writer.write({**dict.fromkeys(lists, np.full(16, row)), **dict.fromkeys(scalars, row)})
    config = shipped(name, tmp_path)
    [batch] = read(config)
    assert layout(batch, "input_ids", target) == [("int32", 32, 16), ("int32", 32, width)]
    assert batch["input_ids"][:, 0].tolist() == batch[target][:, 0].tolist() != list(range(32))
    assert np.concatenate([b["input_ids"][:, 0] for b in read(config, "eval")]).tolist() == list(range(40))
    check_reader(config, workers=[2])


def test_the_photo_benchmark_gives_the_same_batches_with_its_cache(tmp_path):
    write_photos(tmp_path / "images", ["0", "1"], 70)
    runs = []
    for name in ("photo", "photo_cached"):
        with reader_main(shipped(f"bench/{name}", tmp_path), "train") as reader:
            assert layout(reader.read_next(), "image", "label") == [("float32", 64, 3, 224, 224), ("int64", 64)]
            runs.append([digests(reader), digests(reader)])
    assert runs[0] == runs[1]


def test_the_cifar_benchmark(cifar):
    assert layout(read(shipped("bench/cifar", cifar))[0], "image") == [("float32", 128, 3, 32, 32)]
