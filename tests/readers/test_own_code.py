"""What users' readers and functions can count on: seeds, the epoch, threads, schedules and finding a batch."""

import bdb
import json
import random
import socket
import sys
import threading

import numpy as np
import pytest

from feedline import check_reader, reader_main
from feedline import readers as r
from support import config_of, digests, numbers, read, run_python, streamed_numbers, values

SHARED = np.random.default_rng(0)


class OwnGenerators:
    def __init__(self):
        self.inner = {"python": random.Random(1), "old": np.random.RandomState(1)}

    def __call__(self, sample):
        return {"x": np.array([self.inner["python"].random(), self.inner["old"].rand(), SHARED.random()])}


def test_generators_of_a_functions_own_are_seeded_for_each_sample_and_left_as_they_were():
    config, before = numbers(24, {"map": OwnGenerators()}, {"batch": 4}), SHARED.bit_generator.state
    assert len(np.unique(values(read(config)))) == 72
    assert SHARED.bit_generator.state == before
    check_reader(config, workers=[2])
    with pytest.raises(r.ConfigError, match="draws random numbers"):
        read(numbers(4, {"map": OwnGenerators()}, "cache"))


@pytest.mark.parametrize("draw", [random.random, np.random.random])
@pytest.mark.parametrize("size", [1, 7, 200])
def test_a_function_that_draws_only_late_gets_the_draws_of_one_that_always_does(draw, size):
    def late(sample):
        return {"x": draw() if sample["x"] in (150, 151, 199) else 0.0}

    always = values(read(numbers(200, lambda sample: {"x": draw()})))
    found = np.concatenate(values(read(numbers(200, late, {"batch": size}))))
    assert found[[150, 151, 199]].tolist() == [always[at] for at in (150, 151, 199)]


class Dated(r.FileReader):
    def __len__(self):
        return 2

    def read(self, index, epoch):
        return {"read": epoch}


class Stamp(r.Transform):
    def apply(self, sample, epoch, rng):
        return {**sample, "apply": epoch}


class DatedStream(r.FileReader):
    def records(self):
        yield from range(2)

    def parse(self, record, epoch):
        return {"read": epoch}


@pytest.mark.parametrize("source", [Dated, DatedStream])
def test_code_that_takes_the_epoch_gets_its_number(source):
    steps = Stamp, lambda sample, epoch: {**sample, "map": epoch}, {"filter": lambda s, epoch: s["read"] == epoch}
    with reader_main(config_of(source, *steps, num_workers=1), "train") as reader:
        assert [list(reader) for _ in range(3)] == [[dict.fromkeys(("read", "apply", "map"), n)] * 2 for n in range(3)]
    with pytest.raises(r.ConfigError, match="cannot come after"):
        read(config_of(source, "cache"))


class Waiting(r.FileReader):
    """No read ends until four are under way."""

    def __init__(self, together: int = 1):
        self.barrier = threading.Barrier(together)

    def __len__(self):
        return 16

    def read(self, index, rng):
        self.barrier.wait(20)
        if index == 5:
            raise r.DataError("five")
        return {"x": index + rng.random()}


def test_threads_read_at_once_and_give_the_same_stream():
    plain = read(config_of(Waiting, "shuffle", {"batch": 4}, on_error="skip"))
    assert digests(
        read(config_of(Waiting, "shuffle", {"batch": 4}, on_error="skip", together=4, threads=4))
    ) == digests(plain)


def test_threads_refuse_shared_generators_and_streams():
    class Drawing(Dated):
        def read(self, index):
            return {"x": np.random.random()}

    with pytest.raises(r.ConfigError, match="take `rng`"):
        read(config_of(Drawing, threads=2))
    with pytest.raises(r.ConfigError, match="needs a reader with an index"):
        read(config_of(DatedStream, threads=2))


def scheduled(**keys):
    images = {"image": np.random.default_rng(0).integers(0, 255, (6, 8, 8, 3), np.uint8)}
    steps = "shuffle", {"resize": {"by_epoch": {0: 2, 2: 4}}}, {"batch": {"batch_size": {"by_epoch": {"0": 3, "1": 2}}}}
    return config_of("memory", *steps, data=images, **keys)


