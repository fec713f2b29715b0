"""What users' checkpoints hold must go on loading. See tests/fixtures/states/README.md."""

import json

import pytest

from feedline import readers as r
from feedline.readers.adapters.state_files import StepSizes, read_state, write_state
from feedline.registry import reader_main
from records import write_tar
from support import ROOT, config_of, numbers, streamed_numbers, values

STORED = ROOT / "tests/fixtures/states"
BATCH = {"batch": 2}


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


def shard(number, count=2):
    return {"shard": {"num_shards": count, "shard_id": number}}


def not_fifth(sample):
    return sample["x"] % 5 != 0


def rest(config, state):
    with reader_main(config, "train") as reader:
        reader.load_state_dict(state)
        return values(reader)


def test_version_2():
    config = config_of("memory", "shuffle", {"batch": 2}, data={"x": list(range(8))})
    assert rest(config, stored("version_2")) == [[5, 4], [7, 1], [3, 6]]


def test_further_shards():
    state = stored("further_shards")
    assert rest(numbers(24, "shuffle", shard(1), shard(0), BATCH), state) == [[16, 23], [4, 17]]
    with pytest.raises(r.StateError, match="With several `shard` steps"):
        rest(numbers(24, "shuffle", shard(1), shard(0, 3), BATCH), state)


def test_marks_spare_the_earlier_passes():
    passes = []

    def generate():
        passes.append(1)
        return ({"x": x} for x in range(5))

    def passes_for(state):
        config = streamed_numbers(5, "shuffle", {"repeat": 3}, BATCH)
        config["TrainReader"]["function"] = generate
        passes.clear()
        assert rest(config, state) == [[3, 0], [0, 2], [4, 1], [3]]
        return len(passes)

    state = stored("marks")
    assert passes_for(state) < passes_for({key: value for key, value in state.items() if key != "marks"})


def test_reads_ahead():
    state = stored("reads_ahead")
    assert rest(numbers(8, "prefetch", "shuffle"), state) == [2, 6, 0, 5, 3]
    with pytest.raises(r.StateError, match="with prefetch or multiprocess"):
        rest(numbers(8, "shuffle"), state)


@pytest.mark.parametrize(("rank", "batches"), [(0, [[8, 11], [7, 3]]), (1, [[14, 4], [1, 6]])])
def test_ranks(rank, batches, monkeypatch):
    monkeypatch.setattr("feedline.readers.state.format.group_ranks", lambda: (rank, 2))
    assert rest(numbers(16, "shuffle", shard(rank), {"filter": not_fifth}, BATCH), stored("ranks")) == batches


def test_unusable():
    with pytest.raises(r.StateError, match="cannot be loaded: Accelerate's DataLoader had read ahead"):
        rest(numbers(8, "shuffle", BATCH), stored("unusable"))


@pytest.mark.parametrize(("rank", "batches"), [(0, [[7, 3]]), (1, [[1, 6]])])
def test_the_trainers_files(rank, batches, tmp_path):
    config, sizes = numbers(16, "shuffle", shard(rank), BATCH), StepSizes(ranks=2, accumulation=3)
    reader = reader_main(config, "train")
    state = read_state(STORED, rank, sizes, reader)
    assert rest(config, state) == batches
    with pytest.raises(r.StateError, match="Resume with the old numbers"):
        read_state(STORED, rank, StepSizes(ranks=2, accumulation=1), reader)
    write_state(tmp_path, rank, sizes, state)
    assert json.loads((tmp_path / f"reader_state_{rank}.json").read_text()) == stored(f"reader_state_{rank}")


def test_a_state_that_counts_a_tar_shards_metadata(tmp_path, caplog):
    path = write_tar(tmp_path / "a.tar", [(f"{key}.cls", b"1") for key in ("__meta__/0", *range(5))])
    with pytest.raises(r.StateError, match="number of samples was 6 and is 5"):
        r.ReaderHolder(r.Shuffle(r.WebDataset(path))).load_state_dict(stored("tar_with_metadata"))
    assert "set read_metadata: true" in caplog.text
    reader = r.ReaderHolder(r.Shuffle(r.WebDataset(path, read_metadata=True)))
    reader.load_state_dict(stored("tar_with_metadata"))
    assert [sample["__key__"] for sample in reader] == ["4", "3", "0", "2"]
