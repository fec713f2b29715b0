"""A fast path must not pass over a subclass's override."""

import io
import tarfile

import cv2
import numpy as np
import pytest

from feedline import readers
from feedline.readers import Memory, ReaderHolder, Transform
from feedline.registry import reader_main
from support import config_of

IMAGES = np.random.default_rng(0).integers(0, 255, (8, 12, 12, 3), np.uint8)


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def opened(source, *steps, **options):
    return reader_main(config_of(source, *steps, **options), "train")


def pictures():
    files = [cv2.imencode(".png", image)[1].tobytes() for image in IMAGES]
    return Memory({"image": IMAGES, "file": files, "label": ["ab"] * 8, "n": np.arange(8)})


OPTIONS = {
    "Cast": {"dtype": "float32"},
    "CenterCrop": {"size": 8},
    "DecodeImage": {"field": "file"},
    "EncodeText": {},
    "Normalize": {},
    "RandomCrop": {"size": 8},
    "RandomHorizontalFlip": {},
    "RandomVerticalFlip": {},
    "Rename": {"columns": {"n": "m"}},
    "ResizePad": {"size": [8, 16]},
    "Select": {"columns": ["image"]},
    "ToTensor": {},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_overridden_apply_is_called_for_each_sample(name):
    class Marking(getattr(readers, name)):
        def apply(self, sample, *draws):
            return {**super().apply(sample, *draws), "mark": 1}

    assert [sample.get("mark") for sample in Marking(pictures(), **OPTIONS[name])] == [1] * 8


@pytest.mark.parametrize("name", ["RandomCrop", "ResizePad"])
def test_an_overridden_warp_is_called(name):
    class Blackening(getattr(readers, name)):
        def warp(self, image, draws):
            warped, matrix = super().warp(image, draws)
            return np.zeros_like(warped), matrix

    assert not any(sample["image"].any() for sample in Blackening(pictures(), **OPTIONS[name]))


def written(writer, path, *options):
    with writer(path, {"n": "int64"}, *options) as file:
        for n in range(8):
            file.write({"n": n})
    return path


def cifar_file():
    np.zeros((8, 3073), np.uint8).tofile("data_batch_1.bin")
    return "data_batch_1.bin"


def tar_file():
    with tarfile.open("rows.tar", "w") as file:
        for n in range(8):
            member = tarfile.TarInfo(f"{n}.txt")
            member.size = 1
            file.addfile(member, io.BytesIO(b"x"))
    return "rows.tar"


INPUTS = {
    "Cifar10": cifar_file,
    "Memory": lambda: {"n": np.arange(8)},
    "MindRecord": lambda: written(readers.MindRecordWriter, "rows.mindrecord"),
    "TFRecord": lambda: written(readers.TFRecordWriter, "rows.tfrecord"),
    "WebDataset": tar_file,
}


@pytest.mark.parametrize("name", INPUTS)
def test_an_overridden_read_is_called(name):
    class Marking(getattr(readers, name)):
        def read(self, index):
            return {**super().read(index), "mark": 1}

    assert [sample.get("mark") for sample in Marking(INPUTS[name]())] == [1] * 8


def test_an_overridden_parse_is_called():
    class Marking(readers.TFRecord):
        def parse(self, record):
            return {**super().parse(record), "mark": 1}

    path = written(readers.TFRecordWriter, "rows.gz", "gzip")
    assert [sample.get("mark") for sample in Marking(path)] == [1] * 8


def test_balance_goes_by_the_labels_of_an_overridden_read(tmp_path):
    class Merging(readers.ImageFolder):
        def read(self, index):
            sample = super().read(index)
            return {**sample, "label": min(sample["label"], 1)}

    for folder in "abc":
        (tmp_path / "images" / folder).mkdir(parents=True)
        for n in range(4):
            (tmp_path / "images" / folder / f"{n}.png").write_bytes(b"x")
    labels = [sample["label"] for sample in readers.Balance(Merging("images"))]
    assert np.bincount(labels).tolist() == [6, 6]


@pytest.mark.breaks_fast_path
def test_a_broken_fast_path_is_reported(caplog):
    class Broken(Transform):
        def apply(self, sample):
            return sample

        def apply_chunk(self, chunk, draws, job):
            raise NameError("a typing mistake")

    with ReaderHolder(readers.Multiprocess(Broken(pictures()), 2)) as reader:
        assert len(list(reader)) == len(list(reader)) == 8
    assert caplog.text.count("The fast path of Broken is broken (NameError: a typing mistake)") == 1


def test_a_fast_path_may_raise_on_a_bad_row(caplog):
    class Dividing(Transform):
        def apply(self, sample):
            return {"n": 1 // int(sample["n"])}

        def apply_chunk(self, chunk, draws, job):
            return chunk.with_columns({"n": [1 // int(n) for n in chunk.columns["n"]]})

    assert len(list(readers.OnError(Dividing(pictures()), "skip"))) == 7
    assert "fast path" not in caplog.text


def test_an_override_in_a_mixin_is_called_and_shapes_the_spec():
    class Doubling:
        def apply(self, sample):
            return {**super().apply(sample), "twice": 2 * sample["n"]}

    class Both(Doubling, readers.Select):
        pass

    chain = Both(pictures(), ["n"])
    assert [sample["twice"] for sample in chain] == list(range(0, 16, 2))
    assert list(chain.spec) == ["n", "twice"]


def test_a_subclass_that_overrides_nothing_keeps_the_fast_path(monkeypatch):
    class Plain(readers.Normalize):
        pass

    expected = [sample["image"] for sample in readers.Normalize(pictures())]
    monkeypatch.setattr(readers.Normalize, "apply", lambda *_: 1 / 0)
    assert np.array_equal([sample["image"] for sample in Plain(pictures())], expected)