def test_a_schedule_changes_the_spec_and_resumes_at_every_place():
    batches, states = [], []
    with reader_main(scheduled(num_workers=1), "train") as reader:
        for side, length in ((2, 2), (2, 3), (4, 3)):
            assert (reader.spec["image"].shape, len(reader)) == ((None, side, side, 3), length)
            for batch in reader:
                assert batch["image"].shape == (6 // length, side, side, 3)
                batches.append(batch)
                states.append(json.dumps(reader.state_dict()))
        assert digests([reader.batch_at(1, epoch=0)]) == digests(batches[1:2])
    for cut, state in enumerate(states, 1):
        with reader_main(scheduled(), "train") as reader:
            reader.load_state_dict(json.loads(state))
            assert digests(batch for _ in range(reader.epoch, 3) for batch in reader) == digests(batches[cut:])
    check_reader(scheduled(), workers=())


@pytest.mark.parametrize(("stages", "message"), [({1: 2}, "from 0 on"), ({0: 2, 9: -1}, "whole number of 1 or more")])
def test_a_mistake_in_a_schedule_shows_at_once(stages, message):
    with pytest.raises(r.ConfigError, match=message):
        reader_main(numbers(4, {"batch": {"by_epoch": stages}}), "train")


def noisy(sample):
    return {**sample, "noise": random.random()}


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("steps", [[], [{"filter": lambda sample: sample["x"] % 3}], [{"repeat": 2}]])
def test_any_batch_and_its_origins_are_found_without_moving_the_place(source, steps):
    config = source(23, "shuffle", noisy, *steps, {"batch": 4}, {"multiprocess": 1}, lambda batch: batch)
    with reader_main(config, "train") as reader:
        reader.epoch = 1
        seen = [(batch, reader.origins) for batch in reader]
        state = reader.state_dict()
        for step in (0, len(seen) - 1):
            batch, origins = seen[step]
            assert digests([reader.batch_at(step, epoch=1)]) == digests([batch])
            assert reader.origins_at(step, 1) == origins
            assert [int(origin.split()[-1]) for origin in origins] == batch["x"].tolist()
        assert reader.state_dict() == state
        with pytest.raises(r.ConfigError, match=f"no step {len(seen)}"):
            reader.batch_at(len(seen), 1)


def test_over_an_index_a_batch_is_found_by_a_jump():
    class Huge(r.FileReader):
        def __len__(self):
            return 10**12

        def read(self, index):
            return {"x": index}

    assert reader_main(config_of(Huge, {"batch": 2}), "train").batch_at(10**11)["x"].tolist() == [
        2 * 10**11,
        2 * 10**11 + 1,
    ]


def test_a_look_at_one_batch_costs_no_epoch_nor_the_rest_of_a_resumed_one():
    config = numbers(12, "shuffle", {"batch": 2})
    plain, looked, resumed = (reader_main(config, "train") for _ in range(3))
    first = values(plain)
    next(iter(looked))
    resumed.load_state_dict(looked.state_dict())
    assert (looked.epoch, values(looked), values(looked)) == (0, first, values(plain))
    next(iter(resumed))
    assert values(resumed) == first[1:]


@pytest.mark.parametrize("on_error", ["skip", "replace"])
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda sample: sample if sample["x"] else misspelt, NameError),  # noqa: F821
        (lambda sample: sample["lable"], KeyError),
        (lambda sample: sample.x, AttributeError),
        (lambda sample: (_ for _ in ()).throw(bdb.BdbQuit), bdb.BdbQuit),
    ],
)
def test_a_bug_is_raised_at_once_whatever_on_error_says(function, error, on_error):
    calls = []
    with pytest.raises(error):
        read(numbers(10_000, lambda sample: calls.append(1) or function(sample), on_error=on_error))
    assert len(calls) < 1500


def test_a_key_error_in_some_samples_is_bad_data():
    assert len(read(numbers(100, lambda s: s if s["x"] % 4 else s["y"], on_error="skip"))) == 75


@pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")
def test_check_reader_finds_a_handle_that_the_workers_would_share():
    class Eager(Dated):
        def __init__(self):
            self.ends = socket.socketpair()

    with pytest.raises(AssertionError, match="all workers would share"):
        check_reader(config_of(Eager), workers=())


@pytest.mark.slow
def test_a_function_that_imports_torch_itself_draws_alike_from_its_first_sample():
    pytest.importorskip("torch")
    program = """
from feedline import readers as r

def drawn(sample):
    import torch
    return {"x": torch.rand(1).item()}

first, second = (list(r.ReaderHolder(r.Batch(r.Map(r.Memory({"x": range(8)}), drawn), 8)))[0]["x"] for _ in range(2))
print(len(set(first)), (first == second).all())
"""
    result = run_python("-c", program)
    assert result.stdout.split() == ["8", "True"], result.stderr
