"""The real Lightning, Hugging Face Trainer and Accelerate, on one rank and on two.

trainings.py runs them all in one go. These tests compare the ids that it records with those of a plain loop.
"""

import json
import os
from pathlib import Path

import pytest
from training_data import EPOCHS, SAMPLES, reader

from processes import script
from support import needs, run_python, values

pytestmark = [
    needs("torch", "lightning", "transformers", "accelerate"),
    pytest.mark.skipif(os.name != "posix", reason="forks its ranks"),
    pytest.mark.timeout(600),
    pytest.mark.slow,
]
each_rank = pytest.mark.parametrize(("rank", "ranks"), [(0, 1), (0, 2), (1, 2)])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """`recorded(rank, ranks)` is that rank's results by name. Under xdist, the first worker makes them for all."""
    import fcntl

    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trainings"
    home.mkdir(exist_ok=True)
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "errors").exists():
            program = f"import runpy, sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
            with script(home, program + "runpy.run_module('trainings', run_name='__main__')", home) as process:
                (home / "errors").write_text(process.communicate(timeout=550)[1])
    errors = (home / "errors").read_text()
    assert "Traceback" not in errors, errors
    return lambda rank, ranks: json.loads((home / str(ranks) / f"{rank}.json").read_text())


@pytest.fixture
def plain_loop(monkeypatch):
    def batches(kind, rank=0, ranks=1, first_epoch=0, limit=None):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        with reader(kind) as holder:
            holder.epoch, holder.ranks_checked = first_epoch, True
            return [batch for _ in range(first_epoch, EPOCHS) for batch in values(holder)[:limit]]

    return batches


def resumed(results, name):
    """The runs that were resumed from the checkpoints of one run: {checkpoint: (its step, the result)}."""
    names = [key.removeprefix(f"{name} ") for key in results if key.startswith((f"{name} step-", f"{name} epoch-"))]
    runs = {key: (int(key.partition("-")[2]), results[f"{name} {key}"]) for key in names if " " not in key}
    assert len(runs) >= 3
    return runs


def assert_exact(results, name, expected):
    assert results[name] == expected
    for checkpoint, (step, batches) in resumed(results, name).items():
        assert batches == expected[step:], checkpoint


@each_rank
@pytest.mark.parametrize(
    "name",
    [
        *(f"lightning {way}" for way in ("known", "skipping", "module_skipping", "module_stream", "module_taken")),
        *(f"trainer {kind}" for kind in ("known", "skipping", "stream", "packed")),
        *(f"accelerate adapted {kind}" for kind in ("known", "skipping", "stream", "taken")),
        "accelerate registered known",
    ],
)
def test_every_resumed_run_trains_on_the_batches_of_a_plain_loop(recorded, plain_loop, name, rank, ranks):
    kind = name.replace("_", " ").split()[-1]
    assert_exact(recorded(rank, ranks), name, plain_loop(kind, rank, ranks))


@pytest.mark.parametrize("name", ["lightning known", "trainer known", "accelerate adapted known", "plain trainer"])
def test_two_ranks_see_each_sample_once_an_epoch_in_new_orders(recorded, name):
    steps = list(zip(recorded(0, 2)[name], recorded(1, 2)[name], strict=True))
    epochs = [[x for step in steps[first : first + 3] for batch in step for x in batch] for first in (0, 3, 6)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(SAMPLES))] * EPOCHS
    assert len(set(map(tuple, epochs))) == EPOCHS


@each_rank
@pytest.mark.parametrize("name", ["lightning known", "trainer known", "accelerate adapted known"])
def test_resuming_loads_nothing_from_before_the_place(recorded, name, rank, ranks):
    results = recorded(rank, ranks)
    for checkpoint, (_, batches) in resumed(results, name).items():
        assert results[f"{name} {checkpoint} loaded"] == [x for batch in batches for x in batch], checkpoint


@pytest.mark.parametrize(
    "way",
    [
        "by_steps",
        "by_steps_skipping",
        "validated",
        "validated_skipping",
        "estimated",
        "estimated_skipping",
        "reloaded",
        "peeked",
    ],
)
def test_lightnings_options_and_habits(recorded, plain_loop, way):
    assert_exact(recorded(0, 1), f"lightning {way}", plain_loop("skipping" if "skipping" in way else "known"))


