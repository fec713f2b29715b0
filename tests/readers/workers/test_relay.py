"""Heavy batches that are made of several results: after dropped samples, and from `bucket`'s large pools."""

import gc
import os
import random
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

from feedline import readers as r
from feedline.registry import reader_main
from support import digest, digests, numbers, read, streamed_numbers, values

SIDE = 300
ROW_BYTES = SIDE * SIDE * 4
needs_sharing = pytest.mark.skipif(sys.platform == "darwin", reason="there the main process makes such batches")


def pixels(sample, rng):
    return {**sample, "image": np.full((SIDE, SIDE), sample["x"] + rng.random(), np.float32), "name": str(sample["x"])}


def ragged(sample):
    return {**sample, "image": np.full((SIDE + sample["x"] * 7 % 20, SIDE), sample["x"], np.float32)}


def spoilt(sample):
    if sample["x"] % 23 == 1:
        raise ValueError("bad")
    return sample


def darkened(batch):
    batch["image"] *= 0.5
    return batch


def stacked(samples):
    return {"image": np.stack([sample["image"][:SIDE] for sample in samples])}


def dropping(every):
    return {"filter": {"function": lambda sample: sample["x"] % every > 0}}


def random_config(seed, workers):
    choose = random.Random(seed)
    size, alike = choose.choice([7, 8, 12]), choose.random() < 0.6
    steps = [choose.choice([dropping(2), dropping(4), dropping(50), spoilt]), pixels if alike else ragged]
    choose.shuffle(steps)
    last = choose.choice(
        [
            {"batch": {"batch_size": size, "pad": not alike, "drop_last": choose.random() < 0.5}},
            {"batch": {"batch_size": size, "pad": True}},
            {"batch": {"batch_size": size, "collate": stacked}},
            {"bucket": {"batch_size": size, "pool": choose.choice([1, 3, 30])}},
        ]
    )
    after = choose.choice([[], [], [darkened], [{"take": 5}], [{"repeat": 2}]])
    source = choose.choice([numbers, streamed_numbers])
    return source(choose.randint(60, 110), "shuffle", *steps, last, *after, on_error="skip", num_workers=workers)


@pytest.mark.parametrize("seed", range(16))
def test_random_chains_give_the_same_batches_with_workers_and_after_a_resume(seed):
    with reader_main(random_config(seed, 0), "train") as reader:
        expected = [digests(reader), digests(reader)]
    with reader_main(random_config(seed, 1 + seed % 3), "train") as reader:
        seen, states = [], []
        for batch in reader:
            seen.append(digest(batch))
            states.append(reader.state_dict())
        assert [seen, digests(list(reader))] == expected
        done = random.Random(seed).randrange(len(states) - 1)
        reader.load_state_dict(states[done])
        assert digests(reader) == expected[0][done + 1 :]


CHAINS = {
    "filter": [dropping(4), pixels, {"batch": 16}],
    "skip": [spoilt, pixels, {"batch": 16}],
    "padded": [dropping(4), ragged, {"batch": {"batch_size": 16, "pad": True}}],
    "collate": [dropping(4), pixels, {"batch": {"batch_size": 16, "collate": stacked}}],
    "map of batches": [dropping(4), pixels, {"batch": 16}, darkened],
    "bucket": [pixels, {"bucket": {"batch_size": 16, "pool": 14}}],
    "bucket after a filter": [dropping(4), ragged, {"bucket": {"batch_size": 16, "pool": 4}}],
}


@needs_sharing
@pytest.mark.parametrize("name", CHAINS)
def test_the_main_process_copies_no_pixels(name):
    config = numbers(448, *CHAINS[name], num_workers=2, on_error="skip" if name == "skip" else "raise")
    with reader_main(config, "train") as reader:
        assert sum(len(batch["image"]) for batch in reader) >= 336
        # The less of two, since Python now and then enlarges a table of its own.
        assert min(peak_of_an_epoch(reader), peak_of_an_epoch(reader)) < 2 * ROW_BYTES


