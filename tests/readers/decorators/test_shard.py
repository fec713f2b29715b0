import json

import numpy as np
import pytest

from feedline.readers import ConfigError, StateError
from feedline.registry import reader_main
from support import needs, numbers, read, run_python, streamed_numbers, values

both_sources = pytest.mark.parametrize("source", [numbers, streamed_numbers])


def shard(number, count, **options):
    return {"shard": {"num_shards": count, "shard_id": number, **options}}


@both_sources
@pytest.mark.parametrize(("remainder", "lengths"), [("pad", [3, 3, 3]), ("drop", [2, 2, 2]), ("keep", [3, 2, 2])])
def test_remainders(source, remainder, lengths):
    parts = [values(read(source(7, "shuffle", shard(n, 3, remainder=remainder)))) for n in range(3)]
    assert list(map(len, parts)) == lengths
    assert len({x for part in parts for x in part}) == min(7, sum(lengths))


@both_sources
def test_training_pads_and_eval_counts_each_sample_once(source):
    section = source(5, shard(1, 2))["TrainReader"]
    assert len(read({"TrainReader": section})) == 3
    assert values(read({"EvalReader": section}, "eval")) == [1, 3]


@both_sources
@pytest.mark.parametrize("workers", [0, 2])
def test_the_mask_flags_padding(source, workers):
    [batch] = read(source(5, shard(1, 2, mask="valid"), {"batch": 4}, num_workers=workers))
    assert batch["valid"].tolist() == [True, True, False]
    assert batch["x"][batch["valid"]].tolist() == [1, 3]


@pytest.mark.parametrize(
    "variables",
    [("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"), ("SLURM_PROCID", "SLURM_NTASKS")],
)
def test_launchers_variables(variables, monkeypatch, caplog):
    monkeypatch.setenv(variables[0], "1")
    monkeypatch.setenv(variables[1], "3")
    assert values(read(numbers(6, "shard"))) == [1, 4]
    assert not caplog.messages
    with pytest.raises(ConfigError, match="All 3 ranks would train on the same samples"):
        read(numbers(6))


@needs("torch")
def test_a_process_group_gives_the_rank_without_any_variable():
    code = """
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from feedline.readers import Memory, Shard

dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=3)
print([int(sample["x"]) for sample in Shard(Memory({"x": list(range(6))}))])
"""
    result = run_python("-c", code)
    assert result.stdout == "[1, 4]\n", result.stderr


def refuse_most_even_numbers(sample):
    if sample["x"] in (0, 2, 4, 6, 8):
        raise ValueError("bad")
    return sample


REFUSE = {"map": {"function": refuse_most_even_numbers}}


def test_replacing_bad_samples_keeps_the_ranks_in_step():
    configs = [
        numbers(17, shard(rank, 2), REFUSE, {"batch": 4}, on_error="replace", max_bad_share=1) for rank in (0, 1)
    ]
    assert [list(map(len, values(read(config)))) for config in configs] == [[4, 4, 1]] * 2


@both_sources
@pytest.mark.parametrize("dropping", [REFUSE, {"filter": {"function": lambda sample: sample["x"] not in (0, 2, 4)}}])
def test_a_fixed_step_count_keeps_the_ranks_in_step_when_samples_are_dropped(source, dropping, caplog):
    def batches(rank, *steps):
        return values(
            read(source(18, shard(rank, 2), dropping, *steps, on_error="skip", max_bad_share=1, num_workers=1))
        )

    fixed = [batches(rank, "repeat", {"batch": 2}, {"take": 6}) for rank in (0, 1)]
    assert [list(map(len, part)) for part in fixed] == [[2] * 6] * 2
    assert [set(np.ravel(part) % 2) for part in fixed] == [{0}, {1}]
    assert "unequal numbers of batches" not in caplog.text
    assert len(batches(0, {"batch": 2})) < len(batches(1, {"batch": 2}))
    assert "unequal numbers of batches" in caplog.text


def test_wrong_shards():
    with pytest.raises(ConfigError, match="below num_shards"):
        read(numbers(6, shard(2, 2)))
    with pytest.raises(ConfigError, match="Give shard_id"):
        read(numbers(6, {"shard": {"num_shards": 2}}))


@both_sources
def test_resuming_on_other_world_sizes_neither_repeats_nor_loses(source):
    state, seen = None, []
    for world_size, steps in ((2, 3), (3, 2), (4, None)):
        for rank in range(world_size):
            config = source(101, "shuffle", shard(rank, world_size, mask="valid"), {"batch": 4}, num_workers=rank % 2)
            with reader_main(config, "train") as reader:
                if state:
                    reader.load_state_dict(state)
                for step, batch in enumerate(reader, 1):
                    seen.extend(batch["x"][batch["valid"]])
                    if step == steps:
                        break
                saved = json.loads(json.dumps(reader.state_dict()))
        state = saved
    assert sorted(seen) == list(range(101))
    assert len(np.concatenate(values(reader))) == 26


def test_a_place_that_only_one_rank_knows_is_refused_elsewhere(caplog):
    def opened(rank, world_size):
        return reader_main(numbers(40, shard(rank, world_size), {"batch": 4}, on_error="skip"), "train")

    reader = opened(0, 2)
    reader.read_next()
    assert "unequal numbers of batches" in caplog.text
    with pytest.raises(StateError, match="shard 0 of 2, and this is shard 1 of 2"):
        opened(1, 2).load_state_dict(reader.state_dict())


def test_a_filter_before_shard_gives_each_rank_a_place_of_its_own():
    def opened(rank, world_size):
        thirds = {"filter": lambda sample: sample["x"] % 3}
        return reader_main(numbers(40, thirds, shard(rank, world_size), {"batch": 4}), "train")

    reader = opened(0, 2)
    reader.read_next()
    with pytest.raises(StateError, match="not read equally far"):
        opened(0, 3).load_state_dict(reader.state_dict())


def test_a_bad_sample_is_replaced_when_it_is_all_that_is_left_of_a_resumed_epoch():
    def opened(world_size):
        steps = shard(0, world_size), {"map": lambda sample: {"x": 16 // (16 - int(sample["x"]))}}, {"batch": 4}
        return reader_main(numbers(17, *steps, on_error="replace", max_bad_share=1), "train")

    old, new = opened(2), opened(3)
    old.read_next(), old.read_next()
    new.load_state_dict(old.state_dict())
    assert list(map(len, values(new))) == [1]


@both_sources
def test_in_eval_a_rank_may_have_no_samples(source):
    section = source(2, shard(2, 3), {"batch": 4}, on_error="skip")["TrainReader"]
    assert read({"EvalReader": section}, "eval") == []
