"""The steps before `cache` write a line to a file for each call, so that work in any process can be counted."""

import os
import random
import shutil
import signal
import threading
import types

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, FileReader, TFRecordWriter
from feedline.readers.decorators.cache.store import Store
from feedline.registry import reader_main
from processes import script
from support import ROOT, config_of, digests, encoded, needs, numbers, picture, read, values, write_label_list


def square(sample, factor=1):
    # On Windows, two processes that append to one file overwrite each other.
    with open(f"{os.environ['CALLS']}-{os.getpid()}", "a") as file:
        file.write("call\n")
    return {**sample, "square": np.full(100, factor * int(sample.get("x", 0)) ** 2)}


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    """A function that gives the number of calls of `square` since it was last asked."""
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    counted = 0

    def count():
        nonlocal counted
        before, counted = counted, sum(log.read_text().count("\n") for log in tmp_path.glob("calls-*"))
        return counted - before

    return count


@pytest.fixture
def on_disk(tmp_path):
    return {"cache": {"path": tmp_path / "kept"}}


def epochs(config, count=3):
    with reader_main(config, "train") as reader:
        return [digests(reader) for _ in range(count)]


def noise(sample, rng):
    return {**sample, "noise": rng.random()}


# In memory


@pytest.mark.parametrize(("workers", "start_method"), [(0, None), (2, "fork"), (2, "spawn")])
def test_later_epochs_reuse_what_any_worker_made(workers, start_method, calls):
    last = [{"batch": 4}, {"multiprocess": {"num_workers": workers, "start_method": start_method}}]
    with reader_main(numbers(200, "shuffle", square, "cache", *last), "train") as reader:
        first = list(reader)
        assert calls() >= 200  # Working ahead on the next epoch may make a few twice.
        later = [list(reader), list(reader)]
        assert calls() <= 8 * workers
        third = list(reader)
        assert calls() == 0
    orders = [np.concatenate(values(epoch)).tolist() for epoch in (first, *later, third)]
    assert all(sorted(order) == list(range(200)) for order in orders)
    assert len(set(map(tuple, orders))) == 4
    assert all((batch["x"] ** 2 == batch["square"].T).all() for batch in third)


@pytest.mark.parametrize("disk", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["shuffle"], []),
        ([], ["shuffle", {"repeat": 2}]),
        (["shuffle", {"repeat": 2}, {"skip": 3}], []),
        ([{"repeat": 2}, {"shard": {"num_shards": 3, "shard_id": 1}}], []),
        ([{"balance": "x"}, {"filter": lambda sample: sample["x"] % 3}], []),
    ],
)
def test_it_changes_neither_the_order_nor_later_random_steps(before, after, disk, on_disk):
    def config(*cache):
        return numbers(20, *before, square, *cache, *after, noise, {"batch": 4})

    assert epochs(config(on_disk if disk else "cache")) == epochs(config())


@pytest.mark.parametrize("options", [{}, {"num_samples": 7}, {"shard_by": "rows", "num_shards": 2, "shard_id": 1}])
def test_record_files_whose_order_changes(options, tmp_path, calls):
    for part in range(5):
        with TFRecordWriter(tmp_path / f"{part}.tfrecord") as writer:
            for x in range(4):
                writer.write({"id": 4 * part + x})

    def config(*cache):
        return config_of("tfrecord", square, *cache, path=str(tmp_path / "*.tfrecord"), shuffle_files=True, **options)

    cached = epochs(config("cache"), 8)
    assert calls() <= 20
    assert cached == epochs(config(), 8)


def test_several_readers_keep_their_samples_apart(calls):
    readers = [{"reader_function": "memory", "data": {"x": np.arange(5) + first}} for first in (0, 100)]
    cached = epochs(config_of("mix", square, "cache", readers=readers))
    assert calls() == 10
    assert cached == epochs(config_of("mix", square, readers=readers))


def test_a_stream_is_kept_while_its_records_stay_the_same(calls):
    def generate(epoch):
        yield from ({"x": x} for x in (1, 2, 3 + epoch))

    with reader_main(config_of("generator", square, "cache", function=generate), "train") as reader:
        assert [(int(list(reader)[-1]["square"][0]), calls()) for _ in range(3)] == [(9, 3), (16, 1), (25, 1)]


def test_beyond_the_limit_samples_are_made_again_and_the_user_is_told(calls, caplog):
    with reader_main(numbers(50, "shuffle", square, {"cache": {"max_gb": 20_000e-9}}), "train") as reader:
        list(reader)
        calls()
        assert sorted(int(sample["square"][0]) for sample in reader) == [x * x for x in range(50)]
    assert 800 * 20 <= 800 * (50 - calls()) <= 20_000  # A sample has 800 bytes.
    assert "not cached, for lack of room (see max_gb)" in caplog.text


def test_later_steps_cannot_change_what_is_kept():
    def vandal(sample):
        sample["square"] += 1
        sample["nested"][0][:] += 1
        return sample

    nest = {"map": lambda sample: {**sample, "nested": [np.zeros(2)]}}
    first, *later = epochs(numbers(4, square, nest, "cache", vandal))
    assert later == [first, first]


