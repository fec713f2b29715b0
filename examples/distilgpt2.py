"""Tunes distilgpt2 for a few steps on packed JSONL, and prints its loss on held-out text before and after.

    pip install 'feedline[text]' torch transformers
    python examples/distilgpt2.py [-o Global.data=FOLDER Global.steps=100 ...]

Without a folder, the corpus is the docstrings of some of Python's own modules.
"""

import argparse
import importlib
import inspect
import json
import tempfile
from importlib import resources
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from feedline import load_config, reader_main

MODULES = ("argparse", "collections", "decimal", "inspect", "logging", "os", "pathlib", "statistics", "threading")


def write_corpus(folder):
    functions = (f for name in MODULES for _, f in inspect.getmembers(importlib.import_module(name), callable))
    lines = [json.dumps({"text": text}) + "\n" for text in sorted({inspect.getdoc(f) or "" for f in functions} - {""})]
    Path(folder, "eval.jsonl").write_text("".join(lines[::40]))
    Path(folder, "train.jsonl").write_text("".join(line for at, line in enumerate(lines) if at % 40))


def loss_of(model, batch):
    """With no attention mask and no cache, transformers tells a row's documents apart by their position_ids."""
    inputs = {name: torch.from_numpy(batch[name]) for name in ("input_ids", "position_ids", "labels")}
    return model(**inputs, use_cache=False).loss


@torch.no_grad()
def evaluate(model, reader):
    model.eval()
    losses = [(loss_of(model, batch).item(), (batch["labels"] != -100).sum()) for batch in reader]
    return sum(loss * count for loss, count in losses if count) / sum(count for _, count in losses)


def train(config):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(config["Global"]["tokenizer"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    with reader_main(config, "train") as batches, reader_main(config, "eval") as held_out:
        print(f"held-out loss before: {evaluate(model, held_out):.3f}")
        model.train()
        for step, batch in enumerate(batches, 1):
            loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {step} of {len(batches)}: {loss.item():.3f}")
        print(f"held-out loss after: {evaluate(model, held_out):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--opt", nargs="+", default=[], metavar="KEY=VALUE", help="override keys of the config")
    overrides = parser.parse_args().opt
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(folder)
        small = [f"Global.data={folder}", "Global={length: 128, batch_size: 2, steps: 12, num_workers: 1}"]
        train(load_config(str(resources.files("feedline.configs") / "packed_text.yml"), small + overrides))
