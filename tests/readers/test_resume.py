import json
import random
import shutil
from pathlib import Path

import pytest

from feedline.readers import FileReader, StateError
from feedline.registry import reader_main
from support import config_of, digests, numbers, streamed_numbers, values, write_label_list

VERSION_1 = Path(__file__).with_name("state_v1.json")


def augment(sample):
    if sample["x"] == 4:
        raise ValueError("bad")
    return {**sample, "noise": random.random()}


def saved(reader):
    return json.loads(json.dumps(reader.state_dict()))


@pytest.mark.parametrize(("source", "on_error"), [(numbers, "replace"), (numbers, "skip"), (streamed_numbers, "skip")])
def test_a_state_from_any_moment_continues_with_the_very_next_batch(source, on_error):
    def opened(workers):
        config = source(13, "shuffle", {"map": augment}, {"batch": 4}, on_error=on_error, num_workers=workers)
        return reader_main(config, "train")

    stream, states = [], []
    with opened(2) as reader:
        for _ in range(3):
            states.append((len(stream), saved(reader)))
            for batch in reader:
                stream.extend(digests([batch]))
                states.append((len(stream), saved(reader)))
    for number, (done, state) in enumerate(states):
        with opened(0) as first, opened(number % 4) as second:
            first.load_state_dict(state)
            second.load_state_dict(saved(first))
            passes = [digests(second) for _ in range(second.epoch, 3)]
        assert all(passes)
        assert [batch for batches in passes for batch in batches] == stream[done:]
        assert len(json.dumps(state)) < 500


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_resuming_an_indexed_reader_reads_nothing_before_the_cursor(on_error):
    class Huge(FileReader):
        reads = 0

        def __len__(self):
            return 10**11

        def read(self, index):
            Huge.reads += 1
            return {"x": index}

    reader = reader_main(config_of(Huge, "shuffle", {"batch": 10}, on_error=on_error), "train")
    reader.load_state_dict({**saved(reader), "cursor": 9 * 10**9})
    assert len(next(iter(reader))["x"]) == Huge.reads == 10


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (numbers(10, "shuffle", {"batch": {"batch_size": 2, "drop_last": True}}), "Batch's drop_last was the default"),
        (numbers(11, "shuffle", {"batch": 2}), "number of samples was 10 and is 11"),
        (numbers(10, {"batch": 2}), "the chain was Memory > Shuffle > Batch and is Memory > Batch"),
        (numbers(10, "shuffle", {"batch": 2}, seed=1), "the seed was 0 and is 1"),
        (config_of("memory", "shuffle", {"batch": 2}, data={"x": [0] * 10}), "Memory's content was"),
    ],
)
def test_a_state_from_another_reader_is_refused(other, difference):
    state = saved(reader_main(numbers(10, "shuffle", {"batch": 2}), "train"))
    with pytest.raises(StateError, match=difference):
        reader_main(other, "train").load_state_dict(state)


@pytest.mark.parametrize("change", [{"version": 3}, {"scheme": 3}, {"cursor": -1}, {"epoch": "1"}, {"chain": None}])
def test_a_damaged_or_newer_state_is_refused(change):
    reader = reader_main(numbers(3), "train")
    with pytest.raises(StateError, match=r"damaged|Upgrade"):
        reader.load_state_dict({**saved(reader), **change})


def test_moved_data_is_accepted_and_changed_data_is_not(tmp_path):
    def opened(folder):
        return reader_main(config_of("label_list", path=str(folder / "labels.txt"), root=str(folder)), "train")

    (tmp_path / "a").mkdir()
    write_label_list(tmp_path / "a", ["x", "y", "z"])
    reader = opened(tmp_path / "a")
    reader.read_next()
    state = saved(reader)
    shutil.move(tmp_path / "a", tmp_path / "b")
    moved = opened(tmp_path / "b")
    moved.load_state_dict(state)
    assert values(moved, "label") == ["y", "z"]
    write_label_list(tmp_path / "b", ["x", "y", "w"])
    with pytest.raises(StateError, match="content was"):
        opened(tmp_path / "b").load_state_dict(state)


def test_a_generators_data_may_move_too(tmp_path):
    def lines(path, scale):
        yield from ({"x": int(line) * scale} for line in Path(path).read_text().split())

    def opened(name, scale=1):
        (tmp_path / name).write_text("1 2 3")
        return reader_main(config_of(lines, path=str(tmp_path / name), scale=scale), "train")

    reader, moved = opened("a"), opened("b")
    reader.read_next()
    moved.load_state_dict(saved(reader))
    assert values(moved) == [2, 3]
    with pytest.raises(StateError, match="'scale': 2"):
        opened("b", scale=2).load_state_dict(saved(reader))


def test_an_option_may_be_nan():
    reader = reader_main(numbers(4, {"batch": {"batch_size": 2, "pad_value": float("nan")}}), "train")
    reader.read_next()
    reader.load_state_dict(json.loads(json.dumps(reader.state_dict(), allow_nan=False)))
    assert values(reader) == [[2, 3]]


def stored_reader():
    shard = {"shard": {"num_shards": 2, "shard_id": 1}}
    return reader_main(
        numbers(30, "shuffle", shard, {"map": augment}, {"batch": 4}, seed=7, on_error="replace"), "train"
    )


def test_a_stored_version_1_state_continues_as_it_did():
    stored = json.loads(VERSION_1.read_text())
    reader = stored_reader()
    reader.load_state_dict(stored["state"])
    rest = list(reader)
    assert (values(rest), values(rest, "noise")) == (stored["x"], stored["noise"])