def test_lightning_with_short_epochs_or_several_loaders(recorded, plain_loop):
    results = recorded(0, 1)
    assert_exact(results, "lightning limited", plain_loop("known", limit=4))
    assert_exact(results, "lightning combined", results["lightning combined"])
    assert [batch[:4] for batch in results["lightning combined"]] == plain_loop("known")


@pytest.mark.parametrize("kind", ["known", "skipping"])
@pytest.mark.parametrize("how", ["failed", "stopped", "saved"])
def test_lightning_goes_on_after_an_exception_or_max_steps(recorded, plain_loop, how, kind):
    assert recorded(0, 1)[f"lightning {how} {kind}"] == plain_loop(kind)


def test_lightning_reloads_readers_and_overfits_batches(recorded, plain_loop):
    results = recorded(0, 1)
    assert (
        results["lightning growing resumed"] == results["lightning growing"][12:] == plain_loop("taken", first_epoch=2)
    )
    assert results["lightning reloaded stream"] == plain_loop("stream")
    assert results["lightning overfitting"] == plain_loop("known")[:2] * EPOCHS


def test_an_old_lightning_takes_only_known_lengths(recorded, plain_loop):
    assert recorded(0, 1)["lightning too old known"] == plain_loop("known")
    assert "Upgrade to 2.6" in recorded(0, 1)["lightning too old stream"]


@pytest.mark.parametrize("rank", [0, 1])
def test_the_ranks_of_one_copy_of_the_model_get_the_same_batches(recorded, plain_loop, rank):
    assert recorded(rank, 2)["one copy unsharded"] == plain_loop("unsharded")


def test_lightning_refuses_a_reader_without_a_loader(recorded):
    assert "TorchLoader(reader)" in recorded(0, 1)["lightning holder"]


@pytest.mark.parametrize("rank", [0, 1])
def test_lightning_takes_unequal_ranks_that_a_limit_stops_in_time(recorded, plain_loop, rank):
    expected = plain_loop("uneven", rank, 2, limit=2)
    assert recorded(rank, 2)["lightning uneven limited"] == expected
    assert recorded(rank, 2)["lightning uneven by steps"] == expected[:2]


def test_one_rank_of_a_group_may_fit_on_its_own(recorded, plain_loop):
    assert recorded(0, 2)["lightning on one of the ranks"] == plain_loop("unsharded")[:6]


