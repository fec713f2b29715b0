"""Attributes, class names and return values that users' own readers and steps happen to have."""

import itertools

import cv2
import numpy as np
import pytest

from feedline.readers import ConfigError, FileReader, Memory, ReaderHolder, StreamDecorator, Transform
from feedline.registry import reader_main
from support import config_of

IMAGES = np.random.default_rng(0).integers(0, 255, (8, 12, 12, 3), np.uint8)


pytestmark = pytest.mark.usefixtures("in_tmp_path")


def opened(source, *steps, **options):
    return reader_main(config_of(source, *steps, **options), "train")


def pictures():
    files = [cv2.imencode(".png", image)[1].tobytes() for image in IMAGES]
    return Memory({"image": IMAGES, "file": files, "label": ["ab"] * 8, "n": np.arange(8)})


def read_and_resume(attribute, value):
    class Mine(FileReader):
        def __init__(self):
            setattr(self, attribute, value)

        def __len__(self):
            return 4

        def read(self, index):
            return {"x": index, "own": getattr(self, attribute) == value}

    first, second = opened(Mine), opened(Mine)
    first.read_next()
    second.load_state_dict(first.state_dict())
    return [(sample["x"], sample["own"]) for sample in second]


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("uid", "user-17"), ("arguments", ["--fast"]), ("walk", 3), ("records", [1]), ("random", 7)],
)
def test_the_bookkeeping_leaves_ordinary_names_to_the_user(attribute, value):
    assert read_and_resume(attribute, value) == [(1, True), (2, True), (3, True)]


def test_an_attribute_called_named_is_the_users():
    assert read_and_resume("named", True) == [(1, True), (2, True), (3, True)]


@pytest.mark.parametrize(
    ("attribute", "value"), [("fingerprint", "v2"), ("close", 3), ("reinit", False), ("facts", 1), ("traits", 1)]
)
def test_an_attribute_that_hides_a_needed_method_is_named(attribute, value):
    with pytest.raises(ConfigError, match=f"Mine's attribute '{attribute}' hides a member"):
        read_and_resume(attribute, value)


# Two random steps never draw the same numbers.


def noise_class():
    class Noise(Transform):
        def __init__(self, source, field, salt=None):
            self.field = field
            if salt is not None:  # As in salt-and-pepper noise.
                self.salt = salt

        def apply(self, sample, rng):
            return {**sample, self.field: rng.random()}

    return Noise


@pytest.mark.parametrize("cause", ["two classes of one name", "an attribute called salt"])
def test_two_steps_draw_apart_but_for_an_old_state(cause):
    noise = noise_class()
    if cause == "two classes of one name":
        chain = noise_class()(noise(pictures(), "a"), "b")
    else:
        chain = noise(noise(pictures(), "a", salt=0.02), "b", salt=0.05)
    reader = ReaderHolder(chain)
    old = {key: value for key, value in reader.state_dict().items() if key != "scheme"} | {"version": 1}
    assert all(sample["a"] != sample["b"] for sample in reader)
    reader.load_state_dict(old)
    assert all(sample["a"] == sample["b"] for sample in [*reader, *reader])
    reader.epoch = 7
    later = ReaderHolder(chain)
    later.load_state_dict(reader.state_dict())
    assert later.state_dict()["scheme"] == 1 and all(sample["a"] == sample["b"] for sample in later)


def test_two_steps_of_one_class_draw_apart(caplog):
    noise = noise_class()
    assert all(sample["a"] != sample["b"] for sample in noise(noise(pictures(), "a"), "b"))
    assert not caplog.text


# Stream steps.


def test_a_decorate_that_returns_a_list_ends():
    class Reversing(StreamDecorator):
        def decorate(self, samples):
            return list(samples)[::-1]

    samples = itertools.islice(Reversing(pictures()), 100)
    assert [sample["n"] for sample in samples] == [7, 6, 5, 4, 3, 2, 1, 0]


def test_ranks_are_warned_if_a_stream_step_may_leave_them_unequal(caplog):
    class Packing(StreamDecorator):
        def decorate(self, samples):
            tokens = 0
            for sample in samples:
                tokens += sample["length"]
                if tokens >= 10:
                    yield {"tokens": tokens}
                    tokens = 0

    def batches(rank):
        shard = {"shard": {"num_shards": 2, "shard_id": rank}}
        return list(opened("memory", shard, Packing, {"batch": 2}, data={"length": [10, 5] * 8}))

    assert [len(batches(rank)) for rank in range(2)] == [4, 2]
    assert "unequal numbers of batches" in caplog.text
