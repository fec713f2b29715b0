from collections import Counter

import numpy as np
import pytest

from feedline import readers as r
from feedline.readers import ConfigError, DataError, FileReader, StateError
from feedline.registry import check_reader, reader_main
from support import config_of, numbers, read, streamed_numbers, values, write_label_list

RNG = np.random.default_rng(0)
TABLE = {"x": np.arange(600), "label": RNG.choice(3, 600, p=[0.8, 0.15, 0.05]), "who": RNG.integers(0, 90, 600)}


def part(config, mode):
    section = {"train": "TrainReader", "eval": "EvalReader", "test": "TestReader"}[mode]
    return values(read({"Global": config["Global"], section: config["TrainReader"]}, mode))


def table(*steps, **keys):
    return config_of("memory", *steps, data=TABLE, **keys)


@pytest.mark.parametrize("by", [{}, {"stratify": "label"}, {"group": "who"}, {"stratify": "label", "group": "who"}])
def test_the_folds_cover_every_sample_once_and_each_is_the_complement_of_its_rest(by):
    configs = [table({"split": {"folds": 7, "fold": fold, **by}}) for fold in range(7)]
    held = [part(config, "eval") for config in configs]
    assert sorted(x for fold in held for x in fold) == list(range(600))
    assert part(configs[3], "train") == [x for x in range(600) if x not in held[3]]
    assert held[3] == sorted(held[3]) != list(range(held[3][0], held[3][-1] + 1))
    assert np.ptp([len(fold) for fold in held]) <= (np.bincount(TABLE["who"]).max() if "group" in by else 1)
    if "group" in by:
        assert sum(len(set(TABLE["who"][fold])) for fold in held) == len(set(TABLE["who"]))
    elif by:
        assert np.ptp([np.bincount(TABLE["label"][fold]) for fold in held], axis=0).max() <= 1


def test_a_fraction():
    assert len(part(table({"split": 0.1}), "test")) == 60
    held = part(table({"split": {"fraction": 0.2, "stratify": "label"}}), "eval")
    assert np.bincount(TABLE["label"][held]) == pytest.approx(np.bincount(TABLE["label"]) * 0.2, abs=1)
    config = table({"split": {"fraction": 0.2, "group": "who"}})
    assert not set(TABLE["who"][part(config, "eval")]) & set(TABLE["who"][part(config, "train")])
    assert len(part(config, "eval")) == pytest.approx(120, abs=8)


def test_groups_of_one_class_each_are_spread_by_class():
    who = np.arange(120) // 2
    data = {"x": np.arange(120), "who": who, "label": np.where(who % 12, "common", "rare")}
    for fold in range(5):
        step = {"split": {"folds": 5, "fold": fold, "group": "who", "stratify": "label"}}
        assert Counter(data["label"][part(config_of("memory", step, data=data), "eval")]) == {"common": 22, "rare": 2}


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
def test_only_its_own_seed_matters(source):
    held, rest = (part(source(500, {"split": 0.2}), mode) for mode in ("eval", "train"))
    assert sorted(held + rest) == list(range(500))
    assert 70 < len(held) < 130
    assert part(source(500, {"split": {"fraction": 0.2, "part": "held_out"}}, seed=5), "train") == held
    assert part(source(500, {"split": {"fraction": 0.2, "seed": 1}}), "eval") != held
    with reader_main(source(500, {"split": 0.2}, "shuffle"), "train") as reader:
        assert sorted(values(reader)) == sorted(values(reader)) == rest
    shards = [{"shard": {"num_shards": 2, "shard_id": rank, "remainder": "keep"}} for rank in range(2)]
    assert sorted(x for shard in shards for x in part(source(500, {"split": 0.2}, shard), "train")) == rest
    inner = part(source(500, {"split": {"fraction": 0.2, "part": "rest"}}, {"split": 0.2}), "eval")
    assert len(inner) > 50 and set(inner) < set(rest)


@pytest.mark.parametrize("before", [[], ["decode_image"]])
def test_no_image_is_read_to_decide(before, tmp_path):
    path = write_label_list(tmp_path, ["a"] * 8 + ["b"] * 4)
    for image in tmp_path.glob("*.png"):
        image.unlink()
    steps = [*before, {"split": {"fraction": 0.25, "stratify": "label"}}, "balance"]
    assert len(reader_main(config_of("label_list", *steps, path=path, root=tmp_path), "train")) == 9


def test_no_file_is_read_for_a_table_either(tmp_path):
    (tmp_path / "a.csv").write_text("image,who,w\n" + "".join(f"absent{n}.png,p{n // 2},0.5\n" for n in range(12)))
    steps = [{"read_file": {"root": tmp_path}}, "decode_image", {"split": {"folds": 3, "fold": 0, "group": "who"}}]
    config = config_of("csv", *steps, {"balance": {"weights": "w"}}, path=tmp_path / "a.csv")
    assert len(reader_main(config, "train")) == 8


def test_balance_after_it_sees_only_its_part():
    rest = part(table({"split": 0.5}), "train")
    drawn = part(table({"split": 0.5}, "balance"), "train")
    assert set(drawn) <= set(rest)
    assert np.bincount(TABLE["label"][drawn]).tolist() == [100] * 3


