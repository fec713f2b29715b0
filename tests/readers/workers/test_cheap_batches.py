"""Workers make cheap batches many at a time. How many depends on timing, so nothing that a user sees may."""

import os

import numpy as np
import pytest

from feedline.readers import DataError
from feedline.registry import reader_main
from support import config_of, digests, needs, numbers, read

pytestmark = pytest.mark.timeout(60)
COUNT, LATE = 3001, 2500


def table(**columns):
    return {"row": np.arange(COUNT * 6).reshape(COUNT, 6), "name": [f"n{x}" for x in range(COUNT)], **columns}


def with_late(value, others):
    return [value if x == LATE else others for x in range(COUNT)]


def passes(config):
    with reader_main(config, "train") as reader:
        return [(digests(reader), reader.bad_samples, reader.notes) for _ in range(2)]


CAST = {"cast": {"dtype": "int32", "columns": ["value"]}}
CHAINS = {
    "regular": (table(), ["shuffle", {"cast": "int16"}, {"batch": 8}], {}),
    "a last batch that is dropped": (table(), [{"batch": {"batch_size": 8, "drop_last": True}}], {}),
    "shuffled batches": (table(), [{"batch": 8}, "shuffle"], {}),
    "batches of batches": (table(), [{"take": 2944}, {"batch": 8}, {"batch": 4}], {}),
    "one longer row": (table(value=with_late([1, 2, 3], [1])), [{"batch": {"batch_size": 8, "pad": ["value"]}}], {}),
    "one float": (table(value=with_late(0.5, 1)), [{"batch": 8}], {}),
    "one bad sample": (table(value=with_late("x", "1")), [CAST, {"batch": 8}], {"on_error": "replace"}),
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_batches_and_totals_are_those_of_no_workers(name):
    data, steps, keys = CHAINS[name]
    alone, together = (passes(config_of("memory", *steps, data=data, num_workers=n, **keys)) for n in (0, 2))
    assert together == alone
    assert sum(alone[0][1].values()) == (name == "one bad sample")


@pytest.mark.parametrize("between", [[], ["cache"]])
def test_notes_are_counted_once_also_beside_a_bad_sample(between):
    data = {"label": with_late("a" * 99, "ab?")}
    steps = {"encode_text": {"alphabet": "en", "unknown": "drop", "max_length": 9}}, *between, {"batch": 8}
    alone, together = (
        passes(config_of("memory", *steps, data=data, num_workers=n, on_error="replace")) for n in (0, 2)
    )
    # Behind a cache, a replacement's note is counted only if that sample has not been kept yet.
    assert [made[:2] for made in together] == [made[:2] for made in alone]
    assert sum(together[0][2].values()) in ((COUNT - 1, COUNT) if between else (COUNT,))


def test_every_batch_before_a_failure_is_delivered():
    config = config_of("memory", CAST, {"batch": 8}, data=table(value=with_late("x", "1")), num_workers=2)
    delivered = 0
    with reader_main(config, "train") as reader, pytest.raises(DataError, match=f"{LATE}"):
        for _ in reader:
            delivered += 1
    assert delivered == LATE // 8


@pytest.mark.parametrize("kind", ["map", pytest.param("torch_dataset", marks=needs("torch"))])
def test_a_users_code_sees_each_sample_once(tmp_path, kind):
    def logged(sample):
        with open(tmp_path / str(os.getpid()), "a") as log:
            print(sample["x"], file=log)
        return {"x": [1] * (1 + (sample["x"] == LATE))}

    class Logged:
        def __len__(self):
            return COUNT

        def __getitem__(self, x):
            return logged({"x": x})

    # Under `repeat`, the workers do not begin the next epoch early.
    steps = {"batch": {"batch_size": 8, "pad": True}}, {"multiprocess": 2}, {"repeat": 1}
    read(numbers(COUNT, {"map": logged}, *steps) if kind == "map" else config_of(kind, *steps, dataset=Logged()))
    logs = [path for path in tmp_path.iterdir() if path.name != str(os.getpid())]
    assert sorted(int(x) for path in logs for x in path.read_text().split()) == list(range(COUNT))


def test_writing_into_a_kept_batch_changes_no_other():
    batches = read(config_of("memory", {"cast": "int32"}, {"batch": 8}, data=table(), num_workers=2))
    for batch in batches[::2]:
        batch["row"][...] = -1
    expected = table()["row"]
    assert all((batches[n]["row"] == expected[8 * n : 8 * n + 8]).all() for n in range(1, len(batches), 2))
