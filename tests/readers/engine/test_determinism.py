import random

import numpy as np
import pytest

from feedline.readers import FileReader, ReaderError, StreamDecorator
from feedline.registry import check_reader, reader_main
from support import config_of, digests, needs, numbers, read, streamed_numbers, values


def noisy(sample):
    return {**sample, "python": random.random(), "numpy": np.random.normal(size=3)}


def with_rng(sample, rng):
    return {**sample, "drawn": rng.integers(1 << 40)}


def fails_on_sevens(sample):
    if sample["x"] % 7 == 3:
        raise ValueError("unlucky")
    return sample


def two_epochs(config):
    with reader_main(config, "train") as reader:
        return [digests(reader), digests(reader)]


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("workers", [1, 2, 3])
def test_batches_are_the_same_for_any_workers(workers, start_method):
    shift = 5
    steps = ["shuffle", {"map": noisy}, {"map": lambda s: {**s, "y": s["x"] + shift + random.random()}}, {"batch": 16}]
    parallel = {"multiprocess": {"num_workers": workers, "start_method": start_method}}
    assert two_epochs(numbers(200, *steps, parallel)) == two_epochs(numbers(200, *steps, num_workers=0))


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
def test_epochs_and_seeds_differ_and_each_sample_comes_once(source):
    orders, draws = [], []
    for seed in (0, 1):
        with reader_main(source(100, "shuffle", {"map": noisy}, {"batch": 16}, seed=seed, num_workers=2), "train") as r:
            for _ in range(2):
                batches = list(r())
                orders.append(tuple(np.concatenate(values(batches))))
                draws.extend(np.concatenate(values(batches, "python")))
                draws.extend(np.concatenate(values(batches, "numpy")).ravel())
    assert all(sorted(order) == list(range(100)) for order in orders)
    assert len(set(orders)) == 4
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("workers", range(4))
def test_34_samples_at_batch_16(source, workers):
    assert [len(batch["x"]) for batch in read(source(34, "shuffle", {"batch": 16}, num_workers=workers))] == [16, 16, 2]


def test_large_shuffle_is_an_even_permutation():
    count = 300_007
    order = np.concatenate([batch["x"] for batch in read(numbers(count, "shuffle", {"batch": 50_000}))])
    assert np.array_equal(np.sort(order), np.arange(count))
    assert abs(np.corrcoef(order, np.arange(count))[0, 1]) < 0.01
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.01


def test_the_callers_generators_are_left_alone():
    def draws(between):
        random.seed(1)
        np.random.seed(1)
        np.random.normal()  # Leaves a second value in reserve.
        between()
        return random.random(), np.random.normal(), np.random.normal()

    assert draws(lambda: read(streamed_numbers(5, {"map": noisy}))) == draws(lambda: None)


def test_a_readers_own_draws_repeat():
    class Dice(FileReader):
        def __len__(self):
            return 40

        def read(self, index):
            return {"x": random.random()}

    def endless_dice():
        for _ in range(70):
            yield {"x": np.random.rand()}

    for source in (Dice, endless_dice):
        check_reader(config_of(source, {"batch": 8}))
        first, second = two_epochs(config_of(source))
        assert len({*first, *second}) == 2 * len(first)


class Pairs(StreamDecorator):
    def decorate(self, samples):
        for first, second in zip(samples, samples, strict=False):
            yield {"x": first["x"] + second["x"] + random.random()}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_random_chains(seed):
    rng = random.Random(seed)
    source = rng.choice([numbers, streamed_numbers])
    remainder = rng.choice(["pad", "drop", "keep"])
    choices = [
        {"shuffle": {"buffer_size": rng.randint(1, 50)}},
        {"shard": {"num_shards": 3, "shard_id": rng.randrange(3), "remainder": remainder}},
        {"map": noisy},
        {"map": with_rng},
        {"map": fails_on_sevens},
    ]
    steps = rng.sample(choices, rng.randint(1, 5))
    if rng.random() < 0.2:
        steps.append(Pairs)
    if rng.random() < 0.8:
        steps.append({"batch": {"batch_size": rng.randint(1, 5), "drop_last": rng.random() < 0.5}})
        if rng.random() < 0.3:
            steps.append({"map": with_rng})
    on_error = rng.choice(["skip", "replace"]) if source is numbers else "skip"
    check_reader(source(rng.randint(60, 120), *steps, seed=seed, on_error=on_error), workers=[rng.randint(1, 3)])


def test_steps_after_multiprocess_run_in_the_caller():
    steps = ["shuffle", {"map": noisy}]
    late = read(numbers(50, *steps, {"multiprocess": 2}, {"map": with_rng}, {"batch": 8}))
    assert digests(late) == digests(read(numbers(50, *steps, {"map": with_rng}, {"batch": 8})))


def test_check_reader_catches_hidden_state_and_a_wrong_spec():
    class Counting(FileReader):
        calls = 0

        def __len__(self):
            return 8

        def read(self, index):
            Counting.calls += 1
            return {"x": Counting.calls}

    with pytest.raises(AssertionError, match="differs from the first run"):
        check_reader(config_of(Counting))
    with pytest.raises(AssertionError, match="The spec says 'x' is float32"):
        check_reader(numbers(4, {"map": {"function": dict, "spec": {"x": "float32"}}}))
    with pytest.raises(ReaderError, match="no reader named"):
        check_reader(config_of("nothing"))


@needs("torch")
def test_torch_draws_ignore_the_worker_count_and_leave_the_models_alone():
    import torch

    def draws(workers):
        step = {"map": lambda sample: {"x": torch.rand(1).item()}}
        return values(read(numbers(8, step, {"batch": 1}, num_workers=workers)))

    assert len(np.unique(first := draws(2))) == 8
    before = torch.get_rng_state()
    assert draws(3) == draws(0) == first
    assert torch.get_rng_state().equal(before)


def test_forked_workers_do_not_share_the_position_in_an_open_file(tmp_path):
    np.arange(40_000, dtype="<i8").tofile(tmp_path / "numbers")

    with open(tmp_path / "numbers", "rb") as file:

        class Seeking(FileReader):
            random = False

            def __len__(self):
                return 40_000

            def read(self, index):
                file.seek(8 * index)
                return {"index": index, "x": int.from_bytes(file.read(8), "little")}

        batches = read(config_of(Seeking, "shuffle", {"batch": 500}, num_workers=2))
    assert values(batches) == values(batches, "index")