@each_rank
def test_a_sharded_reader_may_be_in_a_loader_of_accelerates_that_does_not_shard(recorded, plain_loop, rank, ranks):
    epoch = plain_loop("known", rank, ranks)[: 6 // ranks]
    assert recorded(rank, ranks)["accelerate only skips"] == epoch[1:]
    assert recorded(rank, ranks)["accelerate for one"] == epoch


def test_ranks_that_lightning_starts_share_a_loader_built_before(recorded, plain_loop):
    assert recorded(0, "launched")["lightning forked"] == [plain_loop("known", rank, 2) for rank in range(2)]


@pytest.mark.parametrize("rank", [0, 1])
def test_lightning_resumes_on_more_ranks_between_epochs(recorded, plain_loop, rank):
    assert recorded(rank, 2)["lightning more ranks"] == plain_loop("taken", rank, 2, first_epoch=1)
    assert recorded(rank, 2)["lightning alike"] == plain_loop("alike")


@each_rank
@pytest.mark.parametrize("stage", ["fit", "predict"])
def test_the_data_module_evaluates(recorded, stage, rank, ranks):
    assert recorded(rank, ranks)[f"lightning stage {stage}"] == list(range(rank, 5, ranks))


@pytest.mark.parametrize(
    ("name", "kind", "rank", "ranks", "refused", "remedy"),
    [
        ("lightning wrapped", "known", 0, 1, ["step-2", "step-7"], "the TorchLoader itself"),
        ("lightning wrapped", "known", 1, 2, ["step-2", "step-4"], "the TorchLoader itself"),
        ("lightning wrapped_skipping", "skipping", 0, 1, ["step-2", "step-7"], "the TorchLoader itself"),
        ("accelerate wrapped unsharded", "unsharded", 0, 1, ["step-2", "step-7"], "adapters.accelerate.prepare"),
    ],
)
def test_other_ways_are_right_or_refused(recorded, plain_loop, name, kind, rank, ranks, refused, remedy):
    results, expected = recorded(rank, ranks), plain_loop(kind, rank, ranks)
    assert results[name] == expected
    for checkpoint, (step, result) in resumed(results, name).items():
        assert remedy in result if checkpoint in refused else result == expected[step:], checkpoint


@each_rank
def test_the_plain_trainer_is_right_with_single_samples(recorded, rank, ranks):
    results = recorded(rank, ranks)
    assert_exact(results, "plain trainer", results["plain trainer"])


def test_the_plain_trainer_resumes_a_stream_only_in_its_first_epoch(recorded):
    results = recorded(0, 1)
    assert results["plain trainer stream step-2"] == results["plain trainer stream"][2:]
    assert "adapters.huggingface.Trainer" in results["plain trainer stream step-8"]


@each_rank
def test_the_trainer_accumulates_and_can_ignore_the_place(recorded, plain_loop, rank, ranks):
    results = recorded(rank, ranks)
    for kind in ("known", "skipping"):
        expected = plain_loop(kind, rank, ranks)
        assert results[f"trainer accumulated {kind}"] == expected
        assert results[f"trainer accumulated {kind} resumed"] == expected[10 // ranks :]
    assert results["trainer ignoring the place"][: 12 // ranks] == plain_loop("known", rank, ranks, first_epoch=1)


@each_rank
def test_the_trainer_evaluates_each_sample_once_and_in_order(recorded, rank, ranks):
    results = recorded(rank, ranks)
    for way in ("9 uneven", "1 with an empty rank", "9 unsharded", "9 in whole batches", "9 masked"):
        ids = list(range(int(way[0])))
        loss, labels, predictions = results[f"evaluation {way}"]
        assert (labels, predictions) == (ids, ids), way
        assert loss == pytest.approx(sum(ids) / len(ids)), way
    assert results["evaluation batch by batch"] == list(range(9))
    assert results["evaluation with an own step"] == pytest.approx(4)
    for count in (1, 5, 7):
        assert results[f"evaluation of {count} images' boxes"] == [1 + n % 3 for n in range(count)]


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((f"{trainer} unsharded", "Add a `shard` step") for trainer in ("lightning", "trainer", "accelerate")),
        *((f"{trainer} unequal", "Rank 1 has run out") for trainer in ("lightning", "trainer", "accelerate")),
        ("trainer unsharded tensors", "Add a `shard` step"),
        ("one copy sharded", "num_shards: 1"),
        ("one copy seeds", "the same seed"),
        ("trainer with a collator", "as `collate`"),
        ("trainer too old", "Upgrade to"),
        ("lightning uneven", "from 2 to 3"),
        ("lightning seeds", "Give all ranks the same seed"),
        ("lightning more ranks mid-epoch", "Resume on the old number"),
        ("trainer other accumulation", "Resume with the old numbers"),
        ("trainer without a state", "ignore_data_skip=True"),
        ("trainer unbatched", "Add a `batch` step"),
        ("plain trainer batched", "adapters.huggingface.Trainer"),
        ("plain trainer holder", "adapters.huggingface.Trainer"),
        ("plain trainer sharded", "sharded as well"),
        ("accelerate wrapped sharded", "adapters.accelerate.prepare"),
    ],
)
def test_every_rank_refuses_with_the_remedy(recorded, name, words, rank):
    assert words in recorded(rank, 2)[name]


def test_no_trainer_is_imported_unless_it_is_used():
    code = "import sys, feedline.registry, feedline.readers.adapters.accelerate; print(*sys.modules)"
    modules = run_python("-c", code).stdout.split()
    assert "torch" in modules
    assert not {"lightning", "pytorch_lightning", "transformers", "accelerate"} & set(modules)


@pytest.mark.oracle
@pytest.mark.parametrize("start_method", ["popen", "spawn"])
def test_lightnings_own_launchers(start_method, plain_loop, tmp_path):
    """ddp and ddp_spawn, with a loader built before `fit`. Each process imports Lightning anew, so CI forks instead."""
    program = f"""
        import os, pathlib, sys
        os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo", MASTER_PORT="1")
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from lightning_trainings import OnFileStore, Reporting, bare, trainer_of

        if __name__ == "__main__":
            strategy = OnFileStore(pathlib.Path.cwd(), start_method={start_method!r})
            trainer_of(devices=2, strategy=strategy).fit(Reporting(), bare("known")())
            strategy.barrier()
    """
    with script(tmp_path, program) as process:
        errors = process.communicate(timeout=500)[1]
    assert process.returncode == 0, errors
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == plain_loop("known", rank, 2)
