import json
import shutil

import numpy as np
import pytest

from feedline.registry import check_reader, load_config
from feedline.scripts.cli import main
from support import ROOT, config_of, needs, read, run_python

pytestmark = needs("tokenizers")
TOKENIZER = str(ROOT / "tests/fixtures/pinned/tokenizer.json")
TEXTS = [" ".join("abcdefgh"[: 1 + number % 8]) for number in range(30)]


@pytest.fixture
def config(tmp_path):
    for part in ("train", "eval"):
        lines = (json.dumps({"text": text, "url": None}) + "\n" for text in TEXTS)
        (tmp_path / f"{part}.jsonl").write_text("".join(lines))
    overrides = [f"Global.data={tmp_path}", f"Global.tokenizer={ROOT / 'tests/fixtures/pinned/tokenizer.json'}"]
    overrides += ["Global={end_token: <end>, length: 16, batch_size: 4, steps: 9, num_workers: 1}"]
    return load_config(ROOT / "configs/packed_text.yml", overrides)


def test_training_takes_a_fixed_number_of_full_batches(config):
    assert [batch["labels"].shape for batch in read(config)] == [(4, 16)] * 9
    check_reader(config, workers=[2])


def test_evaluation_has_each_token_once(config):
    tokens = np.concatenate([batch["input_ids"][batch["segment_ids"] > 0] for batch in read(config, "eval")])
    assert tokens.tolist() == [token for text in TEXTS for token in (*range(3, 3 + len(text.split())), 0)]


@pytest.mark.oracle
def test_transformers_keeps_a_rows_documents_apart(config):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    shape = transformers.GPT2Config(vocab_size=11, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(shape).eval()
    batch = {name: torch.from_numpy(value) for name, value in read(config, "eval")[0].items()}
    together = model(batch["input_ids"], position_ids=batch["position_ids"], use_cache=False).logits
    third = batch["segment_ids"][0] == 3
    assert torch.allclose(together[0, third], model(batch["input_ids"][:1, third]).logits[0], atol=1e-5)


@pytest.mark.oracle
@pytest.mark.timeout(600)
def test_the_loss_of_distilgpt2_falls():
    pytest.importorskip("transformers")
    result = run_python(ROOT / "examples/distilgpt2.py", timeout=590)
    assert result.returncode == 0, result.stderr
    before, after = (float(line.split()[-1]) for line in result.stdout.splitlines() if line.startswith("held-out"))
    assert after < before - 0.1


def command(*words):
    assert main([str(word) for word in words]) in (0, None)


def test_text_is_converted_and_mixed(tmp_path, capsys):
    section = {"reader_function": "memory", "data": {"text": TEXTS}, "num_workers": 0}
    section["decorators"] = [{"tokenize": {"tokenizer": TOKENIZER, "end_token": "<end>"}}]
    (tmp_path / "text.yml").write_text(json.dumps({"TrainReader": section}))
    for name in ("web", "books", "eval"):
        command("convert", "-c", tmp_path / "text.yml", "--to", "tokens", tmp_path / name)
    expected = [token for text in TEXTS for token in (*range(3, 3 + len(text.split())), 0)]
    assert np.fromfile(tmp_path / "web.bin", "<u2").tolist() == expected
    assert f"{len(expected)} tokens of 30 documents" in capsys.readouterr().out
    overrides = [f"Global.data={tmp_path}", f"Global.tokenizer={TOKENIZER}"]
    overrides += ["Global={length: 16, global_batch_size: 4, steps: 9, num_workers: 0}"]
    path = ROOT / "configs/pretraining_mixture.yml"
    assert [batch["labels"].shape for batch in read(load_config(path, overrides))] == [(4, 16)] * 9
    command("preview", "-c", path, "-m", "eval", "--out", tmp_path / "page.html", "-o", *overrides)
    assert "a<mark> &lt;end&gt;</mark> a<mark> b &lt;end&gt;</mark>" in (tmp_path / "page.html").read_text()


@needs("jinja2")
def test_chats_are_previewed_with_the_answers_marked(tmp_path):
    shutil.copy(TOKENIZER, tmp_path)
    shutil.copy(ROOT / "tests/fixtures/pinned/chat.jinja", tmp_path / "chat_template.jinja")
    lines = (json.dumps({"prompt": "a", "completion": text, "id": 1}) + "\n" for text in TEXTS)
    (tmp_path / "train.jsonl").write_text("".join(lines))
    overrides = [f"Global.data={tmp_path}", f"Global.model={tmp_path}", "Global.num_workers=0"]
    command("preview", "-c", ROOT / "configs/chat_tuning.yml", "--out", tmp_path / "page.html", "-o", *overrides)
    assert "g a &lt;end&gt; h<mark> a b" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "more",
    [
        {"decorators": ["shuffle", "shard", {"batch": {"batch_size": 4, "drop_last": True}}]},
        {"decorators": [{"bucket": {"batch_size": 4, "field": "x", "drop_last": True}}]},
        {"decorators": [{"cast": "int8"}], "on_error": "replace", "data": {"x": [*range(9), 1000]}},
    ],
)
def test_convert_writes_each_good_sample_once(tmp_path, monkeypatch, more):
    section = {"reader_function": "memory", "data": {"x": list(range(9))}, **more}
    (tmp_path / "a.yml").write_text(json.dumps({"TrainReader": section}))
    with monkeypatch.context() as launcher:
        launcher.setenv("RANK", "1")
        launcher.setenv("WORLD_SIZE", "2")
        command("convert", "-c", tmp_path / "a.yml", "--to", "tfrecord", tmp_path / "a.tfrecord")
    written = read(config_of("tfrecord", path=tmp_path / "a.tfrecord"))
    assert sorted(sample["x"].item() for sample in written) == list(range(9))
