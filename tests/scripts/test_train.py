import json
import lzma
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import yaml

from feedline.scripts import cli
from support import ROOT, needs, run_python

pytestmark = [needs("torch"), needs("accelerate"), needs("torchmetrics")]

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
MODELS = """
import os, signal, torch

class Perceptron(torch.nn.Sequential):
    calls = 0

    def forward(self, x):
        Perceptron.calls += self.training
        if str(Perceptron.calls) == os.environ.get("FAIL_AT") and os.environ.get("RANK", "0") == "0":
            if os.environ.get("FAIL_BY") == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            Perceptron.calls = 0
            raise KeyboardInterrupt
        return super().forward(x)

def perceptron(hidden, classes=3, dropout=0.3):
    Perceptron.calls = 0
    layers = torch.nn.Linear(2, hidden), torch.nn.ReLU(), torch.nn.Dropout(dropout), torch.nn.Linear(hidden, classes)
    return Perceptron(*layers)

class OwnLoss(torch.nn.Linear):
    def forward(self, x, label=None):
        scores = super().forward(x)
        loss = {} if label is None else {"loss": torch.nn.functional.cross_entropy(scores, label)}
        return {"logits": scores, **loss}

class Detector(torch.nn.Linear):
    # As torchvision's: losses in training, and objects otherwise.

    def forward(self, x, targets=None):
        if self.training:
            return {"count": 0 * self.bias.sum() + sum(len(each["boxes"]) for each in targets), "other": torch.ones(())}
        found = {"boxes": torch.eye(2, 4), "scores": torch.tensor([0.75, 0.25]), "labels": torch.tensor([1, 0])}
        return [found] * len(x)

def kinked(scores, label):
    return (scores * 0).sqrt().sum()
"""
CONFIG = """\
Model: {function: "models.py,perceptron", options: {hidden: 16, classes: {num_classes_of: label}}, inputs: [x]}
Loss: {function: "torch.nn,CrossEntropyLoss", targets: [label]}
Optimizer: {function: "torch.optim,AdamW", options: {weight_decay: 0.05}}
Metrics:
  accuracy: {function: "torchmetrics.classification,MulticlassAccuracy", options: {num_classes: 3, average: micro}}
Trainer: {epochs: 3, learning_rate: 0.05, monitor: accuracy, save_every: 4}
TrainReader:
  reader_function: jsonl
  path: train.jsonl
  spec: &roles {label: {role: class, classes: [ant, bee, <cat>]}}
  decorators: [shuffle, shard, {batch: 8}]
EvalReader: {reader_function: jsonl, path: eval.jsonl, spec: *roles, decorators: [shard, {batch: 4}]}
TestReader: {reader_function: jsonl, path: test.jsonl, decorators: [{batch: 4}]}
"""
NAMES = ["ant", "bee", "<cat>"]


def points(count, seed):
    random = np.random.default_rng(seed)
    corners = np.array([[3, 0], [-3, 0], [0, 3]])
    return [{"x": (corners[n % 3] + random.normal(0, 0.4, 2)).tolist(), "label": n % 3} for n in range(count)]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def lines(path="output/metrics.jsonl"):
    with open(path) as file:
        return [json.loads(line) for line in file]


def losses(folder="output"):
    return [line["loss"] for line in lines(f"{folder}/metrics.jsonl") if "loss" in line]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """48 points of three classes to train on, in 6 steps; 9 to evaluate on, the fifth mislabelled; 5 to test."""
    from accelerate.state import AcceleratorState

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    (tmp_path / "models.py").write_text(MODELS)
    (tmp_path / "a.yml").write_text(CONFIG)
    held_out = points(9, 1)
    held_out[4]["label"] = 0
    write_lines(tmp_path / "train.jsonl", points(48, 0))
    write_lines(tmp_path / "eval.jsonl", held_out)
    write_lines(tmp_path / "test.jsonl", [{"x": row["x"]} for row in points(5, 2)])
    AcceleratorState._reset_state(True)
    yield
    AcceleratorState._reset_state(True)


@pytest.fixture
def feedline(capsys):
    """Runs a command in this process, and gives what it printed."""

    def run(command, *overrides, code=0, config="a.yml"):
        found = cli.main([*command.split(), "-c", str(config), *(["-o", *overrides] if overrides else [])])
        said = "".join(capsys.readouterr())
        assert found == code, said
        return said

    return run


