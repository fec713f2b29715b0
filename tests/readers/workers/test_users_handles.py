"""Files and connections of users' code, around workers."""

import functools
import os
import sys

import numpy as np
import pytest

from feedline import reader_main
from feedline.readers import Balance, Batch, FileReader, Multiprocess, ReaderHolder, WorkerError
from support import config_of, needs, numbers, read, values

pytestmark = pytest.mark.slow

SPAWNED = {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("mode", ["w", "wb", "w+", "r+b"])
def test_spawning_a_worker_never_empties_a_file(mode, closed, tmp_path, caplog):
    path = tmp_path / "results.txt"
    path.touch()
    with open(path, mode) as log:
        path.write_text("a week of results")
        if closed:
            log.close()
        try:
            read(numbers(2, {"map": lambda sample: {**sample, "mode": log.mode}}, SPAWNED))
            said = caplog.text  # Windows reads in the calling process instead.
        except WorkerError as error:
            said = str(error)
    assert "open file" in said and "results.txt" in said
    assert path.read_text() == "a week of results"


def test_a_spawned_worker_gets_its_own_text_file_and_log(tmp_path):
    (tmp_path / "words.txt").write_text("title\né\n", "utf-16")
    (tmp_path / "log.txt").write_text("earlier\n")
    with open(tmp_path / "words.txt", encoding="utf-16") as words, open(tmp_path / "log.txt", "a") as log:
        words.readline()

        def looked_up(sample):
            print("later", file=log, flush=True)
            return {"x": words.readline()}

        assert values(read(numbers(1, {"map": looked_up}, {"batch": 1}, SPAWNED))) == [["é\n"]]
    assert (tmp_path / "log.txt").read_text().startswith("earlier\nlater\n")  # It may have begun the next epoch.


class Connecting:
    """Stands for a database client or a video decoder: no other process than its opener may use it."""

    opener = None

    def connect(self):
        self.opener = self.opener or os.getpid()

    def __len__(self):
        return 32

    def fetch(self, index):
        self.connect()
        fields = {"image": np.zeros((8, 8, 3), np.uint8), "corners": np.float32([[0, 0, 4, 4]]), "label": index % 2}
        return {**fields, "inherited": self.opener != os.getpid()}


class ConnectingReader(Connecting, FileReader):
    def read(self, index):
        return self.fetch(index)


class CountingRemotely(ConnectingReader):
    def __len__(self):
        self.connect()
        return 32

    def fingerprint(self):
        self.connect()


class ConnectingDataset(Connecting):
    def __getitem__(self, index):
        return self.fetch(index)


@functools.cache
def opener_of_the_modules_connection(test):
    return os.getpid()


def inherited(reader):
    with reader:
        assert "image" in reader.spec
        reader.state_dict()
        return sum(int(batch["inherited"].sum()) for batch in reader)


LOOKS = [
    [],
    [{"resize": {"size": 8, "boxes": ["corners"]}}],
    ["balance"],
    [{"split": {"fraction": 0.5, "stratify": "label"}}],
]
forks = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


@pytest.mark.parametrize("start_method", [pytest.param("fork", marks=forks), "spawn"])
@pytest.mark.parametrize("steps", LOOKS)
def test_a_look_at_the_samples_hands_no_connection_to_the_workers(steps, start_method):
    workers = {"multiprocess": {"num_workers": 1, "start_method": start_method}}
    assert inherited(reader_main(config_of(ConnectingReader, *steps, {"batch": 4}, workers), "train")) == 0


@forks
def test_nor_does_a_length_or_a_fingerprint():
    assert inherited(reader_main(config_of(CountingRemotely, "shuffle", {"batch": 4}, num_workers=2), "train")) == 0
    assert inherited(ReaderHolder(Multiprocess(Batch(Balance(CountingRemotely()), 4, drop_last=True), 2))) == 0


@forks
@needs("torch")
def test_nor_does_a_look_at_a_datasets_labels():
    config = config_of("torch_dataset", "balance", {"batch": 4}, dataset=ConnectingDataset(), num_workers=2)
    assert inherited(reader_main(config, "train")) == 0


@forks
def test_nor_is_a_modules_connection_handed_on(tmp_path):
    def fetch(sample):
        return {"image": 0, "inherited": opener_of_the_modules_connection(tmp_path) != os.getpid()}

    assert inherited(reader_main(numbers(8, fetch, {"batch": 4}, num_workers=2), "train")) == 0
