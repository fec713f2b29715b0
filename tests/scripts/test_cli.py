import pytest

from support import run_feedline


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "my démo"
    return folder, run_feedline("demo", folder, "--words", 64)


def test_the_demo_runs_all_modes(demo):
    _, result = demo
    assert result.returncode == 0, result.stderr
    assert [line.split(":")[0] for line in result.stdout.splitlines() if " > " in line] == ["train", "eval", "test"]


def test_the_demo_replaces_nothing_of_the_users(tmp_path):
    (tmp_path / "train.txt").write_text("mine")
    assert "already holds train.txt" in run_feedline("demo", tmp_path).stderr
    assert (tmp_path / "train.txt").read_text() == "mine"


def test_run_prints_chain_spec_counts_and_speed(demo):
    output = run_feedline("run", "-c", demo[0] / "demo.yml", "-m", "eval", "-o", "Global.batch_size=10").stdout
    for part in (
        "label_list > shard > decode_image",
        "image: float32 (?, 3, 32, 128)",
        "32 samples in 4 batches",
        "/s",
    ):
        assert part in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("TrainReader.pth=x", "Did you mean 'path'"),
        ("TrainReader.root=/nowhere/", "root '/nowhere/' is no folder"),
    ],
)
def test_a_mistake_gets_one_message(demo, override, message):
    result = run_feedline("run", "-c", demo[0] / "demo.yml", "-o", override)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_list_shows_names_with_options():
    output = run_feedline("list").stdout
    assert "batch(batch_size=null, drop_last=false" in output
    assert "label_list(path" in output