@pytest.mark.parametrize("action", ["skip", "replace"])
def test_bad_samples_are_reported_in_every_epoch(action):
    def config(*cache):
        return numbers(12, "shuffle", lambda s: {**s, "y": 1 / (int(s["x"]) % 6)}, *cache, on_error=action)

    assert epochs(config("cache")) == epochs(config())
    with reader_main(config("cache"), "train") as reader:
        for _ in range(2):
            list(reader)
            assert sum(reader.bad_samples.values()) == 2


VALUES = {
    "array": np.arange(6, dtype=">i2").reshape(2, 3).T,
    "empty": np.zeros((0, 2), np.float32),
    "scalar": np.float16(1.5),
    "polygons": [np.ones((4, 2), np.float32)],
    "text": "中\udc80",
    "bytes": b"\0\xff",
    "plain": {"tuple": (1, 2.5, None), 3: [True]},
}


def constants(sample):
    return {**square(sample), **VALUES}


@pytest.mark.parametrize("disk", [False, True])
def test_values_come_back_with_their_types(disk, on_disk, calls):
    with reader_main(numbers(1, constants, on_disk if disk else "cache"), "train") as reader:
        assert repr(list(reader)) == repr(list(reader))
    assert calls() == 1


def test_other_objects_are_kept_in_memory_but_never_pickled_to_disk(on_disk):
    ranges = {"map": lambda sample: {"range": range(int(sample["x"]))}}
    with reader_main(numbers(2, ranges, "cache"), "train") as reader:
        assert list(reader) == list(reader) == [{"range": range(0)}, {"range": range(1)}]
    with pytest.raises(ConfigError, match=r"on disk holds arrays.* but no range"):
        read(numbers(2, ranges, on_disk))
    with pytest.raises(ConfigError, match="cannot keep a lock"):
        read(numbers(2, lambda sample: {"lock": threading.Lock()}, "cache"))


# What it refuses


def test_a_built_in_random_step_is_refused_before_anything_is_read():
    config = config_of("memory", "random_horizontal_flip", "cache", data=[{"image": picture()}])
    with pytest.raises(ConfigError, match=r"what random_horizontal_flip makes.*every epoch would get.*cache before it"):
        reader_main(config, "train")


def torch_noise(sample):
    import torch

    return {"x": torch.rand(1).item()}


@pytest.mark.parametrize(
    "step",
    [
        noise,
        {"map": lambda sample: {"x": random.random()}},
        {"map": lambda sample: {"x": np.random.rand() if sample["x"] == 7 else 0.0}},
        {"filter": lambda sample: random.random() < 2},
        pytest.param(torch_noise, marks=needs("torch")),
    ],
)
def test_a_function_that_draws_is_refused_whatever_on_error_says(step):
    with pytest.raises(ConfigError, match="draws random numbers"):
        read(numbers(9, step, "cache", on_error="skip"))


def test_a_file_reader_that_draws_is_refused():
    class Dice(FileReader):
        def __len__(self):
            return 3

        def read(self, index):
            return {"x": random.random()}

    with pytest.raises(ConfigError, match="what Dice makes"):
        read(config_of(Dice, "cache"))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"batch": 2}, "cache"], "cannot come after batch"),
        (["prefetch", "cache"], "cannot come after prefetch"),
        ([{"cache": {"max_gb": 0}}], "max_gb must be a number above 0"),
        ([{"cache": "s3://bucket/kept"}], "local folder"),
        ([{"cache": os.path.join(__file__, "kept")}], "cannot write .* Choose another path"),
    ],
)
def test_mistakes(steps, message):
    with pytest.raises(ConfigError, match=message):
        read(numbers(4, *steps))


def test_a_stream_of_shuffled_files_is_refused(tmp_path):
    with TFRecordWriter(tmp_path / "a.tfrecord.gz", compression="gzip") as writer:
        writer.write({"id": 1})
    with pytest.raises(ConfigError, match="which shuffle_files changes"):
        read(config_of("tfrecord", "cache", path=tmp_path / "a.tfrecord.gz", shuffle_files=True))


# On disk


def test_other_runs_seeds_and_ranks_share_one_file(on_disk, calls, tmp_path):
    for rank in range(2):
        read(numbers(10, "shuffle", {"shard": {"num_shards": 2, "shard_id": rank}}, square, on_disk, num_workers=0))
    assert calls() == 10
    batches = read(numbers(10, "shuffle", square, on_disk, {"batch": 10}, seed=5, num_workers=2))
    assert (batches[0]["x"] ** 2 == batches[0]["square"].T).all()
    assert calls() == 0
    assert len(list((tmp_path / "kept").iterdir())) == 1


