"""Every decorator keeps the same guarantees: spec, length, one stream for any workers, and exact resuming."""

import numpy as np
import pytest

from feedline.readers import decorators
from feedline.registry import check_reader
from feedline.registry.names import BUILT_IN
from support import config_of, digests, read

COUNT = 23


def sample(number):
    return {"x": np.int64(number), "label": np.int64(number % 5 == 0), "tokens": np.arange(1 + number * 5 % 7)}


def generate():
    yield from map(sample, range(COUNT))


def not_third(row):
    return row["x"] % 3 != 1


def jitter(row, rng):
    return {**row, "noise": rng.random()}


def source(kind, *steps):
    if kind == "stream":
        return {"reader_function": generate, "decorators": list(steps)}
    first = [{"filter": {"function": not_third, "random": False}}] if kind == "lossy" else []
    return {"reader_function": "memory", "data": list(generate()), "decorators": [*first, *steps]}


def several(name, kind, *steps, **options):
    readers = [source("indexed", {"skip": 14}, "shuffle"), source(kind, *steps)]
    return {"reader_function": name, "readers": readers, **options}


RENAMED = {"rename": {"columns": {"x": "y", "label": "other", "tokens": "words"}}}
SECTIONS = {
    "balance": lambda kind: source(kind, {"balance": {"num_samples": 30}}),
    "batch": lambda kind: source(kind),
    "bucket": lambda kind: source(kind, jitter, {"bucket": {"batch_size": 3, "field": "tokens", "pool": 3}}),
    "cache": lambda kind: source(kind, "shuffle", {"cast": "int16"}, "cache"),
    "cast": lambda kind: source(kind, {"cast": "float32"}),
    "concat": lambda kind: several("concat", kind, padding=[{"x": -1, "label": 0, "tokens": [7]}]),
    "filter": lambda kind: source(kind, {"filter": lambda row, rng: rng.random() < 0.7}),
    "map": lambda kind: source(
        kind, {"map": {"function": divmod, "input_columns": ["label", "x"], "output_columns": ["a", "b"]}}
    ),
    "mix": lambda kind: several("mix", kind, weights=[1, 2]),
    "mix with a size": lambda kind: several("mix", kind, "repeat", num_samples=40),
    "on_error": lambda kind: source(kind, lambda row: {**row, "z": 1 // int(row["x"] % 9)}, {"on_error": "skip"}),
    "pack": lambda kind: source(kind, {"pack": {"length": 5, "fields": ["tokens"], "pool": 8}}),
    "prefetch": lambda kind: source("indexed" if kind == "stream" else kind, {"multiprocess": 0}, "prefetch"),
    "rename": lambda kind: source(kind, RENAMED),
    "repeat": lambda kind: source(kind, "shuffle", {"repeat": 2}),
    "repeat without end": lambda kind: source(kind, "shuffle", "repeat", {"shuffle": 8}),
    "select": lambda kind: source(kind, {"select": ["tokens", "x"]}),
    "shard": lambda kind: source(kind, {"shard": {"num_shards": 2, "shard_id": 1}}),
    "shuffle": lambda kind: source(kind, {"shuffle": 8}),
    "skip": lambda kind: source(kind, {"skip": 5}),
    "split": lambda kind: source(kind, {"split": {"fraction": 0.25}}),
    "take": lambda kind: source(kind, "shuffle", {"take": 11}),
    "zip": lambda kind: {**several("zip", kind, RENAMED), "paired": False},
}
CASES = [(n, kind) for n in SECTIONS for kind in ("indexed", "stream", "lossy") if (n, kind) != ("balance", "stream")]


def config(name, kind, *last):
    section = SECTIONS[name](kind)
    finish = [] if name == "bucket" else [jitter, {"batch": {"batch_size": 4, "pad": True}}]
    return {"TrainReader": {**section, "decorators": [*section.get("decorators", ()), *finish, *last]}}


def test_no_decorator_is_left_out():
    with_files = {"multi_scale", "read_file", "resize_for_batch"}  # Their own tests call check_reader.
    assert {
        name for name, step in BUILT_IN.items() if step.__name__ in decorators.__all__
    } <= SECTIONS.keys() | with_files


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(("name", "kind"), CASES)
@pytest.mark.slow
def test_conformance(name, kind):
    check_reader(config(name, kind), workers=(2,), max_batches=20)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.slow
def test_spawned_workers_give_the_same_batches():
    """All cases in one chain, since starting a worker this way is slow."""
    fold = lambda batch: {"digest": digests([batch])[0]}  # noqa: E731
    readers = [config(name, kind, {"take": 3}, fold)["TrainReader"] for name, kind in CASES]
    spawned = {"multiprocess": {"num_workers": 1, "start_method": "spawn"}}
    expected = read(config_of("concat", readers=readers))
    assert len(expected) > 2 * len(CASES)
    assert read(config_of("concat", spawned, readers=readers)) == expected
