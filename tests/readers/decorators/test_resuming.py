"""Resuming where the cursor alone does not settle the place."""

import itertools
import json

import numpy as np
import pytest

from feedline import readers as r
from support import values


def rows(count=300):
    return r.Memory({"x": np.arange(count)})


def after(reader, count):
    """The state after some batches, and the next three."""
    holder = r.ReaderHolder(reader)
    for _ in range(count):
        holder.read_next()
    return json.loads(json.dumps(holder.state_dict())), values(holder.read_next() for _ in range(3))


def resumed(reader, state):
    holder = r.ReaderHolder(reader)
    holder.load_state_dict(state)
    return values(itertools.islice(holder, 3))


LATE = {
    "repeat": lambda s: r.Repeat(r.Batch(s, 4)),
    "take": lambda s: r.Take(r.Skip(r.Repeat(r.Batch(s, 4), 50), 2), 1000),
    "large take": lambda s: r.Take(r.Batch(r.Repeat(s), 4), 10**9),
    "two repeats": lambda s: r.Repeat(r.Repeat(r.Batch(s, 4), 2)),
    "bucket first": lambda s: r.Repeat(r.Bucket(s, 4, "x", pool=2)),
    "bucket last": lambda s: r.Bucket(r.Repeat(r.Take(s, 200)), 4, "x", pool=2),
    "prefetch": lambda s: r.Prefetch(r.Cast(r.Repeat(r.Batch(s, 4)), "int32")),
}


@pytest.mark.parametrize("count", [50, 140])  # A pass has 50 batches.
@pytest.mark.parametrize("chain", LATE)
def test_a_late_place_behind_a_filter_costs_little(chain, count):
    loaded = []

    def build():
        return LATE[chain](r.Filter(r.Shuffle(rows()), lambda s: loaded.append(1) or s["x"] % 3, random=False))

    state, expected = after(build(), count)
    loaded.clear()
    assert resumed(build(), state) == expected
    assert len(loaded) < 100
    del state["marks"]  # As earlier releases saved it.
    assert resumed(build(), state) == expected


def test_damaged_marks_are_refused():
    def build():
        return r.Repeat(r.Batch(r.Filter(rows(), lambda s: True), 4))

    state, _ = after(build(), 5)
    for places in ([[5, -1, 0]], [[6, 0, 20]], [[5]], [[]], [5]):
        with pytest.raises(r.StateError, match="damaged"):
            resumed(build(), {**state, "marks": {**state["marks"], "places": places}})


def test_take_counts_beyond_64_bits():
    def build():
        return r.Take(r.Batch(r.Filter(r.Repeat(rows()), lambda s: True), 2), 1 << 24)

    state, _ = after(build(), 1)
    state["cursor"] = (300 * 10**12 - 1) * ((1 << 24) + 1) + 1
    holder = r.ReaderHolder(build())
    holder.load_state_dict(state)
    assert holder.read_next()["x"].tolist() == [0, 1]
    assert resumed(build(), holder.state_dict()) == [[2, 3], [4, 5], [6, 7]]


def damaged(source, first, last):
    return r.Map(source, lambda s: {**s, "y": 1 / (not first <= s["x"] < last)}, random=False)


def streamed():
    return r.Generator(lambda: ({"x": x} for x in range(4000)))


@pytest.mark.parametrize(
    ("source", "action", "repeats"),
    [(lambda: rows(4000), "skip", 0), (lambda: rows(4000), "replace", 0), (streamed, "skip", 0), (streamed, "skip", 1)],
)
def test_a_bad_stretch_is_judged_with_what_came_before(source, action, repeats):
    def build(last):
        batches = r.Batch(r.OnError(damaged(source(), 1500, last), action, max_bad_share=0.2), 100)
        return r.Repeat(batches) if repeats else batches

    state, expected = after(build(1800), 14 + 37 * repeats)
    assert resumed(build(1800), state) == expected
    holder = r.ReaderHolder(build(4000))
    holder.load_state_dict(state)
    with pytest.raises(r.DataError, match="max_bad_share"):
        list(holder)


AHEAD = [r.Prefetch, lambda source: r.Multiprocess(source, 0)]


@pytest.mark.parametrize("ahead", AHEAD)
@pytest.mark.parametrize(
    "chain",
    [
        lambda ahead: r.Mix([ahead(rows()), rows(100)]),
        lambda ahead: r.Repeat(ahead(r.Filter(rows(), lambda s: s["x"] % 2, random=False)), 2),
    ],
)
def test_reading_ahead_that_changes_the_order_refuses_the_state(chain, ahead):
    for old, new in itertools.permutations([ahead, lambda source: source]):
        state, expected = after(chain(old), 20)
        with pytest.raises(r.StateError, match="prefetch or multiprocess before"):
            resumed(chain(new), state)
        del state["reads_ahead"]  # As earlier releases saved it.
        assert resumed(chain(old), state) == expected


@pytest.mark.parametrize("ahead", AHEAD)
def test_reading_ahead_is_refused_only_before_shuffle(ahead, caplog):
    state, expected = after(r.Shuffle(rows()), 20)
    assert resumed(ahead(r.Shuffle(rows())), state) == expected
    assert not caplog.text
    with pytest.raises(r.ConfigError, match="would mix only neighbours"):
        list(r.Shuffle(r.Cast(ahead(rows()), "int32"), 8))


def test_marks_of_another_rank_are_not_followed(monkeypatch):
    def build(rank):  # The generator picks its own share, and the shares differ in length.
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        return r.Batch(r.Repeat(r.Generator(lambda: ({"x": x} for x in range(10 + 3 * rank)))), 4)

    state, _ = after(build(0), 8)
    assert resumed(build(1), state) == after(build(1), 8)[1]


@pytest.mark.parametrize("steps", [lambda batches: r.Take(batches, 50), lambda batches: batches])
def test_a_place_in_a_pool_holds_for_its_own_shard_only(steps):
    def build(rank):
        documents = r.Memory([{"x": list(range(1 + number % 7))} for number in range(40)])
        packed = r.Pack(r.Repeat(r.Shard(documents, 2, rank)), 4, pool=8, fields="x")
        return steps(r.Batch(packed, 2))

    state, expected = after(build(0), 9)
    assert resumed(build(0), state) == expected
    with pytest.raises(r.StateError, match="not read equally far"):
        resumed(build(1), state)