def test_a_changed_image_or_label_is_noticed(tmp_path, on_disk, calls):
    listing = write_label_list(tmp_path, ["a", "b", "c"])
    config = config_of("label_list", "decode_image", square, on_disk, path=listing, root=tmp_path)
    read(config)
    calls()
    (tmp_path / "1.png").write_bytes(encoded(picture(seed=9)))
    assert (read(config)[1]["image"] == picture(seed=9)).all()
    assert calls() == 1
    listing.write_text(listing.read_text().replace("\tc", "\tz"))
    assert values(read(config), "label") == ["a", "b", "z"]


def test_without_check_data_no_source_file_is_opened(tmp_path):
    listing = write_label_list(tmp_path, ["a", "b"])
    cache = {"cache": {"path": tmp_path / "kept", "check_data": False}}
    config = config_of("label_list", "decode_image", cache, path=listing, root=tmp_path)
    expected = digests(read(config))
    (tmp_path / "1.png").unlink()
    assert digests(read(config)) == expected


def times_setting(factor):
    settings = types.ModuleType("settings")
    settings.FACTOR = factor
    return lambda sample: {"y": sample["x"] * settings.FACTOR}


def times(factor):
    return lambda sample: {"y": sample["x"] * factor}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"cast": "int8"}, {"cast": "float32"}),
        ({"map": square}, {"map": {"function": square, "options": {"factor": 2}}}),
        ({"map": lambda sample: {"y": sample["x"] + 1}}, {"map": lambda sample: {"y": sample["x"] + 2}}),
        ({"map": lambda sample: {"y": sample["x"] + 1}}, {"map": lambda sample: {"y": sample["x"] - 1}}),
        ({"map": times(2)}, {"map": times(3)}),
        ({"map": times(np.arange(2000))}, {"map": times(np.arange(2000) % 1999)}),
        ({"map": times_setting(2)}, {"map": times_setting(3)}),
    ],
    ids=["option", "function's option", "constant", "code", "closure", "array", "a module's variable"],
)
def test_changed_steps_are_noticed(old, new, on_disk):
    before = repr(read(numbers(3, old, on_disk)))
    assert repr(read(numbers(3, new, on_disk))) == repr(read(numbers(3, new))) != before


PROGRAM = """
    import os, signal, sys
    import numpy as np
    from feedline.registry import reader_main

    def fill(sample):
        print("made", flush=True)
        return {"y": np.full(1000, sample["x"])}

    def dying(write):
        def instead(descriptor, data, offset):
            global writes
            writes -= 1
            if writes == 0:
                write(descriptor, data[:2] if isinstance(data, list) else b"", offset)
                os.kill(os.getpid(), signal.SIGKILL)
            return write(descriptor, data, offset)
        return instead

    writes = int(sys.argv[1])
    os.pwrite, os.pwritev = dying(os.pwrite), dying(os.pwritev)
    section = {"reader_function": "memory", "data": {"x": np.arange(1, 7)}, "decorators": [fill, {"cache": "kept"}]}
    samples = list(reader_main({"TrainReader": section}, "train"))
    assert [sample["y"].tolist() for sample in samples] == [[x] * 1000 for x in range(1, 7)]
"""


@pytest.mark.parametrize(
    ("fatal_write", "kept"), [(1, 0), (6, 2), (7, 2)], ids=["in the header", "in an entry", "before its pointer"]
)
def test_a_killed_run_leaves_only_whole_samples(fatal_write, kept, tmp_path):
    with script(tmp_path, PROGRAM, fatal_write) as process:
        assert process.wait(60) == -signal.SIGKILL
    with script(tmp_path, PROGRAM, 0) as process:
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, output.count("made")) == (0, 6 - kept), errors


def test_no_damage_gives_a_wrong_sample(on_disk, tmp_path):
    config = numbers(3, lambda sample: {"y": np.full(4, sample["x"])}, on_disk)
    expected = digests(read(config))
    [file] = (tmp_path / "kept").iterdir()
    whole = file.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0xC0]) + whole[at + 1 :] for at in range(64, len(whole), 5)]
    for damaged in [*flipped, *(whole[:end] for end in range(0, len(whole), 37))]:
        file.unlink()
        file.write_bytes(damaged)
        assert digests(read(config)) == expected
    file.unlink()
    file.write_bytes(b"F" + whole[1:])
    with pytest.raises(DataError, match=r"is no cache of this reader, or it is damaged\. Delete it"):
        read(config)


def test_a_stored_file_of_format_1_is_read_and_written_alike(tmp_path):
    """If this fails, raise VERSION. It is part of the name, so files of other versions are left alone."""
    stored = ROOT / "tests/readers/decorators/cache/sample.v1.cache"
    shutil.copy(stored, tmp_path)
    nothing, sample = Store(2, 10**6, str(tmp_path), "sample").get(np.arange(2), [0, 7])
    assert nothing is None
    assert repr(sample) == repr(VALUES)
    assert Store(2, 10**6, str(tmp_path / "new"), "sample").put(1, 7, VALUES)
    assert (tmp_path / "new" / stored.name).read_bytes() == stored.read_bytes()
