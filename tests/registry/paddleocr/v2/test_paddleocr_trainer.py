"""PaddleOCR's real tools/train.py on our loader, with a one-layer model. CONTRIBUTING.md says what to install."""

import importlib.util
import re
import shutil
import subprocess
import sys

import pytest

from paddle_recipes import write_lines, write_pages
from support import SHARED, needs_shared

pytestmark = [
    pytest.mark.oracle,
    pytest.mark.timeout(600),
    pytest.mark.skipif(importlib.util.find_spec("ppocr") is None, reason="needs ppocr"),
    needs_shared,
    pytest.mark.usefixtures("in_tmp_path"),
]
#: Paddle's ranks listen on every interface, so they get a network that has only the loopback.
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    write_lines(tmp_path, [f"line {number}" for number in range(17)], "rec.txt")
    write_pages(tmp_path, 9, name="det.txt")
    program = tmp_path / "feedline"
    program.write_text(f"#!{sys.executable}\nimport sys\nfrom feedline.scripts.cli import main\nsys.exit(main())\n")
    program.chmod(0o755)

    def made(task, *overrides):
        script = SHARED / "fixtures/generated/paddleocr3/under_trainer.py"
        size = "Train.sampler.first_bs=4" if task == "rec" else "Train.loader.batch_size_per_card=2"
        config = SHARED / f"bench/peers/ppocr_{task}.yml"
        return [program, "paddleocr", script, "ppocr.data", "-c", config, "-o", size, *overrides]

    return made


def run(command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=550)
    assert done.returncode == 0 and "FatalError" not in done.stdout, done.stdout[-4000:]
    return done.stdout


@pytest.mark.parametrize(
    ("task", "ratio", "steps", "samples"),
    [("rec", 1, 18, 17), ("rec", 0.5, 6, 17), ("det", 1, 10, 9), ("det", 0.5, 4, 9)],
)
def test_it_trains_and_evaluates(command, task, ratio, steps, samples):
    said = run(command(task, f"Train.dataset.ratio_list=[{ratio}]"))
    assert "feedline reads Train" in said and "feedline reads Eval" in said
    assert re.findall(r"global_step: (\d+)", said) == [str(step + 1) for step in range(steps)]
    assert set(re.findall(r"cur metric, samples: (\d+)", said)) == {str(samples)}


@pytest.mark.parametrize(("task", "steps"), [("rec", 6), ("det", 6)])
def test_two_ranks_take_equal_steps_under_paddles_launcher(command, task, steps, tmp_path):
    """They exchange gradients, so a rank with a step more would hang or fail."""
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"], timeout=60).returncode:
        pytest.skip("needs a network namespace")
    launch = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", "2", "--host", "127.0.0.1"]
    run([*LOOPBACK_ONLY, *launch, *command(task)])
    first, second = ((tmp_path / f"log/workerlog.{rank}").read_text() for rank in (0, 1))
    assert re.findall(r"global_step: (\d+)", first)[-1] == str(steps)
    assert "Traceback" not in first + second
