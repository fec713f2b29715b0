"""repeat, take, skip, prefetch, balance and bucket. test_random_chains.py compares chains of them with lists."""

import itertools
import os
import threading
from collections import Counter

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, FileReader, Memory, Repeat, TFRecordWriter
from feedline.registry import reader_main
from processes import eventually
from support import config_of, numbers, read, streamed_numbers, values

sources = pytest.mark.parametrize("source", [numbers, streamed_numbers])


def noise(sample, rng):
    return {**sample, "noise": rng.random()}


@sources
@pytest.mark.parametrize("order", [[], ["shuffle"]])
def test_each_pass_of_repeat_has_its_own_order_and_draws(source, order):
    samples = list(itertools.islice(reader_main(source(10, *order, noise, "repeat"), "train"), 30))
    passes = [tuple(values(samples[at : at + 10])) for at in (0, 10, 20)]
    assert all(sorted(one) == list(range(10)) for one in passes)
    assert len(set(passes)) == (3 if order else 1)
    assert len(set(values(samples, "noise"))) == 30


@sources
@pytest.mark.parametrize("steps", [[{"take": 0}, "repeat"], ["repeat", {"filter": lambda sample, rng: False}]])
def test_an_endless_repeat_of_nothing_is_an_error_and_no_hang(source, steps):
    with pytest.raises(DataError, match="endless repeat"):
        read(source(3, *steps))


def test_repeat_can_be_iterated_without_a_holder():
    assert values(Repeat(Memory({"x": [1, 2]}), 2)) == [1, 2, 1, 2]


@sources
def test_take_and_skip_count_batches_after_batch(source):
    assert values(read(source(20, {"skip": 1}, {"batch": 2}, {"skip": 1}, {"take": 2}))) == [[3, 4], [5, 6]]


@sources
def test_what_take_and_skip_leave_out_is_not_loaded(source):
    loaded = []
    read(source(100, lambda sample: loaded.append(sample["x"]) or sample, {"skip": 50}, {"take": 3}))
    assert loaded == [50, 51, 52]


def test_prefetch_reads_a_bounded_way_ahead_on_another_thread():
    threads = []

    def record(sample, rng):
        threads.append(threading.current_thread())
        return sample

    with reader_main(numbers(100, record, {"batch": 2}, {"prefetch": 3}), "train") as reader:
        reader.read_next()
        assert eventually(lambda: len(threads) >= 8, 10)
        assert eventually(lambda: not any(thread.is_alive() for thread in threads), 10)
        assert len(threads) == 8
    assert threading.current_thread() not in threads


