"""A state survives other ranks, batch sizes, steps and weights, and no resume prepares the run again."""

import gzip
import itertools
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from feedline import reader_main
from feedline import readers as r
from feedline.readers.state import after_epoch
from support import config_of, numbers, read, streamed_numbers, values

SIZES = [37, 101, 12]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corpus(number, kind, prepared=None):
    """Its rows are 1000 * number and up."""
    ids = np.arange(SIZES[number]) + 1000 * number
    if kind == "indexed":
        return {"reader_function": "memory", "data": {"x": ids}}
    if kind == "stream":
        Path(f"{number}.jsonl.gz").write_bytes(gzip.compress(b"".join(b'{"x": %d}\n' % x for x in ids), mtime=0))
        return {"reader_function": "jsonl", "path": f"{number}.jsonl.gz", "decorators": [{"shuffle": 5}]}

    def document(sample):
        prepared.append(1)
        return {"x": [sample["x"]]}

    steps = [
        "shuffle",
        {"map": {"function": document, "random": False}},
        {"pack": {"length": 1, "pool": 4, "fields": "x"}},
    ]
    return {"reader_function": "memory", "data": {"x": ids}, "decorators": steps}


def flat(batches):
    return [int(x) for batch in batches for x in np.ravel(batch["x"])]


def saved(reader):
    return json.loads(json.dumps(reader.state_dict()))


def assert_used_up_in_turn(seen):
    for number, size in enumerate(SIZES):
        counts = Counter(x for x in seen if x // 1000 == number)
        assert max(counts.values(), default=0) - min(counts[1000 * number + at] for at in range(size)) <= 1


def shard(ranks, rank):
    return {"shard": {"num_shards": ranks, "shard_id": rank}}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["indexed", "stream", "packed"])
def test_ranks_batch_size_steps_and_weights_change_at_random_places(kind, seed):
    chance, state, seen, prepared = random.Random(seed), None, [], []
    settings = {"ranks": 2, "batch": 3, "steps": 8, "weights": [1, 1, 1]}
    for _ in range(7):
        readers = [corpus(number, kind, prepared) for number in range(3)]
        length = {} if kind == "indexed" else {"num_samples": 50}
        holders, drawn = [], []
        for rank in range(settings["ranks"]):
            steps = [
                "repeat",
                shard(settings["ranks"], rank),
                {"batch": settings["batch"]},
                {"take": settings["steps"]},
            ]
            holders.append(
                reader_main(config_of("mix", *steps, readers=readers, weights=settings["weights"], **length), "train")
            )
        count = chance.choice([settings["steps"], chance.randrange(1, 20)])
        for holder in holders:
            prepared.clear()
            if state is not None:
                holder.load_state_dict(state)
            epochs = itertools.chain.from_iterable(itertools.repeat(holder))
            drawn += flat(itertools.islice(epochs, count))
            assert len(prepared) < count * settings["batch"] * settings["ranks"] + 160 * (
                count // settings["steps"] + 2
            )
        state = saved(chance.choice(holders))
        seen += drawn
        assert_used_up_in_turn(seen)
        for number, weight in enumerate(settings["weights"]):
            own = sum(x // 1000 == number for x in drawn)
            assert abs(own - len(drawn) * weight / sum(settings["weights"])) < 16 and (weight or not own)
        other = {
            "ranks": chance.randrange(1, 5),
            "batch": chance.randrange(1, 6),
            "steps": chance.randrange(3, 12),
            "weights": [chance.randrange(kind == "indexed", 5), 1, chance.randrange(1, 9)],
        }
        settings.update(chance.sample(sorted(other.items()), chance.randrange(5)))


@pytest.mark.parametrize("make", [numbers, streamed_numbers])
@pytest.mark.parametrize("more", [[], [{"take": 100}]])
def test_a_step_holds_the_same_samples_on_any_number_of_ranks(make, more):
    def steps(ranks, state=None):
        found = []
        for rank in range(ranks):
            reader = reader_main(
                make(60, "shuffle", shard(ranks, rank), {"batch": {"global_batch_size": 12}}, *more), "train"
            )
            if state:
                reader.load_state_dict(state)
            found.append([(batch["x"].tolist(), saved(reader)) for batch in reader])
        return [sorted(x for part, _ in parts for x in part) for parts in zip(*found, strict=True)], found[-1][1][1]

    expected, state = steps(2)
    assert len(expected) == 5 and steps(1)[0] == steps(4)[0] == expected
    assert steps(3, state)[0] == expected[2:]
    with pytest.raises(r.ConfigError, match="cannot be divided among 5 shards"):
        steps(5)


def test_a_global_batch_over_row_groups_is_the_same_on_any_number_of_ranks(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"x": list(range(96))}), tmp_path / "x.parquet", row_group_size=8)

    def part(*ranks):
        steps = ["shuffle", shard(*ranks), {"batch": {"global_batch_size": 6}}]
        return values(read(config_of("parquet", *steps, path=tmp_path / "x.parquet")))

    assert [sorted(a + b) for a, b in zip(part(2, 0), part(2, 1), strict=True)] == list(map(sorted, part(1, 0)))