def peak_of_an_epoch(reader):
    tracemalloc.start()
    try:
        assert sum(len(batch["image"]) for batch in reader) >= 336
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_worker_that_dies_while_it_changes_a_batch_spoils_nothing(tmp_path):
    def dies_once(batch):
        darkened(batch)
        if batch["x"][0] > 30 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return batch

    found = read(numbers(100, dropping(4), ragged, {"batch": {"batch_size": 8, "pad": True}}, dies_once, num_workers=2))
    assert (tmp_path / "died").exists()
    assert [batch["image"][:, 0, 0].tolist() for batch in found] == [(batch["x"] / 2).tolist() for batch in found]
    assert np.concatenate(values(found)).tolist() == [x for x in range(100) if x % 4]


@pytest.mark.parametrize("fault", ["raises", "unequal", "stalls"])
def test_an_error_comes_after_the_batches_before_it(fault):
    def faulty(sample):
        if sample["x"] != 70:
            return sample
        time.sleep(60 * (fault == "stalls"))
        return {**sample, "image": sample["image"][1:]} if fault == "unequal" else 1 / 0

    workers = {"multiprocess": {"num_workers": 2, "timeout": 1 if fault == "stalls" else None}}
    error = {"raises": (ZeroDivisionError, "70"), "unequal": (r.DataError, "70"), "stalls": (r.WorkerError, "timeout")}
    seen = []
    config = numbers(100, dropping(4), pixels, faulty, {"batch": 8}, workers)
    with reader_main(config, "train") as reader, pytest.raises(error[fault][0], match=error[fault][1]):
        seen.extend(x for batch in reader for x in batch["x"].tolist())
    assert seen == [x for x in range(100) if x % 4][: len(seen) if fault == "stalls" else 48]


@pytest.mark.skipif(sys.platform != "linux", reason="the workers have to inherit the patch")
def test_workers_that_may_not_open_each_others_memory_are_sent_copies(monkeypatch, tmp_path):
    def refuse(name, access):
        (tmp_path / "refused").touch()
        raise PermissionError(name)

    monkeypatch.setattr("feedline.readers.workers.pickling.map_by_name", refuse)
    with_workers, alone = (digests(read(numbers(100, *CHAINS["filter"], num_workers=count))) for count in (2, 0))
    assert with_workers == alone and (tmp_path / "refused").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts in /proc")
@pytest.mark.parametrize("name", ["filter", "skip"])
def test_kept_batches_stay_valid_and_keep_few_files_open(name):
    before = len(os.listdir("/proc/self/fd"))
    with reader_main(numbers(1400, *CHAINS[name], num_workers=2, on_error="skip"), "train") as reader:
        kept = list(reader)
        assert len(os.listdir("/proc/self/fd")) < before + 60 < before + len(kept)
    assert all((batch["image"][:, -1, -1].astype(int) - batch["x"] <= 1).all() for batch in kept)
    assert all((batch["image"][:, 0, 0] >= batch["x"]).all() for batch in kept)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts in /proc")
def test_closing_gives_the_memory_back_at_once():
    gc.collect()
    gc.disable()
    try:
        before = len(os.listdir("/proc/self/fd"))
        with reader_main(numbers(300, *CHAINS["filter"], num_workers=3), "train") as reader:
            assert sum(1 for _ in reader) == 15
        assert len(os.listdir("/proc/self/fd")) == before
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
def test_workers_let_go_of_the_memory_of_one_that_died():
    def shared_by(pid):
        rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "memfd:" in line]
        return {row[4] for row in rows if np.diff([int(end, 16) for end in row[0].split("-")]) > ROW_BYTES}

    def slowly(sample):
        time.sleep(0.001)  # Tasks then keep their size, and the slots are too few to push each other out.
        return sample

    config = numbers(448, dropping(4), slowly, pixels, {"batch": 16}, num_workers=2)
    others = set(psutil.Process().children())
    with reader_main(config, "train") as reader:
        assert sum(1 for _ in reader) == 21
        killed, left = set(psutil.Process().children()) - others
        before = shared_by(left.pid)
        killed.kill()
        assert sum(1 for _ in range(8) for _ in reader) == 168
        gc.collect()
        given_up = before - shared_by(os.getpid())
        assert given_up and not given_up & shared_by(left.pid)
