"""Random chains of decorators against the same operations on plain lists."""

import itertools
import json
import random

import pytest

from feedline import readers as r
from feedline.readers.engine.chain import walk
from feedline.readers.engine.randomness import Epoch
from support import values


def source(chance):
    first, count = chance.randrange(1000), chance.choice([1, 2, 7, 20, 45, 70])
    rows = list(range(first, first + count))
    if chance.random() < 0.6:
        return r.Memory({"x": rows}), rows
    return r.Generator(lambda: ({"x": x} for x in rows)), rows


def grow(chance, reader, rows, depth):
    """One more step on both."""
    n = chance.choice([1, 2, 3, 5, 33])
    steps = ["filter", "map", "repeat", "endless", "take", "skip", "shard", "prefetch", "cache", "cast"]
    match chance.choice(steps + ["concat", "zip"] * (depth < 2)):
        case "filter":
            return r.Filter(reader, lambda s: s["x"] % (n + 1), random=False), [x for x in rows if x % (n + 1)]
        case "map":
            return r.Map(reader, lambda x: x + n, random=False, input_columns="x"), [x + n for x in rows]
        case "repeat":
            return r.Repeat(reader, n % 3 + 1), rows * (n % 3 + 1)
        case "endless" if rows:
            return r.Take(r.Skip(r.Repeat(reader), n), 50, "eval"), list(
                itertools.islice(itertools.cycle(rows), n, n + 50)
            )
        case "take":
            return r.Take(reader, n * 4), rows[: n * 4]
        case "skip":
            return r.Skip(reader, n), rows[n:]
        case "shard" if not reader.lossy:
            return r.Shard(reader, 2, n % 2), rows[n % 2 :: 2]
        case "prefetch" if all(step.upstream or step.indexed for step in walk(reader)):
            return r.Prefetch(reader, n), rows
        case "cache" if all(step.deferred and not isinstance(step, (r.Zip, r.Cache)) for step in walk(reader)):
            return r.Cache(reader), rows
        case "cast":
            return r.Cast(r.Cast(reader, "int32"), "int64"), rows
        case "concat":
            other, more = chain(chance, depth + 1)
            return r.Concat([reader, other]), rows + more
        case "zip" if not reader.lossy:
            other, more = chain(chance, depth + 1)
            if not other.lossy:
                pairs = r.Zip([reader, r.Rename(other, {"x": "y"})])
                summed = r.Map(
                    pairs, lambda x, y: x + 2 * y, random=False, input_columns=["x", "y"], output_columns="x"
                )
                return summed, [x + 2 * y for x, y in zip(rows, more, strict=False)]
    return reader, rows


def chain(chance, depth=0):
    reader, rows = source(chance)
    for _ in range(chance.randrange(6 - 2 * depth)):
        reader, rows = grow(chance, reader, rows, depth)
    return reader, rows


def check_resuming(reader, expected, chance):
    for cut in {chance.randrange(len(expected)) for _ in range(3)}:
        first, second = r.ReaderHolder(reader), r.ReaderHolder(reader)
        assert values(itertools.islice(first, cut)) == expected[:cut]
        state = json.dumps(first.state_dict())
        first.reinit()
        second.load_state_dict(json.loads(state))
        assert values(second) == expected[cut:]


def opened(reader, seed):
    return r.Multiprocess(reader, 2) if seed % 10 == 0 else reader


@pytest.mark.parametrize("seed", range(120))
def test_a_chain_equals_its_model(seed):
    chance = random.Random(seed)
    rows = []
    while not rows:
        reader, rows = chain(chance)
    size, repeats, most = chance.choice([1, 3, 8]), chance.choice([1, 2]), chance.choice([2, 10, 1000])
    reader = opened(r.Take(r.Repeat(r.Batch(reader, size), repeats), most), seed)
    expected = ([rows[at : at + size] for at in range(0, len(rows), size)] * repeats)[:most]
    with r.ReaderHolder(reader) as holder:
        assert values(holder) == values(holder) == expected
        if all(step.indexed and not step.lossy for step in walk(reader)):
            assert len(holder) == len(expected)
        assert reader.row_count(Epoch()) in (None, len(expected))
        check_resuming(reader, expected, chance)


@pytest.mark.parametrize("seed", range(24))
def test_a_chain_in_random_order_has_its_models_samples(seed):
    chance = random.Random(f"order {seed}")
    rows, more = [], []
    while not rows or not more:
        (reader, rows), (other, more) = chain(chance), chain(chance, 1)
    if reader.indexed and other.indexed and not reader.lossy and not other.lossy:
        reader = r.Mix([reader, other], [len(rows), len(more)])
    elif any(step.traits.reads_ahead for part in (reader, other) for step in walk(part)):
        reader = r.Concat([reader, other])
    else:
        reader = r.Shuffle(r.Concat([reader, other]), 16)
    reader = r.Repeat(reader, 2)
    reader = r.Bucket(reader, 3, "x", pool=chance.choice([1, 4])) if seed % 3 else r.Batch(reader, 3)
    reader = opened(r.Take(reader, 10_000), seed)
    with r.ReaderHolder(reader) as holder:
        batches = values(holder)
        assert sorted(itertools.chain(*batches)) == sorted(2 * (rows + more))
        check_resuming(reader, batches, chance)