@pytest.mark.parametrize("steps", [[], ["repeat", {"take": 70}], [{"repeat": 2}], ["shuffle"]])
@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_mix_uses_a_reader_up_across_passes_and_epochs(kind, steps):
    config = config_of("mix", *steps, readers=[corpus(n, kind) for n in range(3)], weights=[2, 1, 4], num_samples=45)
    reader, seen = reader_main(config, "train"), []
    for _ in range(9):
        state = saved(reader)
        seen += (epoch := flat(reader))
        assert_used_up_in_turn(seen)
    fresh, jumping = reader_main(config, "train"), reader_main(config, "train")
    fresh.load_state_dict(state)
    jumping.epoch = 8
    assert flat(fresh) == flat(jumping) == epoch


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_weights_follow_a_schedule_across_epochs(kind):
    weights = {"by_sample": {0: [3, 1, 0], "100": [0, 1, 1]}}
    reader = reader_main(
        config_of("mix", readers=[corpus(n, kind) for n in range(3)], weights=weights, num_samples=80), "train"
    )
    sources = [x // 1000 for _ in range(3) for x in flat(reader)]
    assert Counter(sources[:100]) == {0: 75, 1: 25} and Counter(sources[100:]) == {1: 70, 2: 70}


@pytest.mark.parametrize(
    "weights", [{"by_sample": {5: [1, 1]}}, {"by_step": {0: [1, 1]}}, {"by_sample": {0: [1]}}, {"by_sample": {0: 1}}]
)
def test_a_wrong_schedule_is_refused(weights):
    with pytest.raises(r.ConfigError, match="weights"):
        r.Mix([r.Memory({"x": [1]}), r.Memory({"x": [2]})], weights)


def test_the_totals_count_each_readers_tokens():
    readers = [{"reader_function": "memory", "data": {"input_ids": np.ones((50, 8), int)}}] * 2
    reader = reader_main(config_of("mix", {"batch": 10}, readers=readers, weights=[4, 1]), "train")
    list(reader)
    assert reader.notes == {"token from reader 0 of mix": 640, "token from reader 1 of mix": 160}


@pytest.mark.parametrize("name", ["corpus.jsonl", "corpus.jsonl.gz"])
@pytest.mark.parametrize("packed", [False, True])
def test_epochs_of_fixed_length_go_on_through_the_corpus(tmp_path, name, packed):
    lines = "".join(json.dumps({"x": [n]}) + "\n" for n in range(100)).encode()
    (tmp_path / name).write_bytes(gzip.compress(lines) if name.endswith("gz") else lines)
    steps = ["repeat", *[{"pack": {"length": 2, "fields": "x", "pool": 6}}] * packed, {"batch": 5}, {"take": 3}]
    config = config_of("jsonl", *steps, path=tmp_path / name)
    seen, state = [], None
    for epoch in range(8):
        reader = reader_main(config, "train")
        if state is not None:
            reader.load_state_dict(state)
        seen += flat(itertools.islice(reader, 3) if epoch % 2 else reader)
        state = after_epoch(saved(reader))
    assert seen == [n % 100 for n in range(240 if packed else 120)]
    evaluation = reader_main({"EvalReader": config["TrainReader"]}, "eval")
    assert flat(evaluation) == flat(evaluation)


@pytest.mark.parametrize("where", ["shard", "mix", "concat", "shuffle"])
def test_resuming_after_pack_prepares_only_the_last_pools(where):
    prepared = []
    packed = corpus(1, "packed", prepared)
    packed["decorators"].insert(1, {"repeat": 12})
    later = {"shard": [shard(3, 1)], "shuffle": [{"shuffle": 8}]}.get(where, [])
    config = config_of("mix" if where == "mix" else "concat", *later, {"batch": 2}, readers=[packed, packed])
    old, new = reader_main(config, "train"), reader_main(config, "train")
    list(itertools.islice(old, 350))
    state, expected = saved(old), [old.read_next() for _ in range(3)]
    prepared.clear()
    new.load_state_dict(state)
    assert flat(itertools.islice(new, 3)) == flat(expected) and len(prepared) < 200


def test_what_cannot_go_on_names_the_way():
    def opened(ranks=2, weights=(1, 1), batch=2):
        readers = [{"reader_function": "memory", "data": {"x": [[n]] * 50}} for n in (1, 2)]
        steps = [shard(ranks, 0), "repeat", {"pack": {"length": 2, "fields": "x"}}, {"batch": batch}, {"take": 9}]
        return reader_main(config_of("mix", *steps, readers=readers, weights=list(weights)), "train")

    old = opened()
    old.read_next()
    state, rest = saved(old), flat(iter(old.read_next, None))
    for other in (opened(ranks=3), opened(weights=(1, 2))):
        with pytest.raises(r.StateError, match="token files"):
            other.load_state_dict(state)
    larger = opened(batch=4)
    larger.load_state_dict(state)
    assert flat(larger)[: len(rest)] == rest
    with pytest.raises(r.StateError, match="token files"):
        opened(ranks=3).load_state_dict(saved(old))


def test_between_epochs_a_transform_may_change_and_the_order_may_not():
    def opened(dtype, buffer=8):
        return reader_main(numbers(6, {"shuffle": buffer}, {"cast": dtype}, {"batch": 2}), "train")

    old, new = opened("int32"), opened("int16")
    old.read_next()
    with pytest.raises(r.StateError, match="Cast"):
        new.load_state_dict(saved(old))
    list(iter(old.read_next, None))
    new.load_state_dict(saved(old))
    assert new.epoch == 1
    with pytest.raises(r.StateError, match="buffer_size was 8 and is 9"):
        opened("int32", 9).load_state_dict(saved(old))


@pytest.mark.parametrize("make", [numbers, streamed_numbers])
def test_a_state_without_a_lone_shard_loads_with_one(make):
    old = reader_main(make(9, "shuffle", {"batch": 2}), "train")
    old.read_next()
    new = reader_main(make(9, "shuffle", {"shard": {"num_shards": 1}}, {"batch": 2}), "train")
    new.load_state_dict(saved(old))
    assert flat(new) == flat(iter(old.read_next, None))


@pytest.mark.parametrize("form", [lambda s: s, lambda s: ["a", f"https://host/x?signature={s}"], lambda s: {"key": s}])
def test_no_secret_is_in_a_state_or_in_its_refusal(form):
    def fetch(token, pages=1):
        yield {"x": 1}

    def opened(secret, **more):
        return reader_main(config_of("generator", function=fetch, options={"token": form(secret), **more}), "train")

    state = saved(opened("hunter2"))
    assert "hunter2" not in json.dumps(state)
    opened("hunter2").load_state_dict(state)
    state["chain"][0]["options"] = {"token": form("hunter2")}  # As earlier releases saved it.
    opened("hunter2").load_state_dict(state)
    with pytest.raises(r.StateError, match="options has changed") as refusal:
        opened("hunter3", pages=2).load_state_dict(state)
    assert "hunter" not in str(refusal.value)


def test_hydras_lists_count_as_lists():
    create = pytest.importorskip("omegaconf").OmegaConf.create

    def opened(fields):
        return r.ReaderHolder(r.Batch(r.Memory({"x": [1], "y": [2]}), 1, lists=fields))

    state = saved(opened(create(["x"])))
    opened(["x"]).load_state_dict(state)
    with pytest.raises(r.StateError):
        opened(create(["y"])).load_state_dict(state)
