import os
import random

import numpy as np
import pytest

from feedline import readers as r
from feedline.registry import check_reader
from support import numbers, read, streamed_numbers, values


def ragged(samples):
    longest = max(int(sample["x"]) for sample in samples)
    return {"ones": np.ones((len(samples), longest)), "names": [str(s["x"]) for s in samples], "draw": random.random()}


def drawn(samples, rng):
    return {"x": rng.permutation([sample["x"] for sample in samples])}


ODD = {"filter": lambda sample: sample["x"] % 2}


@pytest.mark.parametrize(
    ("source", "steps", "function"),
    [(numbers, ["shuffle"], ragged), (numbers, [ODD], "test_collating,drawn"), (streamed_numbers, [], ragged)],
)
def test_collate_keeps_the_guarantees(source, steps, function):
    check_reader(source(22, *steps, {"batch": {"batch_size": 4, "collate": function}}), workers=(2,))


@pytest.mark.parametrize(("steps", "expected"), [([], [[0, 1, 2], [3, 4]]), ([ODD], [[1, 3]]), (["prefetch"], None)])
def test_collate_gets_the_samples_in_a_worker(steps, expected):
    def collate(samples):
        return {"x": [sample["x"] for sample in samples], "pid": os.getpid()}

    batches = read(numbers(5, *steps, {"batch": {"batch_size": 3, "collate": collate}}, num_workers=1))
    assert values(batches) == (expected or [[0, 1, 2], [3, 4]])
    assert os.getpid() not in values(batches, "pid")


def test_each_batch_has_draws_of_its_own():
    assert len(set(values(read(numbers(20, {"batch": {"batch_size": 2, "collate": ragged}})), "draw"))) == 10


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"collate": ragged, "pad": True}, r.ConfigError, "no effect"),
        ({"collate": tuple}, r.ConfigError, r"batch\(tuple\) must return a dict"),
        ({"collate": lambda samples: 1 / 0}, ZeroDivisionError, r"in batch\(<lambda>\)"),
    ],
)
def test_mistakes_with_collate(options, error, message):
    with pytest.raises(error, match=message):
        read(numbers(4, {"batch": {"batch_size": 2, **options}}, on_error="skip"))


def batches(column, size, **options):
    return list(r.Batch(r.Memory({"x": column}), size, **options))


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("text", [str, str.encode])
def test_lod_takes_a_lone_string_for_one_item(size, text):
    found = batches([text("cat"), [text("dog"), text("hen")], [], text("owl")], size, lod=["x"])
    assert [item for batch in found for item in batch["x"]] == list(map(text, ["cat", "dog", "hen", "owl"]))
    assert [count for batch in found for count in np.diff(batch["x_lod"])] == [1, 2, 0, 1]


def test_lod_keeps_bytes_and_text_whole():
    assert batches([b"ab", b"c"], 2, lod=["x"])[0]["x"] == [b"ab", b"c"]
    [batch] = r.Batch(r.Memory({"word": ["ab", "c"]}), 2, lod=["word"])
    assert batch["word"] == ["ab", "c"]
    assert batch["word_lod"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("column", "options", "advice"),
    [
        ([[np.zeros((4, 2)), np.zeros((6, 2))]] * 2, {"pad": True}, "lod or lists"),
        ([[[1], [2, 3]]] * 2, {}, "lod or lists"),
        ([np.zeros(2), np.zeros((2, 2))], {"pad": ["x"]}, "lists"),
        ([np.zeros((1, 2)), np.zeros((1, 3))], {"lod": ["x"]}, "lists"),
        ([np.zeros(2), np.zeros(3)], {}, "pad, lod or lists"),
    ],
)
def test_the_advice_works(column, options, advice):
    with pytest.raises(r.DataError, match=f"in batch's {advice} option"):
        batches(column, 2, **options)
    for option in advice.replace(" or", ",").split(", "):
        assert len(batches(column, 2, **{option: ["x"]})) == 1


def test_a_misspelt_field_in_pad_value_is_refused():
    with pytest.raises(r.ConfigError, match="Did you mean 'targets'"):
        list(r.Batch(r.Memory([{"targets": [1]}, {"targets": [1, 2]}]), 2, pad=True, pad_value={"target": -100}))


def test_a_collate_function_needs_its_own_generator_on_the_prefetch_thread():
    rows = r.Memory({"x": np.arange(4)})
    assert len(list(r.Prefetch(r.Batch(rows, 2, collate=drawn)))) == 2
    with pytest.raises(r.ConfigError, match=r"on prefetch's thread.*Let it take `rng`"):
        list(r.Prefetch(r.Batch(rows, 2, collate=ragged)))
