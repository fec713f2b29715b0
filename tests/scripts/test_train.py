import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from feedline.readers import TextCodec
from feedline.registry import reader_main
from support import ROOT, config_of, needs, run_feedline, run_python

pytestmark = needs("torch")

TRAIN = ROOT / "scripts/train.py"
# torchrun's store listens on every interface, whatever address it is given. A multi-tenant store that is already
# there is shared, though, so this starts one on loopback and then runs torchrun unchanged.
TORCHRUN = """
import socket, sys
from torch.distributed import TCPStore, run

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach())
run.main(["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1", *sys.argv[1:]])
"""
# A thread of gloo's that is still there when Python exits may abort the process.
TRAIN_AND_LIST_THREADS = """
import contextlib, time
from pathlib import Path
from feedline.scripts import train

train.main()
for _ in range(100):  # A thread that has been joined stays listed for a moment.
    with contextlib.suppress(OSError):
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        if "gloo" not in str(names):
            break
    time.sleep(0.05)
print("threads", names)
"""


def environment():
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": loopback}


def launch(*arguments):
    result = run_python(*arguments, env=environment())
    assert result.returncode == 0, result.stderr
    return result


def losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+)  loss (\S+)", output)}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    assert run_feedline("demo", folder, "--words", 256).returncode == 0
    return folder


def options(demo, output, *overrides):
    common = ["Global.batch_size=8", "Trainer.epochs=2", "Trainer.log_every=1", "Trainer.save_every=5"]
    return ["-c", demo / "demo.yml", "-o", *common, f"Trainer.output={output}", *overrides]


@pytest.fixture(scope="module")
def unbroken(demo):
    """The output of a run of 64 steps, from a copy of the script."""
    return launch(shutil.copy(TRAIN, demo), *options(demo, demo / "unbroken")).stdout


def test_the_launch_learns_evaluates_and_predicts(demo, unbroken):
    found = list(losses(unbroken).values())
    assert len(found) == 64
    assert max(found[-8:]) < found[0] / 3
    assert len(re.findall(r"word accuracy .* of 32\)", unbroken)) == 2
    lines = (demo / "unbroken/predictions.txt").read_text().splitlines()
    assert [line.split("\t")[0] for line in lines] == sorted(map(str, (demo / "test").iterdir()))


def test_killed_mid_epoch_and_resumed_it_gives_the_same_losses(demo, unbroken, tmp_path):
    command = [sys.executable, TRAIN, *options(demo, tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment()) as process:
        for line in process.stdout:
            if "step 12 " in line:
                process.kill()
    assert process.returncode == -signal.SIGKILL
    resumed = launch(TRAIN, *options(demo, tmp_path, "Global.num_workers=0")).stdout
    saved = int(re.search(r"after step (\d+)", resumed)[1])
    assert 10 <= saved < 64
    assert losses(resumed) == {step: loss for step, loss in losses(unbroken).items() if step > saved}
    assert (tmp_path / "predictions.txt").read_text() == (demo / "unbroken/predictions.txt").read_text()


def test_a_checkpoint_that_would_run_code_is_refused(demo, tmp_path):
    import torch

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"step": MakesFolder()}, tmp_path / "checkpoint.pt")
    result = run_python(TRAIN, *options(demo, tmp_path), env=environment())
    assert result.returncode == 1
    assert "cannot resume from" in result.stderr
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("overrides", "variables", "message"),
    [
        (["Trainer.epoch=1"], {}, "Trainer has no option 'epoch'"),
        ([], {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, "makes 4 shards, but this training has 1"),
        (["TestReader.reader_function=label_list", "TestReader.path=eval.txt"], {}, "needs with_path"),
    ],
)
def test_a_mistake_is_an_error_before_training(demo, tmp_path, overrides, variables, message):
    arguments = options(demo, tmp_path, *overrides)
    result = run_python("-m", "feedline.scripts.train", *arguments, env=environment() | variables, cwd=demo)
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not result.stdout


@pytest.mark.parametrize("encoding", [[], [{"encode_text": {"alphabet": "digits", "max_length": 3, "pad_value": 0}}]])
def test_accuracy_does_not_depend_on_how_eval_encodes_its_labels(encoding):
    import torch

    from feedline.scripts import train

    codec = TextCodec("abc7")
    frames = torch.eye(codec.num_classes)[torch.tensor([[codec.encode("7")[0]]] * 2)]  # Both images read as "7".
    config = config_of("memory", *encoding, {"batch": 1}, data={"image": frames.numpy(), "label": ["7", "5"]})
    loader = train.TorchLoader(reader_main(config, "train"))
    assert "(1 of 2)" in train.evaluate(torch.nn.Identity(), loader, codec)


def test_torchrun_finishes_epochs_with_a_corrupt_image_and_counts_each_sample_once(demo, tmp_path):
    """16 samples are good. Each rank trains on 9 in 3 batches; in eval one rank has 3 batches and the other 2."""
    lines = (demo / "train.txt").read_text().splitlines()[:17]
    (tmp_path / "corrupt.jpg").write_bytes(b"\xff\xd8 no image")
    lines[5] = f"{tmp_path / 'corrupt.jpg'}\tword"
    (tmp_path / "17.txt").write_text("\n".join(lines))
    small = [f"{section}.path={tmp_path / '17.txt'}" for section in ("TrainReader", "EvalReader")]
    small += ["Global.batch_size=3", "TrainReader.num_workers=1", "EvalReader.num_workers=1"]

    def torchrun(script, *overrides):
        return launch("-c", TORCHRUN, "--nproc-per-node=2", script, *options(demo, tmp_path, *small, *overrides))

    first = torchrun(TRAIN, "EvalReader.decorators.batch.batch_size=4")
    assert list(losses(first.stdout)) == [1, 2, 3, 4, 5, 6]
    assert re.findall(r"word accuracy .* of (\d+)\)", first.stdout) == ["16", "16"]
    assert "corrupt.jpg" in first.stderr or "17.txt:6" in first.stderr
    assert "wrote 32 predictions" in first.stdout

    # Resumed for a third epoch. Eval now pads the shorter shard, and the mask keeps the padding out of the count.
    (tmp_path / "listing.py").write_text(TRAIN_AND_LIST_THREADS)
    second = torchrun(tmp_path / "listing.py", "Trainer.epochs=3", "EvalReader.decorators.shard.mask=valid")
    assert second.stdout.count("threads") == 2
    assert "gloo" not in second.stdout
    assert list(losses(second.stdout)) == [7, 8, 9]
    assert re.findall(r"word accuracy .* of (\d+)\)", second.stdout) == ["16"]

    alone = launch(TRAIN, *options(demo, tmp_path, *small, "Trainer.epochs=4"))
    assert list(losses(alone.stdout)) == [10, 11, 12, 13, 14]
