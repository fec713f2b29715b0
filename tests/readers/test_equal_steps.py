import pytest

from feedline.registry import reader_main
from support import numbers, streamed_numbers, values


def fails_on_tens(sample):
    return {**sample, "inverse": 1 / (int(sample["x"]) % 10)}


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
def test_repeat_and_take_give_every_rank_the_same_number_of_batches(source, monkeypatch, caplog):
    """All bad and all filtered samples fall to rank 0."""
    dropping = [{"map": fails_on_tens}, {"filter": lambda sample: sample["x"] % 4}]
    config = source(37, "shard", "repeat", *dropping, {"batch": 4}, {"take": 6}, on_error="skip", num_workers=1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        with reader_main(config, "train") as reader:
            batches = values(reader)
            assert len(reader) == 6
        assert list(map(len, batches)) == [4] * 6
        assert all(x % 2 == rank and x % 4 and x % 10 for batch in batches for x in batch)
    assert "unequal" not in caplog.text
