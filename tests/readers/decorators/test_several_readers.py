"""concat, zip and mix."""

import os
from collections import Counter

import pytest

from feedline.readers import ConfigError, DataError, FileReader
from feedline.registry import reader_main
from support import config_of, read, values


def listed(rows, *steps, field="x", **keys):
    return {"reader_function": "memory", "data": {field: list(rows)}, "decorators": list(steps), **keys}


def streamed(rows, *steps, field="x"):
    return {"reader_function": "generator", "function": lambda: ({field: x} for x in rows), "decorators": list(steps)}


kinds = pytest.mark.parametrize("kind", [listed, streamed])


def test_readers_nest_in_yaml(tmp_path):
    (tmp_path / "nested.yml").write_text("""
TrainReader:
  reader_function: zip
  readers:
    - reader_function: concat
      readers:
        - {reader_function: memory, data: {x: [1, 2]}}
        - {reader_function: memory, data: {z: [3]}, decorators: [rename: {columns: {z: x}}]}
    - {reader_function: memory, data: {y: [a, b]}, decorators: [repeat]}
  decorators: [batch: 3]
  num_workers: 1
""")
    [batch] = read(tmp_path / "nested.yml")
    assert (batch["x"].tolist(), batch["y"]) == ([1, 2, 3], ["a", "b", "a"])


@kinds
def test_padding_evens_out_shards_and_takes_the_real_dtypes(kind):
    readers = [kind(range(3), {"cast": "int16"}), listed([7, 8], {"cast": "int16"})]
    shards = [
        read(config_of("concat", {"shard": {"num_shards": 3, "shard_id": n, "remainder": "keep"}}, {"batch": 9},
                       readers=readers, padding=[{"x": -1}]))[0]
        for n in range(3)
    ]  # fmt: skip
    assert values(shards) == [[0, 7], [1, 8], [2, -1]]
    assert shards[2]["x"].dtype == "int16"


@kinds
def test_a_dropped_sample_takes_its_partner_out_of_zip(kind):
    readers = [
        kind(range(9), {"filter": lambda sample: sample["x"] % 2}),
        listed(range(8), lambda sample: {**sample, "z": 1 / (sample["y"] - 3)}, field="y"),
    ]
    samples = read(config_of("zip", readers=readers, on_error="skip"))
    assert values(samples) == values(samples, "y") == [1, 5, 7]


def test_replace_beside_zip_keeps_pairs_together():
    readers = [listed(range(8)), listed(range(8), lambda sample: {**sample, "z": 1 / (sample["y"] - 3)}, field="y")]
    samples = read(config_of("zip", readers=readers, on_error="replace"))
    assert len(samples) == 8
    assert values(samples) == values(samples, "y")


def test_shuffles_inside_zip_are_unrelated_and_one_after_it_keeps_pairs():
    inside = read(
        config_of("zip", paired=False, readers=[listed(range(20), "shuffle"), listed(range(20), "shuffle", field="y")])
    )
    assert values(inside) != values(inside, "y")
    after = read(config_of("zip", "shuffle", readers=[listed(range(20)), listed(range(20), field="y")]))
    assert values(after) == values(after, "y") != list(range(20))


def test_mix_gives_indexed_readers_exact_shares():
    readers = [listed(range(100)), listed(range(100, 110)), listed([-1])]
    with reader_main(config_of("mix", readers=readers, weights=[1, 3, 0], num_samples=80), "train") as reader:
        assert len(reader) == 80
        first, second = values(reader), values(reader)
    times = Counter(first)
    assert [times[x] for x in range(100, 110)] == [6] * 10
    assert sorted(times[x] for x in range(100)) == [0] * 80 + [1] * 20
    assert set(first) != set(second)
    assert {x < 100 for x in first[:20]} == {x < 100 for x in first[-20:]} == {True, False}


def test_mix_draws_from_streams_until_each_is_used_up():
    found = values(read(config_of("mix", readers=[streamed(range(500)), streamed([-1, -2])], weights=[1, 3])))
    assert [x for x in found if x >= 0] == list(range(500))
    assert found[-1] == 499
    assert sum(x < 0 for x in found) / len(found) == pytest.approx(0.75, abs=0.04)


@kinds
def test_an_empty_reader_in_mix_is_an_error(kind):
    with pytest.raises(DataError, match="Reader 1 of mix has no samples"):
        read(config_of("mix", readers=[listed([1]), kind([])]))


@pytest.mark.parametrize("name", ["concat", "mix"])
@pytest.mark.parametrize(("other", "shown"), [(listed([1], field="y"), "absent"), (listed([1.5]), "float")])
@pytest.mark.parametrize("workers", [0, 1])
def test_readers_that_take_turns_must_agree(name, other, shown, workers):
    message = f"'x' is int64.* in reader 0, but {shown}.* in reader 1"
    config = config_of(name, readers=[listed(range(99)), other], on_error="skip", num_workers=workers)
    with reader_main(config, "train") as reader, pytest.raises(ConfigError, match=message):
        reader.read_next()
    reader = reader_main(config_of(name, readers=[streamed([1]), other]), "train")
    with pytest.raises(ConfigError, match=message):
        _ = reader.spec


def test_comparing_readers_takes_nothing_from_a_generator():
    once = iter(range(20))
    assert values(read(config_of("concat", readers=[listed([-1]), streamed(once)]))) == list(range(-1, 20))


def test_first_samples_that_show_nothing_are_no_mismatch():
    def words(sample):
        return {"x": ["word"] * (1 // int(sample["x"]))}

    readers = [
        listed([1], words),
        listed([2], words),
        listed([0], words),
        listed([*[0] * 1100, 1], {"filter": {"function": lambda sample: sample["x"], "random": False}}, words),
    ]
    assert values(read(config_of("concat", readers=readers, on_error="skip"))) == [["word"], [], ["word"]]


def test_workers_do_not_inherit_what_comparing_opened():
    class Lazy(FileReader):
        opened_by = None

        def __len__(self):
            return 2

        def read(self, index):
            self.opened_by = self.opened_by or os.getpid()
            return {"x": self.opened_by}

    found = values(read(config_of("concat", readers=[{"reader_function": Lazy}] * 2, num_workers=1)))
    assert len(found) == 4 and os.getpid() not in found


@pytest.mark.parametrize(
    ("name", "readers", "options", "message"),
    [
        ("concat", [listed([1], "repeat"), listed([1])], {}, "can only come last"),
        ("concat", [listed([1], {"batch": 1}), listed([1])], {}, "all of the readers make batches"),
        ("concat", [listed([1])], {"padding": [{"y": 1}]}, r"exactly the fields \['x'\]"),
        ("concat", [listed([1])], {"padding": [{"x": "one"}]}, "must be int64"),
        ("zip", [listed([1]), listed([1])], {}, "Rename one"),
        ("zip", [listed([1], on_error="replace"), listed([1], field="y")], {}, "would pair the wrong samples"),
        ("mix", [listed([1])], {"weights": [1, 2]}, "1 readers, but 2 weights"),
        ("mix", [listed([1])], {"weights": [0]}, "not all 0"),
    ],
)
def test_mistakes(name, readers, options, message):
    with pytest.raises(ConfigError, match=message):
        read(config_of(name, readers=readers, **options))
