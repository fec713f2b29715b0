"""The rank and the share of cores under each launcher, from the variables that its documentation names."""

import os
import sys
import types

import pytest

from feedline.readers import ConfigError, Memory, Shard, StateError, TFRecordWriter
from feedline.readers.host.cores import fair_share_of_cores
from feedline.registry import reader_main
from support import config_of, numbers, read, streamed_numbers, values

SBATCH = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 4}
SRUN = SBATCH | {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4}
SALLOC = SBATCH | {"SLURM_STEP_ID": 4294967290, "SLURM_STEP_NUM_TASKS": 1}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3}
LIGHTNING = {"NODE_RANK": 0, "LOCAL_RANK": 1, "WORLD_SIZE": 4}


@pytest.fixture
def launch(monkeypatch):
    return lambda variables: [monkeypatch.setenv(name, str(value)) for name, value in variables.items()]


@pytest.fixture
def join_group(monkeypatch):
    """A stand-in for torch.distributed. The tests of the trainers make real groups."""

    def join(rank, size):
        group = types.SimpleNamespace(is_available=lambda: True, is_initialized=lambda: True)
        group.get_rank, group.get_world_size = lambda: rank, lambda: size
        monkeypatch.setitem(sys.modules, "torch.distributed", group)

    return join


@pytest.mark.parametrize(
    ("variables", "rank", "size"),
    [
        (OPEN_MPI, 2, 3),
        ({"PMI_RANK": 1, "PMI_SIZE": 2}, 1, 2),
        ({"MV2_COMM_WORLD_RANK": 1, "MV2_COMM_WORLD_SIZE": 2}, 1, 2),
        ({"HOROVOD_RANK": 1, "HOROVOD_SIZE": 2}, 1, 2),
        (SBATCH | OPEN_MPI, 2, 3),
        (SRUN | OPEN_MPI, 2, 3),  # mpirun starts its daemons with srun.
        (SBATCH | {"PMI_RANK": 0, "PMI_SIZE": 1}, 0, 1),
        (SRUN | {"PMI_RANK": 0, "PMI_SIZE": 1}, 1, 4),
        (OPEN_MPI | {"RANK": 5, "WORLD_SIZE": 6}, 5, 6),
        (SALLOC, 0, 1),
        (SBATCH, 0, 1),
        (SRUN | {"WORLD_SIZE": 4, "LOCAL_RANK": 1}, 1, 4),
    ],
)
def test_the_rank(variables, rank, size, launch, caplog):
    launch(variables)
    assert values(read(numbers(12, "shard"))) == list(range(rank, 12, size))
    assert not caplog.messages


def test_jax_is_asked_only_once_it_is_distributed(monkeypatch, launch):
    jax, distributed = types.SimpleNamespace(), types.SimpleNamespace(is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax.distributed", distributed)
    assert len(read(numbers(6, "shard"))) == 6
    distributed.is_initialized, jax.process_index, jax.process_count = lambda: True, lambda: 1, lambda: 3
    launch(SBATCH)
    assert values(read(numbers(6, "shard"))) == [1, 4]


@pytest.mark.parametrize("around", [{}, SBATCH, SALLOC, SRUN | {"SLURM_STEP_NUM_TASKS": 2}])
def test_under_lightnings_launcher_reading_waits_for_the_group(around, launch, join_group):
    launch(around | LIGHTNING)
    reader = reader_main(numbers(8, "shard"), "train")
    with pytest.raises(ConfigError, match=r"Lightning.*train_dataloader"):
        list(reader)
    join_group(1, 4)
    assert values(reader) == [1, 5]


@pytest.mark.parametrize("source", [numbers, streamed_numbers])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_reader_built_before_the_group_equals_one_built_after(source, workers, join_group):
    config = source(21, "shuffle", "shard", {"repeat": 2}, {"batch": 4}, num_workers=workers)
    with reader_main(config, "train") as early, reader_main(config, "train") as peeked:
        peeked.read_next()
        join_group(1, 2)
        with reader_main(config, "train") as late:
            first, second = values(late), values(late)
            assert len(first) == 6
            assert [values(early), values(early), values(peeked)] == [first, second, second]
            assert early.state_dict() == late.state_dict()


def test_a_state_loaded_before_the_group_is_dealt_out_anew(join_group):
    old, new = (reader_main(numbers(12, "shard", {"batch": 4}), "train") for _ in range(2))
    old.read_next()
    new.load_state_dict(old.state_dict())
    join_group(1, 2)
    assert values(new) == [[5, 7, 9, 11]]


def test_given_shards_stay_and_a_bare_chain_is_refused(join_group):
    fixed = [
        reader_main(numbers(6, {"shard": options}), "train")
        for options in ({"num_shards": 1}, {"num_shards": 3, "shard_id": 2})
    ]
    bare = Shard(Memory({"x": [1, 2]}))
    join_group(1, 2)
    assert list(map(values, fixed)) == [list(range(6)), [2, 5]]
    with pytest.raises(ConfigError, match=r"built as shard 0 of 1.*rank 1 of 2"):
        list(bare)


def test_a_file_reader_with_a_given_shard_is_not_opened_anew(tmp_path, join_group, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with TFRecordWriter("rows.tfrecord") as writer:
        for x in range(4):
            writer.write({"x": x})
    config = config_of("tfrecord", {"batch": 2}, path="rows.tfrecord", shard_by="rows", num_shards=2, shard_id=1)
    reader = reader_main(config, "train")
    monkeypatch.chdir(tmp_path.parent)
    join_group(1, 4)
    assert reader.read_next()["x"].ravel().tolist() == [2, 3]


def test_a_file_reader_that_shards_itself_follows_the_group_and_keeps_its_own_place(tmp_path, join_group):
    with TFRecordWriter(tmp_path / "rows.tfrecord") as writer:
        for x in range(8):
            writer.write({"x": x})
    config = config_of("tfrecord", {"batch": 2}, path=tmp_path / "rows.tfrecord", shard_by="rows", on_error="skip")
    reader = reader_main(config, "train")
    join_group(1, 2)
    assert reader.read_next()["x"].ravel().tolist() == [4, 5]
    join_group(0, 2)
    saved = reader.state_dict()
    with pytest.raises(StateError, match=r"shard 1 of 2.*shard 0 of 2"):
        reader_main(config, "train").load_state_dict(saved)


@pytest.mark.parametrize(
    ("variables", "allowed", "share"),
    [
        ({"LOCAL_SIZE": 4}, 16, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 16, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 4, 4),
        ({"MPI_LOCALNRANKS": 8, "SLURM_STEP_TASKS_PER_NODE": 1}, 16, 2),
        ({"LOCAL_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": 1}, 4, 1),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x3),2", "SLURM_NODEID": 2}, 16, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x3),2", "SLURM_NODEID": 3}, 16, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": 1, "SLURM_NTASKS_PER_NODE": 4}, 16, 16),
        ({"SLURM_STEP_TASKS_PER_NODE": 2, "SLURM_CPUS_ON_NODE": 8}, 8, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": 2, "SLURM_CPUS_ON_NODE": 8}, 4, 4),
        (LIGHTNING | {"MASTER_ADDR": "127.0.0.1"}, 16, 4),
        ({"WORLD_SIZE": 4, "MASTER_ADDR": "node1"}, 16, 16),
    ],
)
def test_the_share_of_cores(variables, allowed, share, launch, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    launch(variables)
    assert fair_share_of_cores(tmp_path) == share