def test_prefetch_raises_after_the_batches_before_the_error():
    reader = reader_main(numbers(9, lambda sample, rng: {"x": 6 // (4 - int(sample["x"]))}, "prefetch"), "train")
    assert values(itertools.islice(reader, 4)) == [1, 2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        reader.read_next()


def test_prefetch_refuses_a_function_that_borrows_the_global_generators(caplog):
    read(numbers(2, noise, "prefetch"))
    assert not caplog.text
    with pytest.raises(ConfigError, match="on prefetch's thread"):
        read(numbers(2, lambda sample: sample, "prefetch"))


def test_balance_draws_classes_equally_and_their_members_evenly():
    labels = ["common"] * 100 + ["middling"] * 15 + ["rare"] * 5
    config = config_of("memory", "balance", noise, data={"x": np.arange(120), "label": labels})
    with reader_main(config, "train") as reader:
        assert len(reader) == 120
        first, second = list(reader), list(reader)
    assert Counter(values(first, "label")) == {"common": 40, "middling": 40, "rare": 40}
    times = Counter(values(first))
    assert {times[x] for x in range(100)} == {0, 1}
    assert {times[x] for x in range(100, 115)} == {2, 3}
    assert {times[x] for x in range(115, 120)} == {8}
    assert set(values(first)) != set(values(second))
    assert len(set(values(first[:20], "label"))) == 3
    assert len(set(values(first, "noise"))) == 120


@pytest.fixture
def shuffled_files(tmp_path):
    for part in range(6):
        with TFRecordWriter(tmp_path / f"{part}.tfrecord") as writer:
            writer.write({"label": part})
    return lambda *steps: config_of("tfrecord", *steps, path=str(tmp_path / "*.tfrecord"), shuffle_files=True)


def test_each_pass_of_repeat_shuffles_the_files_anew(shuffled_files):
    passes = np.reshape(values(read(shuffled_files({"repeat": 3})), "label"), (3, 6))
    assert (np.sort(passes) == range(6)).all()
    assert len(np.unique(passes, axis=0)) == 3


def test_balance_refuses_files_whose_order_changes(shuffled_files):
    with pytest.raises(ConfigError, match="Turn shuffle_files off"):
        reader_main(shuffled_files("balance"), "train")


def test_balance_takes_all_nans_for_one_class():
    labels = values(read(config_of("memory", "balance", data={"label": np.array([0] * 14 + [np.nan] * 6)})), "label")
    assert np.isnan(labels).sum() == 10


def test_balance_leaves_no_open_file_for_the_workers_to_share():
    class Lazy(FileReader):
        opened_by = None

        def __len__(self):
            return 2

        def read(self, index):
            self.opened_by = self.opened_by or os.getpid()
            return {"label": index, "x": self.opened_by}

    found = values(read(config_of(Lazy, "balance", num_workers=1)))
    assert len(found) == 2 and os.getpid() not in found


def test_balance_reads_no_image_to_learn_the_classes(tmp_path):
    for name in ("a/1.jpg", "a/2.jpg", "a/3.jpg", "b/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(tmp_path / "late")
    reader = reader_main(config_of("image_folder", {"balance": {"num_samples": 10}}, path=tmp_path), "train")
    (tmp_path / "late").write_bytes(b"image")
    assert Counter(values(reader, "label")) == {0: 5, 1: 5}


LINES = [{"x": x, "image": np.ones((2, width), np.uint8)} for x, width in enumerate(np.arange(250) * 37 % 97 + 1)]


def test_bucket_saves_padding_and_keeps_every_sample_whole():
    def padding(batches):
        return sum(int((batch["image"] == 0).sum()) for batch in batches)

    plain = read(config_of("memory", "shuffle", {"batch": {"batch_size": 8, "pad": True}}, data=LINES))
    with reader_main(
        config_of("memory", "shuffle", {"bucket": {"batch_size": 8, "pool": 16}}, data=LINES), "train"
    ) as reader:
        batches, again = list(reader), list(reader)
        assert len(reader) == len(batches)
    assert padding(batches) < padding(plain) / 8
    assert [len(batch["x"]) for batch in batches] == [8] * 31 + [2]
    found = {int(x): image.sum() for batch in batches for x, image in zip(batch["x"], batch["image"], strict=True)}
    assert found == {line["x"]: line["image"].size for line in LINES}
    widths = [batch["image"].shape[2] for batch in batches[:16]]
    assert widths != sorted(widths)
    assert values(again) != values(batches)


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (["aaa", "b", "cccc", "dd"], {}),
        ([30, 10, 40, 20], {}),
        ([np.zeros(shape) for shape in ((1, 3), (9, 1), (1, 4), (9, 2))], {"axis": 1}),
    ],
)
def test_bucket_sizes(column, options):
    step = {"bucket": {"batch_size": 2, "field": "size", "drop_last": True, **options}}
    data = {"x": np.arange(5), "size": [*column, column[0]]}
    assert sorted(values(read(config_of("memory", step, data=data)))) == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (numbers(4, {"repeat": -1}), "leave count out"),
        (numbers(4, {"repeat": 0}), "1 or more"),
        (numbers(4, "repeat", "repeat"), "never end"),
        (numbers(4, {"take": -1}), "0 or more"),
        (numbers(4, {"prefetch": 0}), "1 or more"),
        (numbers(4, "balance"), "'label'"),
        (numbers(4, "shuffle", {"balance": "x"}), "Put it first"),
        (streamed_numbers(4, {"balance": "x"}), "for streams, use mix"),
        (numbers(4, {"bucket": 2}), "'image'"),
        (numbers(4, {"batch": 2}, {"bucket": 2}), "Remove the batch step"),
        (numbers(4, {"bucket": {"batch_size": 2, "field": "x", "axis": 1}}), "cannot tell the size"),
        (numbers(4, {"bucket": {"batch_size": 5, "drop_last": True}}), "leaves no batch"),
    ],
)
def test_mistakes(config, message):
    with pytest.raises(ConfigError, match=message):
        read(config)
