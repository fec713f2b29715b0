import itertools

import numpy as np
import pytest

from feedline.readers import ConfigError, DataError, PooledDecorator
from feedline.registry import check_reader, reader_main
from support import config_of, digests, numbers, read, streamed_numbers, values

SIZES = np.random.default_rng(0).integers(0, 20, 70)
#: Token 1000 * d + n is the n-th of document d. The first token is 0, like the padding.
DOCUMENTS = [1000 * number + np.arange(size) for number, size in enumerate(SIZES)]


def packed(documents, *after, before=(), **options):
    return config_of("memory", *before, {"pack": options}, *after, data={"input_ids": documents})


def segments(rows, field="input_ids"):
    return [
        row[field][row["segment_ids"] == n].tolist() for row in rows for n in range(1, row["segment_ids"].max() + 1)
    ]


def test_a_document_continues_in_the_next_row(caplog):
    rows = read(packed([[1, 2, 3], [], [4, 5, 6, 7, 8, 9], [0]], length=4, pad_value=77, labels=True))
    assert values(rows, "input_ids") == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 0, 77, 77]]
    assert values(rows, "segment_ids") == [[1, 1, 1, 2], [1, 1, 1, 1], [1, 2, 0, 0]]
    assert values(rows, "position_ids") == [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 0, 0]]
    assert values(rows, "labels") == [[-100, 2, 3, -100], [-100, 6, 7, 8], [-100] * 4]
    assert "1 x empty document" in caplog.text