@pytest.mark.parametrize("which", ["rest", "held_out"])
def test_blocks_come_through(which):
    class Blocks(FileReader):
        def __len__(self):
            return 60

        def read(self, index):
            return {"x": index}

        def block_starts(self):
            return np.array([0, 1, 2, 30, 58, 59])

    with reader_main(config_of(Blocks, {"split": {"fraction": 0.3, "part": which}}), "train") as reader:
        blocks = np.searchsorted(Blocks().block_starts(), values(reader), side="right")
        assert reader.reader.block_starts().tolist() == np.unique(blocks, return_index=True)[1].tolist()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["split"], "needs a fraction, or both folds and fold"),
        ([{"split": {"folds": 5}}], "both folds and fold"),
        ([{"split": {"folds": 5, "fold": 5}}], "counts from 0"),
        ([{"split": {"fraction": 0.1, "folds": 5}}], "not both"),
        ([{"split": 20}], "above 0 and below 1"),
        ([{"split": 0.0001}], "hold out 0 of 600"),
        ([{"split": {"folds": 5, "fold": 4, "group": "label"}}], "check the groups in 'label'"),
        ([{"split": {"fraction": 0.1, "group": "whom"}}], "Did you mean 'who'"),
        *[([step, {"split": 0.1}], "Put it first") for step in ("shuffle", "shard", "balance", {"repeat": 2})],
        ([{"batch": 2}, {"split": 0.1}], "before batch"),
    ],
)
def test_refusals(steps, message):
    with pytest.raises(ConfigError, match=message):
        reader_main(table(*steps), "train")


def test_a_stream_cannot_be_stratified():
    with pytest.raises(ConfigError, match="this is a stream"):
        read(streamed_numbers(9, {"split": {"fraction": 0.5, "stratify": "x"}}))


def test_a_state_of_the_other_part_is_refused():
    rest, held = (reader_main(table({"split": {"fraction": 0.5, "part": p}}), "train") for p in ("rest", "held_out"))
    with pytest.raises(StateError, match="held_out"):
        held.load_state_dict(rest.state_dict())


def weighted(weights, *steps, **options):
    data = {"x": np.arange(len(weights)), "w": weights}
    return config_of("memory", {"balance": {"weights": "w", **options}}, *steps, data=data)


@pytest.mark.parametrize(
    "weights", [[0, 1, 3, 0, 4, 0], ["0", "0.5", "1.5", "0", "2", "0"], [0, 1e307, 3e307, 0, 4e307, 0]]
)
def test_balance_draws_by_weights(weights):
    with reader_main(weighted(weights, num_samples=80), "train") as reader:
        first, second = values(reader), values(reader)
    assert Counter(first) == Counter(second) == {1: 10, 2: 30, 4: 40}
    assert first != second


def test_light_samples_come_up_over_the_epochs():
    with reader_main(weighted([1.0] * 40, num_samples=20), "train") as reader:
        epochs = [values(reader) for _ in range(15)]
    assert {x for epoch in epochs for x in epoch} == set(range(40))
    assert all(len(set(epoch)) == 20 for epoch in epochs)


@pytest.mark.parametrize("wrong", [-1, float("nan"), float("inf"), None, "heavy", [1, 2]])
def test_a_wrong_weight_is_named(wrong):
    with pytest.raises(DataError, match=r"memory sample 2: the weight in 'w' is"):
        read(weighted([1, 2, wrong]))


def test_weights_of_only_zeros():
    with pytest.raises(DataError, match="no weight above 0"):
        read(weighted([0, 0]))


def test_an_unreadable_sample_is_left_to_on_error():
    def weigh(sample):
        return {**sample, "w": 6 // int(sample["x"])}

    with reader_main(
        numbers(4, weigh, {"balance": {"weights": "w", "num_samples": 40}}, on_error="skip"), "train"
    ) as reader:
        assert set(values(reader)) == {1, 2, 3}
        assert sum(reader.bad_samples.values()) == 10


@pytest.mark.parametrize(
    "config",
    [
        table({"split": {"folds": 3, "fold": 1, "stratify": "label"}}, "shuffle", {"batch": 64}),
        streamed_numbers(90, {"split": 0.3}, {"batch": 8}),
        weighted(RNG.random(50), {"batch": 8}),
    ],
)
def test_conformance(config):
    check_reader(config, workers=[2])


class Grouped(FileReader):
    """Twelve blocks of fifty rows."""

    random, window_blocks = False, 3

    def __len__(self):
        return 600

    def read(self, index):
        return {"x": index, "label": int(TABLE["label"][index]), "w": index % 3}

    def block_starts(self):
        return np.arange(0, 600, 50)


@pytest.mark.parametrize("steps", [["shuffle"], ["balance"], [{"balance": {"weights": "w"}}]])
def test_later_steps_still_visit_a_few_blocks_at_a_time(steps):
    config = config_of(Grouped, {"split": 0.2}, *steps)
    drawn = np.array(part(config, "train"))
    visits = [np.flatnonzero(drawn // 50 == block) for block in range(12)]
    assert max(sum(visit[0] <= at <= visit[-1] for visit in visits) for at in range(480)) == 3
    if steps == ["balance"]:
        assert np.bincount(TABLE["label"][drawn]).tolist() == [160] * 3
    shards = [{"shard": {"num_shards": 2, "shard_id": rank}} for rank in range(2)]
    ranks = [part(config_of(Grouped, {"split": 0.2}, *steps, shard), "train") for shard in shards]
    assert sorted(ranks[0] + ranks[1]) == sorted(drawn)
    assert len({x // 50 for x in ranks[0]} & {x // 50 for x in ranks[1]}) <= 1
    check_reader(config_of(Grouped, {"split": 0.2}, *steps, {"batch": 60}), workers=[2])


@pytest.mark.parametrize(
    "step",
    [
        r.Prefetch,
        lambda source: r.Multiprocess(source, 0),
        lambda source: r.OnError(source, "replace"),
        r.JoinTextLines,
    ],
)
def test_steps_that_would_carry_samples_across_are_refused(step):
    with pytest.raises(ConfigError, match=r"other part|both parts"):
        r.Split(r.Concat([step(r.Memory(TABLE)), r.Memory(TABLE)]), 0.2)
