import itertools
import tracemalloc

import numpy as np
import pytest

from feedline.readers import Batch, Concat, Generator, Memory, ReaderHolder, Shard, StateError
from support import numbers, read, streamed_numbers, values


@pytest.mark.parametrize("remainder", ["pad", "drop", "keep"])
def test_a_stream_is_dealt_like_an_indexed_source(remainder):
    for count, ranks in itertools.product([7, 64, 65, 101], [1, 3, 5, 7]):
        for rank in range(ranks):
            step = {"shard": {"num_shards": ranks, "shard_id": rank, "remainder": remainder, "mask": "real"}}
            streamed, indexed = (read(source(count, step)) for source in (streamed_numbers, numbers))
            assert values(streamed, "real") == values(indexed, "real")
            assert values(row for row in streamed if row["real"]) == values(row for row in indexed if row["real"])


@pytest.mark.parametrize("remainder", ["pad", "drop"])
def test_the_other_ranks_records_are_not_held(remainder):
    source = Generator(lambda: ({"x": bytes(10_000)} for _ in range(10**6)))
    reader = ReaderHolder(Batch(Shard(source, 128, 5, remainder), 32))
    tracemalloc.start()
    try:
        reader.read_next()
        assert tracemalloc.get_traced_memory()[1] < 5 << 20  # All ranks' records are 40 MB.
    finally:
        tracemalloc.stop()


def source():
    return Memory({"x": np.arange(80)})


@pytest.mark.parametrize(
    "chain",
    [
        lambda *ranks: Shard(Shard(source(), 2, 0), *ranks),
        lambda *ranks: Shard(Shard(source(), *ranks), 2, 0),
        lambda *ranks: Concat([Shard(source(), 2, 0), Shard(source(), *ranks)]),
    ],
)
def test_with_two_shards_the_ranks_can_change_only_between_epochs(chain):
    def opened(size, rank):
        return ReaderHolder(Batch(chain(size, rank), 5))

    old, same = opened(2, 0), opened(2, 1)
    old.read_next()
    same.load_state_dict(old.state_dict())
    assert values(same) == values(opened(2, 1))[1:]
    with pytest.raises(StateError, match="end of an epoch"):
        opened(4, 0).load_state_dict(old.state_dict())
    list(old)
    more = opened(4, 0)
    more.load_state_dict(old.state_dict())
    assert values(more) == values(opened(4, 0))