def test_it_trains_evaluates_and_predicts(feedline, tmp_path):
    feedline("train")
    written = {"checkpoint.pt", "best.pt", "config.yml", "metrics.jsonl", "report.html"}
    assert set(os.listdir("output")) == written
    assert [(line["step"], line["epoch"]) for line in lines() if "loss" in line] == [
        (n + 1, n // 6 + 1) for n in range(18)
    ]
    evaluations = [line for line in lines() if "loss" not in line]
    assert [(line["step"], line["samples"]) for line in evaluations] == [(6, 9), (12, 9), (18, 9)]
    assert evaluations[-1]["accuracy"] == pytest.approx(8 / 9)

    report = (tmp_path / "output/report.html").read_text()
    assert re.findall(r"eval\.jsonl:\d+", report)[0] == "eval.jsonl:5"
    assert "waiting for data" in report and report.count("<polyline") == 4
    assert "<cat>" not in report and "<script" not in report

    os.remove("train.jsonl")  # The checkpoint knows the classes.
    for option, line in (
        ("", max(evaluations, key=lambda line: line["accuracy"])),
        ("--checkpoint last", evaluations[-1]),
    ):
        feedline(f"eval {option}")
        assert lines("output/eval.json")[0]["eval_loss"] == line["eval_loss"]
    feedline("predict")
    found = [(os.path.basename(row["origin"]), row["prediction"]) for row in lines("output/predictions.jsonl")]
    assert found == [(f"test.jsonl:{n + 1}", NAMES[n % 3]) for n in range(5)]


def test_a_model_with_its_own_loss_needs_no_more_keys(feedline):
    model = 'Model={function: "models.py,OwnLoss", options: {in_features: 2, out_features: 3}, inputs: null}'
    feedline("train", model, "Loss=null")
    assert losses()[-1] < losses()[0] / 3
    feedline("predict", model, "Loss=null")
    assert [row["prediction"] for row in lines("output/predictions.jsonl")] == [NAMES[n % 3] for n in range(5)]


def test_eval_takes_the_numbers_of_class_folders_from_the_checkpoint(feedline, tmp_path):
    import cv2

    for folder, level in {"train/ant": 0, "train/bee": 128, "train/cat": 255, "val/ant": 0, "val/Cat": 255}.items():
        (tmp_path / folder).mkdir(parents=True)
        cv2.imwrite(f"{folder}/a.png", np.full((1, 2), level, np.uint8))
    (tmp_path / "steps.py").write_text(
        "def flat(s):\n    return {'x': (s['image'][0, :, 0] / 64 - 2).astype('f4'), 'label': s['label']}"
    )
    steps = ["decode_image", {"map": "steps.py,flat"}, {"batch": 3}]
    config = yaml.safe_load(CONFIG) | {"Trainer": {"epochs": 3, "learning_rate": 0.2}}
    for name, path in (("TrainReader", "train"), ("EvalReader", "val")):
        config[name] = {"reader_function": "image_folder", "path": path, "decorators": steps}
    (tmp_path / "a.yml").write_text(yaml.safe_dump(config))
    feedline("train")
    (tmp_path / "train").rename("gone")
    feedline("eval --checkpoint last")
    assert lines("output/eval.json")[0]["eval_loss"] == lines()[-1]["eval_loss"]


@pytest.mark.slow
def test_one_score_for_two_classes_and_the_users_own_config_yml(feedline, tmp_path):
    write_lines(tmp_path / "train.jsonl", [row for row in points(48, 0) if row["label"] < 2])
    text = (
        CONFIG.replace(", <cat>]", "]").replace("{num_classes_of: label}", "1").replace("CrossEntropy", "BCEWithLogits")
    )
    (tmp_path / "config.yml").write_text(text)
    overrides = ["Metrics=null", "EvalReader=null", "Trainer={monitor: null, output: .}"]
    feedline("train", *overrides, config="config.yml")
    feedline("predict", *overrides, config="config.yml")
    assert [row["prediction"] for row in lines("predictions.jsonl")[:2]] == ["ant", "bee"]
    assert (tmp_path / "config.yml").read_text() == text


@pytest.mark.slow
def test_a_masks_padding_is_ignored_and_its_scores_are_enlarged(feedline, tmp_path):
    import cv2

    mask = [[0, 0, 1, 1]] * 3 + [[255] * 4]
    rows = [{"image": [[[-1.0, -1.0, 1.0, 1.0]] * 4], "mask": mask}] * 2
    reader = {"reader_function": "memory", "data": rows, "decorators": [{"batch": 2}]}
    reader["spec"] = {"image": {"dtype": "float32", "shape": [1, 4, 4]}}
    reader["spec"]["mask"] = {"dtype": "uint8", "shape": [4, 4], "role": "mask", "classes": ["sky", "sea"]}
    sizes = {"in_channels": 1, "out_channels": {"num_classes_of": "mask"}, "kernel_size": 2, "stride": 2}
    config = {
        "Model": {"function": "torch.nn,Conv2d", "options": sizes},
        "Loss": {"function": "torch.nn,CrossEntropyLoss", "options": {"weight": [1, 2]}},
        "Metrics": {
            "iou": {"function": "torchmetrics.classification,MulticlassJaccardIndex", "options": {"num_classes": 2}}
        },
        "Trainer": {"steps": 8, "learning_rate": 0.2, "eval_every": 8},
    }
    (tmp_path / "a.yml").write_text(
        json.dumps(config | dict.fromkeys(["TrainReader", "EvalReader", "TestReader"], reader))
    )
    feedline("train")
    assert lines()[-1]["iou"] == 1
    feedline("predict")
    first = lines("output/predictions.jsonl")[0]
    assert first["prediction"] == {"sky": 0.5, "sea": 0.5}
    assert cv2.imread(first["mask"], cv2.IMREAD_UNCHANGED).tolist() == [[0, 1], [0, 1]]


@pytest.mark.slow
def test_a_detector_gets_each_images_objects_without_padding_and_crowds(feedline, tmp_path):
    rows = [
        {"x": [0.0], "boxes": [[0, 0, 1, 1]] * n, "labels": [1] * n, "crowd": [False, True, False][:n]} for n in (1, 3)
    ]
    reader = {"reader_function": "memory", "data": rows, "decorators": [{"batch": {"batch_size": 2, "pad": True}}]}
    reader["spec"] = {"labels": {"role": "class", "per_object": True, "classes": ["ant", "bee"]}}
    model = {"function": "models.py,Detector", "options": {"in_features": 1, "out_features": 1}}
    model["inputs"] = ["x", {"boxes": "boxes", "labels": "labels"}]
    test = {"reader_function": "memory", "data": [{"x": [0.0]}], "decorators": [{"batch": 1}]}
    config = {"Model": model, "Trainer": {"epochs": 1}, "TrainReader": reader, "TestReader": test}
    (tmp_path / "a.yml").write_text(json.dumps(config))
    feedline("train")
    assert losses() == [3 + 1]
    feedline("predict")
    assert lines("output/predictions.jsonl")[0]["prediction"] == [{"class": "bee", "score": 0.75, "box": [1, 0, 0, 0]}]


SCHEDULERS = "torch.optim.lr_scheduler"
VARIANTS = {
    "plain": [],
    "accumulated": ["Trainer.accumulate=4", "Trainer.save_every=1", "Trainer.clip_norm=0.5"],
    "at an epoch's end": [
        "Trainer.save_every=6",
        f'Scheduler.function="{SCHEDULERS},OneCycleLR"',
        "Scheduler.options.max_lr=0.1",
    ],
    "by steps": ["Trainer={epochs: null, steps: 16, eval_every: 5}", "Scheduler.function=cosine"],
    "plateau": [f'Scheduler={{function: "{SCHEDULERS},ReduceLROnPlateau", options: {{patience: 0}}}}'],
    "unknown length": ["TrainReader.on_error=skip", "Trainer.save_every=3", "Trainer.precision=bf16"],
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.slow
def test_stopped_anywhere_it_ends_as_the_unbroken_run(variant, feedline, monkeypatch, tmp_path):
    import torch

    feedline("train", *VARIANTS[variant], "Trainer.output=unbroken")
    for calls in (2, 6, 7):
        monkeypatch.setenv("FAIL_AT", str(calls))
        feedline("train", *VARIANTS[variant], code=130)
    monkeypatch.delenv("FAIL_AT")
    assert "resumed" in feedline("train", *VARIANTS[variant])
    feedline("train", *VARIANTS[variant])
    assert lines() == lines("unbroken/metrics.jsonl")
    for name in ("best.pt", "checkpoint.pt"):
        ours, theirs = (torch.load(f"{folder}/{name}", weights_only=True)["model"] for folder in ("output", "unbroken"))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.slow
def test_stopped_in_an_evaluation_it_makes_that_again(feedline, monkeypatch):
    from feedline.scripts.training import report

    def interrupt(*_):
        raise KeyboardInterrupt

    feedline("train", "Trainer.output=unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(report, "write", interrupt)
        feedline("train", "Trainer.save_every=6", code=130)
    assert "after step 6" in feedline("train")
    assert lines() == lines("unbroken/metrics.jsonl")


@pytest.mark.slow
def test_accumulated_batches_make_the_steps_of_large_ones(feedline):
    feedline("train", "Model.options.dropout=0", "Trainer.accumulate=4")
    feedline("train", "Model.options.dropout=0", "TrainReader.decorators.batch=32", "Trainer.output=large")
    assert losses() == pytest.approx(losses("large"), rel=1e-3)


@pytest.mark.slow
def test_a_run_may_only_be_made_longer(feedline):
    feedline("train", "Trainer.epochs=2")
    for override, name in [
        ("Trainer.learning_rate=0.1", "Trainer.learning_rate was 0.05 and is now 0.1"),
        ("Trainer.epochs=1", "Trainer.epochs was 2"),
        ("Model.options.dropout=0.1", "Model.options.dropout"),
        ('Optimizer.function="torch.optim,SGD"', "Optimizer.function"),
        ("TrainReader.decorators.batch=4", "batch_size"),
        ("Global.seed=3", "seed"),
        ("EvalReader.path=train.jsonl", "EvalReader"),
    ]:
        assert name in feedline("train", override, code=1)
    feedline("train", "Trainer.log_every=1", "Global.num_workers=1")
    feedline("train", "Trainer.output=unbroken")
    assert lines() == lines("unbroken/metrics.jsonl")


@pytest.mark.slow
def test_it_stops_early_and_stays_stopped(feedline):
    for _ in range(2):
        assert "stopped early" in feedline("train", "Trainer.epochs=50", "Trainer.patience=2")
        accuracies = [line["accuracy"] for line in lines() if "accuracy" in line]
        assert len(accuracies) == accuracies.index(max(accuracies)) + 3


def test_a_nan_loss_names_the_samples_and_keeps_the_checkpoint(feedline, tmp_path):
    import torch

    rows = points(48, 0)
    rows[42]["x"][0] = float("nan")
    write_lines(tmp_path / "train.jsonl", rows)
    said = feedline("train", "TrainReader.decorators=[{batch: 8}]", code=1)
    assert "NaN in step 6" in said and "`feedline trace --epoch 0 --step 5`" in said
    assert re.findall(r"train\.jsonl:(\d+)", said) == [str(line) for line in range(41, 49)]
    saved = torch.load("output/checkpoint.pt", weights_only=True)
    assert saved["step"] == 4 and all(each.isfinite().all() for each in saved["model"].values())
    assert "train.jsonl:43" in (tmp_path / "output/report.html").read_text()
    said = feedline("train", 'Loss.function="models.py,kinked"', "Trainer.output=other", code=1)
    assert "gradients are NaN or infinite in step 1" in said


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inputs: [x]", "inputs: [xs]", r"a.yml:1: Model.inputs: TrainReader has no field 'xs'. Did you mean 'x'"),
        ("hidden: 16", "hiden: 16", r"a.yml:1: Model.options has no option 'hiden'. Did you mean 'hidden'"),
        ("inputs: [x]", "inputs: [x], freeze: head", r"a.yml:1: Model.freeze: the model has no 'head'"),
        ("num_classes_of: label", "num_classes_of: x", r"a.yml:1: .* does not know the classes of 'x'"),
        ("targets: [label]", "targets: [lable]", r"a.yml:2: Loss.targets: .* Did you mean 'label'"),
        ("CrossEntropyLoss", "CrossEntropy", r"a.yml:2: Loss.function: .* Did you mean 'CrossEntropyLoss'"),
        ("weight_decay", "weight_deacy", r"a.yml:3: Optimizer.options has no option 'weight_deacy'"),
        ("weight_decay", "lr", r"a.yml:3: .*learning_rate sets it too"),
        ("Optimizer:", "Optimiser:", r"a.yml:3: .* Did you mean 'Optimizer'"),
        ("average: micro", "avarage: micro", r"a.yml:5: Metrics.accuracy.options.avarage: "),
        ("num_classes: 3", "num_classes: 4", r"a.yml:5: Metrics.accuracy: it cannot take this batch"),
        ("monitor: accuracy", "monitor: acuracy", r"a.yml:6: Trainer.monitor: .* Did you mean 'accuracy'"),
        ("epochs: 3", "epoch: 3", r"a.yml:6: Trainer has no option 'epoch'"),
        ("epochs: 3", "epochs: 0", r"a.yml:6: Trainer.epochs: expected a number above 0"),
        ("shuffle, shard,", "shuffle, repeat,", r"never ends an epoch. Set `steps`"),
        (", {batch: 8}", "", r"a.yml:7: TrainReader: the launch needs batches"),
        ("[shuffle, shard,", "[{shard: {num_shards: 4, shard_id: 0}},", r"makes 4 shards, but this training has 1"),
        ("path: eval.jsonl, spec: *roles", "path: test.jsonl", r"a.yml:2: .*EvalReader has no field 'label'"),
        ("spec: *roles", "spec: {label: {role: class, classes: [bee, ant]}}", r"'bee' is class 0, and 1 in training"),
        ("spec: *roles", "spec: {label: {role: class, classes: [ant, owl]}}", r"the model knows no class 'owl'"),
        (
            "Loss:",
            f'Scheduler: {{function: "{SCHEDULERS},StepLR", options: {{step_size: 2}}}}\nLoss:',
            "interval: epoch",
        ),
    ],
)
def test_a_mistake_shows_before_the_first_step(old, new, message, feedline, tmp_path):
    assert old in CONFIG
    (tmp_path / "a.yml").write_text(CONFIG.replace(old, new))
    assert re.search(message, feedline("train", code=1))
    assert not (tmp_path / "output").exists()


def test_no_file_of_the_output_holds_a_secret(feedline, monkeypatch, tmp_path):
    monkeypatch.setenv("PASS", "hunter2hunter2")
    monkeypatch.setenv("RATE", "0.02")
    secrets = [
        "Global.a=x-${env:PASS}",
        "Global.b=https://me:hunter2@example.org/a?sig=hunter2",
        "Global.c=${Global.a}",
    ]
    feedline("train", *secrets, "Global.api_key=hunter2", "Global.d=$${kept}", "Trainer.learning_rate=${env:RATE}")
    assert not [path for path in (tmp_path / "output").iterdir() if b"hunter2" in path.read_bytes()]
    saved = yaml.safe_load((tmp_path / "output/config.yml").read_text())
    assert (saved["Global"]["c"], saved["Trainer"]["learning_rate"]) == ("x-${env:PASS}", 0.02)
    feedline("train", "Trainer.output=again", config="output/config.yml")
    assert lines() == lines("again/metrics.jsonl")


def test_a_checkpoint_that_would_run_code_is_refused(feedline, tmp_path):
    import torch

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    os.mkdir("output")
    torch.save({"step": MakesFolder()}, "output/checkpoint.pt")
    for command in ("train", "eval --checkpoint last"):
        assert "more than tensors" in feedline(command, code=1)
    assert not (tmp_path / "made").exists()


def test_the_config_and_checkpoint_of_0_2_0_go_on_with_its_losses(monkeypatch, tmp_path):
    from feedline.scripts import train

    old = ROOT / "tests/fixtures/launch"
    os.mkdir("output")
    (tmp_path / "output/checkpoint.pt").write_bytes(lzma.decompress((old / "checkpoint.pt.xz").read_bytes()))
    overrides = ["Trainer.epochs=3", "TestReader=${EvalReader}"]
    monkeypatch.setattr(sys, "argv", ["train", "-c", str(old / "config.yml"), "-o", *overrides])
    train.main()
    assert losses() == pytest.approx(json.loads((old / "losses.json").read_text()), abs=1e-4)
    assert lines()[0]["step"] == 3 and "word_accuracy" in lines()[-1]
    assert len((tmp_path / "output/predictions.txt").read_text().splitlines()) == 4


@pytest.mark.slow
def test_a_language_model_is_scored_on_its_next_tokens(feedline, tmp_path):
    pytest.importorskip("transformers")
    rows = [{"input_ids": [1, 2, 3, 4, 5][: 3 + n % 3], "labels": [-100, 2, 3, 4, 5][: 3 + n % 3]} for n in range(7)]
    reader = {"reader_function": "memory", "data": rows, "spec": {"labels": {"role": "token_labels"}}}
    reader["decorators"] = [{"batch": {"batch_size": 2, "pad": True}}]
    sizes = {"vocab_size": 6, "n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    options = {"config": {"function": "transformers,GPT2Config", "options": sizes}}
    config = {
        "Model": {"function": "transformers,AutoModelForCausalLM.from_config", "options": options},
        "Metrics": {"perplexity": {"function": "torchmetrics.text,Perplexity"}},
        "Trainer": {"epochs": 3, "learning_rate": 0.05, "report_samples": 0},
    }
    (tmp_path / "a.yml").write_text(json.dumps({**config, "TrainReader": reader, "EvalReader": reader}))
    feedline("train")
    assert lines()[-1]["perplexity"] == pytest.approx(np.exp(lines()[-1]["eval_loss"]), rel=1e-4)
    assert lines()[-1]["perplexity"] < 3


@pytest.mark.slow
def test_killed_it_ends_as_the_unbroken_run(feedline):
    variables = {**os.environ, "FAIL_AT": "11", "FAIL_BY": "kill"}
    killed = run_python("-m", "feedline", "train", "-c", "a.yml", env=variables)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert len(losses()) == 10
    with open("output/metrics.jsonl", "a") as file:
        file.write('{"step": 11, "ep')
    assert "after step 8" in feedline("train")
    feedline("train", "Trainer.output=unbroken")
    assert lines() == lines("unbroken/metrics.jsonl")


ON_A_RANK = """
import os, sys
from feedline.scripts import cli
from feedline.scripts.training import launch

# All commands but the last leave the process group standing.
launch.Job.finish, finish = lambda job: None, launch.Job.finish
for number, command in enumerate(sys.argv[1:], 2):
    if number == len(sys.argv):
        launch.Job.finish = finish
        os.environ.update(FAIL_AT=os.environ.get("FAIL_LAST_AT", ""), FAIL_BY="kill")
    assert cli.main([*command.split(), "-c", "a.yml"]) == 0
"""


@pytest.mark.slow
def test_two_ranks_resume_after_a_kill_and_count_each_sample_once(feedline, tmp_path):
    (tmp_path / "rank.py").write_text(ON_A_RANK)

    def torchrun(*commands, **variables):
        command = [sys.executable, "-c", TORCHRUN, "--nproc-per-node=2", "rank.py", *commands]
        variables = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=240)

    killed = torchrun("train -o Trainer.output=unbroken", "train", FAIL_LAST_AT="6")
    assert "SIGKILL" in killed.stderr, killed.stderr
    assert len(losses()) == 5
    write_lines(tmp_path / "one.jsonl", points(1, 0))
    forms = ["EvalReader.decorators.shard.mask=valid", "EvalReader.decorators.0=shuffle", "EvalReader.path=one.jsonl"]
    done = torchrun("train", "eval", *(f"eval -o {form}" for form in forms), "predict")
    assert done.returncode == 0, done.stderr
    assert "after step 4" in done.stdout and len(losses()) == 9
    assert lines() == lines("unbroken/metrics.jsonl")
    assert [line["samples"] for line in lines() if "samples" in line] == [9, 9, 9]
    *evaluations, single = re.findall(r"best\.pt.*", done.stdout)
    assert evaluations == re.findall(r"best\.pt.*", feedline("eval")) * 3
    assert "(1 samples)" in single
    assert [row["origin"][-1] for row in lines("output/predictions.jsonl")] == list("12345")
    feedline("train", "Trainer.epochs=4")  # On one rank.
    assert len(losses()) == 9 + 6
