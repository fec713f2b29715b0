"""Padding by the fields' usual names, batches by a budget, and pools in the workers."""

import itertools
import json

import numpy as np
import pytest

from feedline import reader_main
from feedline import readers as r
from support import config_of, digests, read, values


def documents(count, longest=40):
    sizes = np.random.default_rng(count).integers(1, longest, count)
    return [{"input_ids": np.full(size, number)} for number, size in enumerate(sizes)]


@pytest.mark.parametrize("step", ["batch", "bucket"])
@pytest.mark.parametrize("prefix", ["", "chosen_"])
@pytest.mark.parametrize("pad_value", [0, 9])
def test_fields_with_the_usual_names_have_their_own_padding(step, prefix, pad_value):
    padding = {"input_ids": pad_value, "labels": -100, "attention_mask": 0, "completion_mask": 0, "token_type_ids": 0}
    data = [{prefix + name: [1] * size for name in padding} for size in (1, 2)]
    options = {"batch_size": 2, "pad": True, "pad_value": pad_value}
    options |= {"field": f"{prefix}input_ids"} if step == "bucket" else {}
    [batch] = read(config_of("memory", {step: options}, data=data))
    assert {name: batch[prefix + name][0, 1] for name in padding} == padding


def test_a_value_that_is_meant_for_labels_pads_them():
    data = [{"labels": [1] * size} for size in (1, 2)]
    for pad_value, padding in [(0, -100), (-1, -1), ({"labels": 0}, 0)]:
        [batch] = r.Batch(r.Memory(data), 2, pad=True, pad_value=pad_value)
        assert batch["labels"][0, 1] == padding


@pytest.mark.parametrize("place", range(3))
def test_a_null_is_set_against_another_sample(place):
    data = [{"n": None if at == place else at} for at in range(3)]
    with pytest.raises(r.DataError, match="fill") as refusal:
        list(r.Batch(r.Memory(data), 3))
    assert str(refusal.value).count(f"sample {place}") == 1


@pytest.mark.parametrize("mask", ["completion_mask", "assistant_masks"])
@pytest.mark.parametrize("options", [{}, {"whole": True}, {"fields": ["input_ids"]}])
def test_pack_keeps_and_heeds_the_masks_of_what_to_learn(mask, options):
    [row] = r.Pack(r.Memory([{"input_ids": [5, 6, 7], mask: [0, 0, 1]}] * 2), 7, labels=True, pad_value=3, **options)
    assert row["labels"].tolist() == [-100, -100, 7, -100, -100, 7, -100]
    assert row[mask].tolist() == [0, 0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("most", [None, 4])
def test_batches_stay_within_a_budget_and_hold_each_sample_once(most):
    step = {"bucket": {"field": "input_ids", "max_size": 100, "batch_size": most, "pool": 8}}
    batches = read(config_of("memory", "shuffle", step, data=documents(600)))
    assert max(batch["input_ids"].size for batch in batches) <= 100
    assert sorted(ids[0] for batch in values(batches, "input_ids") for ids in batch) == list(range(600))
    rows = max(len(batch["input_ids"]) for batch in batches)
    assert rows == 4 if most else rows > 10 and np.mean([batch["input_ids"].size for batch in batches]) > 80


def test_a_sample_beyond_the_budget_is_named():
    data = [{"x": [1] * size} for size in (2, 9, 3)]
    with pytest.raises(r.DataError, match=r"sample 1: the size of 'x' is 9.*Raise max_size"):
        list(r.Bucket(r.Memory(data), field="x", max_size=8))
    with pytest.raises(r.ConfigError, match="batch_size or max_size"):
        r.Bucket(r.Memory(data))


@pytest.mark.parametrize(
    "step",
    [
        {"pack": {"length": 16, "pool": 20, "labels": True, "drop_last": True}},
        {"pack": {"length": 32, "pool": 20, "whole": True}},
        {"bucket": {"field": "input_ids", "max_size": 120, "pool": 1}},
    ],
    ids=["pack", "whole", "bucket"],
)
@pytest.mark.parametrize("heaviest", [1 << 30, 0], ids=["light", "heavy"])
def test_pools_in_the_workers_give_the_same_rows_totals_and_places(step, heaviest, monkeypatch):
    monkeypatch.setattr("feedline.readers.decorators.pooled._HEAVIEST_TASK", heaviest)
    config = config_of("memory", "shuffle", step, data=documents(110))
    with reader_main(config, "train") as plain:
        expected, notes = digests(plain), plain.notes
        plain.epoch = 0
        list(itertools.islice(plain, len(expected) // 2))
        state = json.loads(json.dumps(plain.state_dict()))
    config["Global"]["num_workers"] = 2
    with reader_main(config, "train") as parallel:
        assert digests(parallel) == expected and parallel.notes == notes
        parallel.load_state_dict(state)
        assert digests(parallel) == expected[len(expected) // 2 :]


def test_a_document_that_a_worker_cannot_pack_is_named_after_the_rows_before_it():
    data = [*documents(9), {"input_ids": "text"}]
    rows = []
    with (
        pytest.raises(r.DataError, match="sample 9"),
        reader_main(
            config_of("memory", {"pack": {"length": 200, "pool": 3}}, data=data, num_workers=1), "train"
        ) as reader,
    ):
        rows.extend(reader)
    assert len(rows) == 3
