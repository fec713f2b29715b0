import json

import numpy as np
import pytest

from feedline.registry import check_reader, load_config
from support import ROOT, needs, read, run_python

pytestmark = needs("tokenizers")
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