@pytest.mark.parametrize("pool", [1, 16, 1024])
@pytest.mark.parametrize("length", [1, 8, 500])
@pytest.mark.parametrize("whole", [False, True])
def test_each_token_comes_once(pool, length, whole):
    rows = read(packed(DOCUMENTS, length=length, pool=pool, whole=whole))
    found = segments(rows)
    assert [token for part in (sorted(found) if whole else found) for token in part] == list(np.concatenate(DOCUMENTS))
    assert all(len({token // 1000 for token in part}) == 1 for part in found)
    assert segments(rows, "position_ids") == [list(range(len(part))) for part in found]
    if whole:
        assert len(found) == np.ceil(SIZES / length).sum()
    else:
        assert len(rows) == sum(np.ceil(SIZES[at : at + pool].sum() / length) for at in range(0, 70, pool))


def test_whole_documents_fill_their_rows():
    assert len(read(packed(DOCUMENTS, length=32, whole=True))) <= np.ceil(SIZES.sum() / 32) + 1


def test_dropped_tokens_are_counted(caplog):
    rows = read(packed(DOCUMENTS, length=16, pool=30, drop_last=True))
    assert all(row["segment_ids"].all() for row in rows)
    assert f"{SIZES.sum() - 16 * len(rows)} x token dropped" in caplog.text


def test_fields_are_packed_side_by_side():
    sample = {"input_ids": np.uint16([5, 6]), "labels": [-100, 6], "weight": [0.5, 1.0], "url": "left out"}
    [row] = read(config_of("memory", {"pack": 3}, data=[sample]))
    assert list(row) == ["input_ids", "labels", "position_ids", "segment_ids"]
    assert row["labels"].tolist() == [-100, 6, -100]
    step = {"pack": {"length": 3, "fields": ["input_ids", "weight"], "pad_value": {"weight": -1}}}
    config = config_of("memory", step, data=[sample])
    assert values(read(config), "weight") == [[0.5, 1, -1]]
    check_reader(config, workers=[])


@pytest.mark.parametrize(
    "wrong", [{"input_ids": "text"}, {"input_ids": [[1]]}, {"input_ids": [1], "labels": [1, 2]}, {}]
)
def test_what_cannot_be_packed_is_named(wrong):
    data = [{"input_ids": [1], "labels": [1]}, {"labels": [1], **wrong}]
    with pytest.raises(DataError, match=r"memory sample 1: 'input_ids' is"):
        read(config_of("memory", {"pack": 3}, data=data))


@pytest.mark.parametrize("whole", [False, True])
def test_resuming_at_any_row_reads_only_its_pool_and_the_next(whole):
    loaded = []

    def watch(sample):
        loaded.append(1)
        return sample

    config = packed(DOCUMENTS * 2, before=["shuffle", watch], length=32, pool=10, whole=whole)
    with reader_main(config, "train") as reader:
        run = [(row, reader.state_dict()) for row in reader]
        for (_, state), (row, _) in itertools.pairwise(run[:-1]):
            loaded.clear()
            reader.load_state_dict(state)
            assert digests([reader.read_next()]) == digests([row])
            assert len(loaded) <= 32


def test_ranks_take_equal_steps_and_resume_far_into_a_run():
    for rank in range(2):
        before = ["shuffle", {"shard": {"num_shards": 2, "shard_id": rank}}, "repeat"]
        config = packed(DOCUMENTS, {"batch": 4}, {"take": 25}, before=before, length=8, pool=16)
        with reader_main(config, "train") as reader:
            assert len(reader) == len(list(reader)) == 25
    check_reader(config, workers=[2])


def test_resuming_a_repeated_stream_reads_no_earlier_pass():
    passes = []

    def documents():
        passes.append(1)
        yield from ({"input_ids": ids} for ids in DOCUMENTS)

    config = config_of(documents, "repeat", {"pack": {"length": 16, "pool": 8}}, {"batch": 4}, {"take": 200})
    with reader_main(config, "train") as unbroken, reader_main(config, "train") as resumed:
        list(itertools.islice(unbroken, 150))
        resumed.load_state_dict(unbroken.state_dict())
        expected = digests([unbroken.read_next()])
        assert len(passes) > 10
        passes.clear()
        assert digests([resumed.read_next()]) == expected
        assert len(passes) <= 2


class Pairs(PooledDecorator):
    def __init__(self, source, pool=6):
        self.pool = pool

    def regroup(self, samples, rng):
        order = rng.permutation([sample["x"] for sample in samples])
        return [{"x": pair, "noise": np.random.rand()} for pair in order[: len(order) // 2 * 2].reshape(-1, 2)]


def odd(sample):
    return sample["x"] % 2


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
def test_a_users_pools_hold_a_fixed_number_of_rows(source):
    pairs = np.array(values(read(source(50, {"filter": odd}, Pairs))))
    assert np.sort(pairs.reshape(4, 6)).ravel().tolist() == list(range(1, 48, 2))
    check_reader(source(50, {"filter": odd}, Pairs, {"batch": 2}), workers=[2])


def test_a_failure_comes_after_the_pools_before_it():
    rows = []
    with pytest.raises(ZeroDivisionError, match="sample 40"):
        for row in reader_main(numbers(99, lambda s: {"x": int(s["x"]) + 0 // (int(s["x"]) - 40)}, Pairs), "train"):
            rows.append(row)
    assert len(rows) == 18


@pytest.mark.parametrize("made", [None, [1], {"x": 1}])
def test_regroup_must_make_rows(made):
    step = type("Wrong", (PooledDecorator,), {"regroup": lambda self, samples, rng: made})
    with pytest.raises(ConfigError, match=r"Wrong.* must"):
        read(numbers(3, step))


def test_named_fields_keep_the_sources_labels():
    data = [{"ids": [1, 2, 3], "labels": [-100, -100, 3]}]
    rows = read(config_of("memory", {"pack": {"length": 4, "fields": ["ids"], "labels": True}}, data=data))
    assert values(rows, "labels") == [[-100, -100, 3, -100]]


def test_unsigned_ids_beside_signed_ones_stay_whole():
    [row] = read(packed([np.uint64([2**24 + 1]), np.int64([2**24 + 3, 0])], length=3))
    assert row["input_ids"].dtype == np.int64 and row["input_ids"].tolist() == [2**24 + 1, 2**24 + 3, 0]
